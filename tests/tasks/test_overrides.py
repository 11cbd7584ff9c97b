"""The overrides `tolerance`, `at_least` and `at_most`, in the config, nights and comparisons."""

import json

import pytest

from nightbench.config import load_config
from nightbench.records import NightbenchError
from scenes import CONFIG, body

OVERRIDES = """
    [[detection.overrides]]
    cases = ["within", "beyond"]
    tolerance = 2
    [[detection.overrides]]
    cases = ["under", "at_the_floor"]
    min_change = "50%"
    at_least = 10
    [[detection.overrides]]
    cases = ["over", "at_the_ceiling"]
    tolerance = 5
    at_most = 0
"""
# By ratio, `within` changes much and `beyond` hardly at all. The others change too little to count.
BEFORE = {"within": 1, "beyond": 9000, "under": 11, "at_the_floor": 11}
BEFORE |= {"over": -1, "at_the_ceiling": 0}
AFTER = BEFORE | {"within": 2.5, "beyond": 9003, "under": 9.5, "at_the_floor": 10}
AFTER |= {"over": 1}


def commit(project, values):
    row = {"unit": "points", "bigger_is_better": False}
    return project.commit(**{case: row | {"value": value} for case, value in values.items()})


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ("tolerance = 1\nmin_change = '5%'", "give 'min_change' or 'tolerance', and not both"),
        ("at_least = 1\nat_most = 0", "'at_least' is above 'at_most'"),
        ("at_least = 0\nat_most = -1", "'at_least' is above 'at_most'"),
        ("tolerance = 0", "tolerance: Input should be greater than 0"),
        ("tolerance = '5%'", "tolerance: Input should be a valid number"),
        ("at_least = nan", "at_least: Input should be a finite number"),
        ("at_most = true", "at_most: Input should be a valid number"),
    ],
)
def test_an_override_that_makes_no_sense_is_refused(tmp_path, settings, message):
    (path := tmp_path / "c.toml").write_text(f"{CONFIG}[[detection.overrides]]\n{settings}")
    with pytest.raises(NightbenchError, match=message):
        load_config(path)


def test_a_comparison_goes_by_tolerances_and_limits(project):
    project.configure(OVERRIDES)
    base = commit(project, BEFORE)
    result = project.cli("compare", base, commit(project, AFTER), "--format=json")
    rows = json.loads(result.stdout)
    found = {row["case_name"]: row["verdict"] for row in rows if row["verdict"] != "unchanged"}
    assert found == {"beyond": "slower", "under": "limit", "over": "limit"}
    assert (result.exit_code, len(rows)) == (1, len(project.times))


@pytest.mark.slow
def test_a_limit_that_both_ends_break_is_no_regression(project):
    project.configure(OVERRIDES)
    assert project.cli("compare", commit(project, AFTER), project.commit()).exit_code == 0


@pytest.mark.slow
def test_nights_go_by_tolerances_and_limits_until_the_values_are_back(project):
    project.configure(OVERRIDES)
    commit(project, BEFORE)
    project.nights(2)
    guilty, _ = commit(project, AFTER), project.commit()
    assert project.cli("run", "--no-report").exit_code == 1
    assert project.sql("SELECT case_name, kind FROM findings ORDER BY ALL") == [
        ("beyond", "slower"),
        ("over", "limit"),
        ("under", "limit"),
    ]
    assert project.sql("SELECT DISTINCT state, culprit_commit FROM incidents") == [("open", guilty)]
    [message] = project.emails()
    assert "under at_least: 9.5 points, and the limit is 10 points" in body(message)
    assert "over at_most: 1 points, and the limit is 0 points" in body(message)
    commit(project, BEFORE)
    assert project.cli("run", "--no-report").exit_code == 0
    assert project.sql("SELECT DISTINCT state FROM incidents") == [("resolved",)]


@pytest.mark.slow
def test_a_limit_needs_no_history(project):
    project.configure("[[detection.overrides]]\ncases = 'mul'\nat_most = 15")
    assert project.cli("run", "--no-report").exit_code == 1
    assert project.sql("SELECT kind, culprit_commit FROM incidents") == [("limit", None)]
    assert len(project.emails()) == 1


def test_a_night_says_which_limits_guard_nothing(project):
    limit = "[[detection.overrides]]\ncases = '{}'\nat_most = 500\n"
    project.configure(limit.format("mul") + limit.format("multiply"))
    output = project.cli("run", "--no-report").stdout
    assert output.count("matches no series") == 1
    assert "the limit for 'multiply' matches no series" in output
