import csv
import io
import json

import numpy as np
import pytest

from scenes import history_csv, sha


def replay(project):
    return json.loads(project.cli("replay", "--format", "json").stdout)


def brief(project):
    return [
        (r["kind"], r["case_name"], r["first_bad_commit"], r["alerted_commit"])
        for r in replay(project)
    ]


def test_one_row_for_each_series_and_change_and_none_for_a_suspect(project, tmp_path):
    series = {"slow": [10] * 10 + [12] * 20, "fast": [10] * 20 + [5] * 10, "new": [10] * 29 + [50]}
    project.cli("import", history_csv(tmp_path / "a.csv", series))
    assert brief(project) == [
        ("slower", "slow", sha(10), sha(12)),
        ("faster", "fast", sha(20), sha(24)),
    ]
    assert [round(row["change"], 3) for row in replay(project)] == [0.2, -0.5]
    assert project.emails() == project.sql("FROM incidents") == []


def test_a_short_history_says_so_and_csv_keeps_its_header(project, tmp_path, caplog):
    caplog.set_level("INFO", "nightbench")
    project.cli("import", history_csv(tmp_path / "a.csv", {"a": [1, 1, 9, 9, 9]}))
    [header] = csv.reader(io.StringIO(project.cli("replay", "--format", "csv").stdout))
    assert header[:3] == ["kind", "case_name", "backend"]
    assert "too little history" in caplog.text


def test_a_large_change_with_too_little_history_is_listed_once_it_persists(project, tmp_path):
    project.cli("import", history_csv(tmp_path / "a.csv", {"a": [1] + [3] * 8}))
    assert brief(project) == [("slower", "a", sha(1), sha(7))]


def test_what_a_night_would_not_send_is_not_listed(project, tmp_path):
    series = {"small": [100] * 12 + [101] * 12, "fixed": [10] * 10 + [20] * 6 + [10] * 8}
    project.cli("import", history_csv(tmp_path / "a.csv", series, clock="device"))
    assert [row[:2] for row in brief(project)] == [("slower", "fixed")]


def test_the_order_of_arrival_does_not_matter(project, tmp_path):
    values = (10 * np.exp(np.random.default_rng(0).normal(0, 0.005, 30))) * ([1] * 15 + [1.1] * 15)
    for first in (20, 0, 10):
        project.cli(
            "import", history_csv(tmp_path / "a.csv", {"a": values[first : first + 10]}, first)
        )
    assert brief(project) == [("slower", "a", sha(15), sha(17))]


def test_a_falling_throughput_is_slower_even_when_it_falls_to_nothing(project, tmp_path):
    series = {
        "less": [100] * 8 + [80] * 3,
        "none": [100] * 8 + [0] * 3,
        "more": [100] * 8 + [150] * 3,
    }
    file = history_csv(tmp_path / "a.csv", series)
    file.write_text(file.read_text().replace(",us", ",tokens/s"))
    project.cli("import", file)
    assert [row[:2] for row in brief(project)] == [("slower", "less"), ("slower", "none")]
    assert [row["change"] for row in replay(project)] == [pytest.approx(-0.2), -1]


def test_a_change_of_unit_or_gpu_is_no_regression(project, tmp_path):
    project.cli("import", history_csv(tmp_path / "a.csv", {"a": [2] * 8}, device="A100"))
    file = history_csv(tmp_path / "a.csv", {"a": [2000] * 8}, 8, device="A100")
    file.write_text(file.read_text().replace(",us", ",ns"))
    project.cli(
        "import", file, history_csv(tmp_path / "b.csv", {"a": [200] * 8}, 16, device="3060")
    )
    assert replay(project) == []


def test_thresholds_can_be_overridden_by_pattern(project, tmp_path):
    series = {name: [10] * 8 + [11] * 3 for name in ("io_read", "io_write", "sum", "toy")}
    project.cli("import", history_csv(tmp_path / "a.csv", series))
    project.configure("""
        [[detection.overrides]]
        cases = "io_*"
        min_change = "20%"
        [[detection.overrides]]
        cases = "io_write"
        min_change = 0.05
        [[detection.overrides]]
        cases = "toy"
        ignore = true
    """)
    assert [row[1] for row in brief(project)] == ["io_write", "sum"]


