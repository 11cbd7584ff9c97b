"""A commit edits a benchmark so that its parent cannot run it, and also makes the code slower."""

import json

import pytest

from scenes import CONFIG, body

pytestmark = pytest.mark.slow

ASV = CONFIG.replace('"command"', '"asv"').replace(
    'command = "python3 -S bench.py"', 'path = "benchmarks"'
)


def library(**costs):
    return "".join(f"def {name}():\n    return {cost}\n" for name, cost in costs.items())


def benchmarks(**calls):
    """Each reports what a function of the library returns as its time, so nothing is timed."""
    tracks = (
        f"def track_{case}():\n    return {function}()\ntrack_{case}.unit = 'ms'\n"
        for case, function in calls.items()
    )
    return f"from costs import {', '.join(calls.values())}\n{''.join(tracks)}"


@pytest.fixture(autouse=True)
def asv_suite(project):
    project.configure("[detection]\nexplain_budget_s = 0", base=ASV)
    project.repository.commit({"benchmarks/__init__.py": ""})


def test_a_slowdown_that_comes_with_a_rename_is_emailed_by_its_second_night(project):
    project.repository.commit(
        {"costs.py": library(scan=2), "benchmarks/ops.py": benchmarks(sum="scan")}
    )
    assert project.cli("run", "--no-report").exit_code == 0
    project.repository.commit(
        {"costs.py": library(fold=16), "benchmarks/ops.py": benchmarks(sum="fold")}
    )
    project.cli("run", "--no-report")
    project.commit()
    assert project.cli("run", "--no-report").exit_code == 1
    # The parent could not be measured with this benchmark, so no commit is named.
    assert project.sql("SELECT state, culprit_commit FROM incidents") == [("open", None)]
    [message] = project.emails()
    assert "track_sum" in message["Subject"]
    assert "8.0x" in message["Subject"]
    assert "cannot run the benchmark" in body(message)


@pytest.mark.parametrize(("cost", "verdict", "status"), [(9, "slower", 1), (3, "unchanged", 0)])
def test_only_the_added_case_is_new_when_the_base_cannot_import_its_file(
    project, cost, verdict, status
):
    base = project.repository.commit(
        {"costs.py": library(sort=3), "benchmarks/ops.py": benchmarks(sort="sort")}
    )
    project.repository.commit(
        {
            "costs.py": library(sort=cost, scan=1),
            "benchmarks/ops.py": benchmarks(sort="sort", scan="scan"),
        }
    )
    result = project.cli("compare", base, "main", "--format=json")
    found = {row["case_name"]: row["verdict"] for row in json.loads(result.stdout)}
    assert found == {"ops.track_sort": verdict, "ops.track_scan": "new"}
    assert result.exit_code == status


def test_an_edit_that_keeps_the_version_and_saves_time_hides_no_slowdown(project):
    def files(size, cost):
        track = "def track_sum():\n    return sizes.SIZE * scan()\ntrack_sum.unit = 'ms'\n"
        return {
            "costs.py": library(scan=cost),
            "benchmarks/sizes.py": f"SIZE = {size}\n",
            "benchmarks/ops.py": f"from costs import scan\nfrom . import sizes\n{track}",
        }

    project.repository.commit(files(size=10, cost=1))
    project.cli("run", "--no-report")
    project.repository.commit(files(size=2, cost=1))
    guilty = project.repository.commit(files(size=2, cost=3))
    for _ in range(4):
        assert project.cli("run", "--no-report").exit_code == 1
    assert project.sql("SELECT state, culprit_commit FROM incidents WHERE kind = 'slower'") == [
        ("open", guilty)
    ]
    [message] = project.emails()
    assert "3.0x" in message["Subject"]
