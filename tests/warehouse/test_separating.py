"""Imported results of different set-ups stay apart, and those of one set-up stay together."""

import json

import pytest

from imported import data_js, google_json
from nightbench.home import Home
from nightbench.tasks.commands.history import rebuild
from nightbench.tasks.commands.replay import replay
from nightbench.warehouse.importing import import_paths
from nightbench.warehouse.parsing.source import Options
from scenes import history_csv, rows, sha

SUITES = "SELECT suite, list(value ORDER BY measured_at, value) FROM results GROUP BY ALL"


@pytest.fixture
def home(tmp_path):
    return Home(tmp_path / "home")


def suites(home):
    """Which a rebuild must not change."""
    found = dict(rows(home, SUITES))
    rebuild(home)
    assert dict(rows(home, SUITES)) == found
    return found


def pytest_json(folder, night, seconds, **machine):
    content = {
        "machine_info": {"cpu": {"brand_raw": "Some CPU"}, **machine},
        "commit_info": {"id": sha(night)},
        "datetime": f"2026-01-{night + 1:02}T00:00:00",
        "benchmarks": [{"fullname": "test_a", "stats": {"median": seconds / 1e6}}],
    }
    folder.mkdir(exist_ok=True)
    path = folder / f"{night}-{seconds}.json"
    path.write_text(json.dumps(content))
    return path


def test_rival_histories_stay_apart_and_each_may_grow(home, tmp_path):
    stepping, flat = [100] * 12 + [120] * 8, [100] * 21
    import_paths(home, [data_js(tmp_path / "cpu/data.js", flat[:20])], Options())
    [apart] = import_paths(home, [data_js(tmp_path / "gpu/data.js", stepping)], Options())
    assert "other values for the same commits" in apart.notes[0]
    for values in ([*stepping, 120], flat):
        [grown] = import_paths(home, [data_js(tmp_path / "new/data.js", values)], Options())
        assert grown.added == 1
    assert suites(home) == {"Benchmark": flat, "Benchmark [gpu/data.js]": [*stepping, 120]}
    [(_, step)] = replay(None, home)
    assert (step.kind, step.first_bad.commit_sha) == ("slower", sha(12))


def test_parts_of_one_history_stay_together(home, tmp_path):
    """The second shares a commit with each of the others, at which it was measured again."""
    for first, values in ((0, [1, 1, 1]), (4, [3, 3, 3]), (2, [2, 2, 2])):
        (folder := tmp_path / f"week{first}").mkdir()
        import_paths(home, [history_csv(folder / "a.csv", {"a": values}, first)], Options())
    assert list(suites(home)) == ["history"]


def test_folders_of_single_runs_are_rivals_only_by_their_values(home, tmp_path):
    for night in range(3):
        pytest_json(tmp_path / "a", night, 1)
        pytest_json(tmp_path / "a", night, 2)
        pytest_json(tmp_path / "b", night, 8)
        pytest_json(tmp_path / "later", night + 10, 4)
    import_paths(home, [tmp_path / name for name in ("a", "b", "later")], Options())
    import_paths(home, [pytest_json(tmp_path / "b", 20, 16)], Options())
    assert suites(home) == {
        "pytest-benchmark": [1, 2, 1, 2, 1, 2, 4, 4, 4],
        "pytest-benchmark [b]": [8, 8, 8, 16],
    }


def test_rivals_that_arrive_file_by_file_part_at_their_second_commit(home, tmp_path):
    for night in range(4):
        for folder, time in (("a", 1), ("b", 8)):
            import_paths(home, [pytest_json(tmp_path / folder, night, time)], Options())
    assert suites(home) == {"pytest-benchmark": [1, 8, 1, 1, 1], "pytest-benchmark [b]": [8, 8, 8]}


def test_hosts_in_one_folder_part_only_if_they_are_rivals(home, tmp_path):
    for night in range(3):
        pytest_json(tmp_path / "all", night, 1, node="big")
        pytest_json(tmp_path / "all", night, 8, node="small")
        pytest_json(tmp_path / "all", night + 10, 2, node=f"runner-{night}")
    import_paths(home, [tmp_path / "all"], Options())
    assert suites(home) == {
        "pytest-benchmark": [1, 1, 1, 2, 2, 2],
        "pytest-benchmark [small]": [8, 8, 8],
    }


def test_stated_setups_stay_apart_unless_they_are_merged(home, tmp_path):
    for night, version in enumerate(["3.11.1", "3.11.2", "3.12.0", "3.12.1"]):
        pytest_json(tmp_path / "all", night, 2**night, python_version=version)
    files = [
        google_json(tmp_path / "g1.json", {"real_time": 1}, num_cpus=8, host_name="job-1"),
        google_json(tmp_path / "g2.json", {"real_time": 2}, num_cpus=8, host_name="job-2"),
        google_json(tmp_path / "g3.json", {"real_time": 3}, num_cpus=64),
        data_js(tmp_path / "a.js", [1], repository="https://example.com/a"),
        data_js(tmp_path / "b.js", [2], repository="https://example.com/b"),
        tmp_path / "cards.csv",
    ]
    files[-1].write_text("case,commit,GPU,value,unit\na,c1,A100,2,us\na,c1,H100,1,us\n")
    import_paths(home, [tmp_path / "all", *files], Options())
    merged = google_json(tmp_path / "g4.json", {"real_time": 4}, num_cpus=4)
    import_paths(home, [merged], Options(merge=True))
    assert suites(home) == {
        "pytest-benchmark": [1, 2],
        "pytest-benchmark [python 3.12]": [4, 8],
        "google-benchmark": [1, 2, 4],
        "google-benchmark [num_cpus 64]": [3],
        "Benchmark": [1],
        "Benchmark [repository https://example.com/b]": [2],
        "history": [2],
        "history [gpu H100]": [1],
    }


def test_the_suite_option_names_a_data_js(home, tmp_path):
    import_paths(home, [data_js(tmp_path / "a.js", [1])], Options(suite="ops"))
    both = data_js(tmp_path / "b.js", [2], titles=("CPU", "GPU"))
    import_paths(home, [both], Options(suite="all"))
    assert suites(home) == {"ops": [1], "all/CPU": [2], "all/GPU": [2]}


def test_a_column_that_names_each_jobs_machine_splits_nothing(home, tmp_path):
    lines = [f"a,{sha(night)},runner-{night},1,us\n" for night in range(20)]
    (tmp_path / "a.csv").write_text("case,commit,machine,value,unit\n" + "".join(lines))
    import_paths(home, [tmp_path / "a.csv"], Options())
    assert rows(home, "SELECT DISTINCT suite FROM runs") == [("history",)]
