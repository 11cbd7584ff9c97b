"""Figures that are no times, and may be zero."""

import json

import pytest

from scenes import CONFIG, body

COMMAND = CONFIG.replace('"python3 -S bench.py"', """'cp row.json "$NIGHTBENCH_RESULTS"'""")
SPILLS = {"unit": "spills"}
RATE = {"unit": "tokens/s", "bigger_is_better": True}


def commit(project, **row):
    return project.repository.commit({"row.json": json.dumps({"case": "a", **row})})


@pytest.mark.slow_variants
@pytest.mark.parametrize(
    ("row", "key", "before", "after", "headline", "line", "change"),
    [
        (SPILLS, "value", 4, 5, "a worse (+25.0%)", "4 spills → 5 spills, +25.0%", 0.25),
        (SPILLS, "value", 0, 6, "a worse (from 0)", "0 spills → 6 spills, from 0 ", None),
        (RATE, "value", 80, 0, "a slower (-100.0%)", "80 tokens/s → 0 tokens/s, -100.0%  ", -1),
        (
            {"median_us": 1},
            "peak_memory_bytes",
            0,
            2**32,
            "a using more memory (from 0)",
            "0 B → 4 GiB, from 0 ",
            None,
        ),
    ],
)
def test_it_is_told_as_measured_bisected_and_resolved(
    project, row, key, before, after, headline, line, change
):
    project.configure(base=COMMAND)
    commit(project, **row, **{key: before})
    project.nights(2)
    project.commit()
    guilty, _ = commit(project, **row, **{key: after}), project.commit()
    assert [project.cli("run").exit_code for _ in range(2)] == [1, 1]
    [message] = project.emails()
    assert message["Subject"].endswith(f"{headline}, caused by {guilty[:10]}")
    assert line in body(message)
    assert headline in (project.home.report / "index.html").read_text()
    [stored] = project.sql("SELECT before, after, round(change, 3) FROM findings")
    assert stored == (pytest.approx(before, rel=1e-4), pytest.approx(after, rel=1e-4), change)
    commit(project, **row, **{key: before})
    assert "a fixed" in project.cli("run", "--no-report").stdout


def test_a_comparison_gives_growth_from_zero_no_ratio(project):
    project.configure(base=COMMAND)
    ends = [commit(project, **SPILLS, value=value) for value in (0, 6)]
    assert "| 0 spills | 6 spills | from 0 |  |" in project.cli("compare", *ends).stdout
    [row] = json.loads(project.cli("compare", *ends, "--format=json").stdout)
    assert (row["verdict"], row["ratio"], row["high"]) == ("slower", None, None)
    [row] = json.loads(project.cli("compare", *ends[::-1], "--format=json").stdout)
    assert (row["verdict"], row["ratio"], row["high"]) == ("faster", 0, None)


def test_a_night_says_how_to_give_a_direction_that_it_does_not_know(project):
    project.configure(base=COMMAND)
    for score in (5, 9):
        commit(project, value=score, unit="score")
        night = project.cli("run", "--no-report")
    assert night.exit_code == 0
    assert "1 series not judged until the suite or its config gives bigger_is" in night.stdout