def test_correctness_over_time(project, tmp_path):
    fates = {
        "wrong": "....x....",
        "failing": ".......ee",
        "dropped": "......uuu",
        "never": "uuuuuuuuu",
        "flaky": ".x.x.x.x.",
    }
    names = {".": "ok", "x": "incorrect", "e": "error", "u": "unsupported"}
    for night in range(9):
        lines = [{"case": c, "status": names[f[night]], "median_us": 1} for c, f in fates.items()]
        lines.append({"case": "coarse", "median_us": 1, "error_ratio": 0.4 if night > 4 else 0.01})
        (tmp_path / "run").write_text("\n".join(map(json.dumps, lines)))
        project.cli(
            "import", tmp_path / "run", "--commit", night, "--date", f"2026-01-0{night + 1}"
        )
    assert [row[:3] for row in brief(project)] == [
        ("incorrect", "flaky", "1"),
        ("incorrect", "flaky", "3"),
        ("incorrect", "wrong", "4"),
        ("precision", "coarse", "5"),
        ("incorrect", "flaky", "5"),
        ("unsupported", "dropped", "6"),
        ("error", "failing", "7"),
        ("incorrect", "flaky", "7"),
    ]


def test_a_steady_case_that_stays_away_is_missing_and_a_gap_is_not(project, tmp_path):
    series = {"all": [1] * 30, "gone": [1] * 20, "gappy": [1] * 20 + [None] * 4 + [1] * 6}
    project.cli("import", history_csv(tmp_path / "a.csv", series))
    assert brief(project) == [("missing", "gone", sha(20), sha(26))]


def test_backends_that_moved_together_are_named(project, tmp_path):
    for backend in ("ours", "control"):
        series = {"a": [10] * 8 + [12] * 3}
        project.cli("import", history_csv(tmp_path / "a.csv", series, backend=backend))
    assert [row["also_changed"] for row in replay(project)] == ["ours +20.0%", "control +20.0%"]


def with_control(project, folder, times, controls, **more):
    for night, (time, control) in enumerate(zip(times, controls, strict=True)):
        row = {"case": "a", "median_us": time, "control_us": control}
        (folder / "run").write_text(json.dumps(row | {k: v[night] for k, v in more.items()}))
        project.cli(
            "import", folder / "run", "--commit", night, "--date", f"2026-01-{night + 1:02}"
        )
    return [(r["kind"], r["first_bad_commit"], r["also_changed"]) for r in replay(project)]


HOST = np.exp(np.random.default_rng(0).normal(0, 0.04, 14))
STEP = np.array([0] * 11 + [1] * 3)


@pytest.mark.slow_variants
@pytest.mark.parametrize(
    ("times", "controls", "found"),
    [
        (HOST * (1 + 0.08 * STEP), HOST, [("slower", "11", "")]),
        (1 + 0.3 * STEP, 1 + 0.3 * STEP, [("slower", "11", "the control operation +30.0%")]),
        (1 + 0 * STEP, 1 - 0.3 * STEP, []),
    ],
    ids=["slow code on a noisy host", "a slow host or framework", "only the control moved"],
)
def test_the_control_tells_slow_code_from_a_slow_host(project, tmp_path, times, controls, found):
    assert with_control(project, tmp_path, times.tolist(), controls.tolist()) == found


def test_peak_memory_is_tracked(project, tmp_path):
    peaks = [1000] * 6 + [2000] * 3
    found = with_control(project, tmp_path, [1] * 9, [None] * 9, peak_memory_bytes=peaks)
    assert found == [("memory", "6", "")]


def test_repeats_of_one_commit_are_no_persistence(project, tmp_path):
    files = [
        history_csv(
            tmp_path / f"{n}.csv", {"a": [10 + n / 100] * 9 + [20 + n] + [10 + n / 100] * 5}
        )
        for n in range(3)
    ]
    project.cli("import", *files)
    assert project.sql("SELECT count(*) FROM results") == [(45,)]
    assert replay(project) == []
