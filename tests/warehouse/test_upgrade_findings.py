"""Before format 3, flags implied a finding's origin and state. The upgrade names them."""

import json
import math

import pytest

from nightbench.checks.investigation.planner import has_work
from nightbench.home import Home
from nightbench.records.findings import Origin, State, Strength
from nightbench.warehouse.state import read_backlog, read_incidents
from nightbench.warehouse.upgrade.findings import convert_findings

SERIES = {"case": "mul", "backend": "default", "suite": "ops", "device": "cpu"}
GOOD, BAD, LATER = ({"run_id": name, "commit_sha": name} for name in ("good", "bad", "later"))
CONFIRMED = {"verdict": "confirmed", "good": [10], "bad": [20], "ratio": 2}
CLEARED = {"verdict": "not reproduced", "good": [10], "bad": [10], "ratio": 1}
AT_BOTH = CLEARED | {"good": [20], "bad": [20], "at_both": True}
UNSETTLED = {"verdict": "inconclusive", "good": [], "bad": [], "ratio": None}
FAILED = {"kind": "error", "before": None, "after": None, "raised": BAD}


def old_finding(**fields):
    usual = {"kind": "slower", "series": SERIES, "last_good": GOOD, "first_bad": BAD}
    return usual | {"before": 10, "after": 20, "raised": None, "returned": None} | fields


@pytest.fixture
def home(tmp_path):
    home = Home(tmp_path)
    home.state.mkdir(parents=True, exist_ok=True)
    return home


def upgraded_incident(home, *findings, **fields):
    old = {"id": "1a2b", "project": "lib", "kind": findings[0]["kind"], "state": "open"}
    old |= {"opened_at": "2026-01-01T00:00:00Z", "told": "open", "findings": findings} | fields
    (home.state / "incidents.json").write_text(
        json.dumps({"incidents": [old], "format_version": 2})
    )
    convert_findings(home)
    [incident] = read_incidents(home)
    return incident


def upgraded(home, **fields):
    [finding] = upgraded_incident(home, old_finding(**fields)).findings
    return finding


@pytest.mark.parametrize(
    ("flags", "state"),
    [
        ({"rerun": CONFIRMED}, State.CONFIRMED),
        ({"raised": LATER}, State.UNEXPLAINED),
        ({"raised": LATER, "rerun": UNSETTLED}, State.UNEXPLAINED),
        (FAILED, State.UNEXPLAINED),
        ({"kind": "environment", "rerun": AT_BOTH}, State.ENVIRONMENT),
        (FAILED | {"kind": "flaky", "rerun": CLEARED}, State.FLAKY),
        ({"rerun": CONFIRMED, "returned": LATER}, State.FIXED),
        ({"kind": "environment", "returned": LATER}, State.FIXED),
        ({"rerun": CONFIRMED, "returned": LATER, "retired": True}, State.RETIRED),
    ],
)
def test_the_state_of_a_finding_in_an_incident(home, flags, state):
    assert upgraded(home, **flags).state == state


@pytest.mark.parametrize(
    ("rerun", "state"),
    [
        (None, State.SUSPECT),
        (UNSETTLED, State.SUSPECT),
        (CLEARED, State.NOT_REPRODUCED),
        (AT_BOTH, State.SHIFT),
    ],
)
def test_the_state_of_a_shift_in_the_backlog(home, rerun, state):
    old = {"shifts": [old_finding(rerun=rerun)], "late_runs": ["late"], "format_version": 2}
    (home.state / "backlog-lib.json").write_text(json.dumps(old))
    convert_findings(home)
    backlog = read_backlog(home, "lib")
    assert ([each.state for each in backlog.watched], backlog.late_runs) == ([state], ("late",))
    assert has_work(backlog.watched[0]) == (state == State.SUSPECT)


@pytest.mark.parametrize(
    ("flags", "origin", "strength"),
    [
        ({}, Origin.STEP, Strength.REPEATED),
        ({"raised": LATER}, Origin.STEP, Strength.CHANGE_POINT),
        ({"overdue": True}, Origin.STEP, Strength.LARGE),
        ({"drift": True, "raised": LATER}, Origin.DRIFT, Strength.CHANGE_POINT),
        ({"no_baseline": True}, Origin.NEW_SERIES, Strength.REPEATED),
        ({"by_count": True, "drift": False}, Origin.COUNT, Strength.REPEATED),
        (FAILED, Origin.FAILURE, Strength.LARGE),
        (FAILED | {"replaces_failure": True}, Origin.CHANGED_FAILURE, Strength.LARGE),
    ],
)
def test_the_origin_and_the_strength(home, flags, origin, strength):
    finding = upgraded(home, **flags)
    assert (finding.origin, finding.strength) == (origin, strength)


@pytest.mark.parametrize(
    ("kind", "metric"),
    [("slower", "value"), ("memory", "peak_memory"), ("precision", "error_ratio")],
)
def test_a_finding_without_a_metric_gets_that_of_its_kind(home, kind, metric):
    assert upgraded(home, kind=kind).metric == metric


@pytest.mark.parametrize(("suspects", "culprit"), [(["bad"], "bad"), (["mid", "bad"], None)])
def test_only_a_lone_suspect_is_a_culprit(home, suspects, culprit):
    commits = [{"sha": sha, "author": "", "subject": ""} for sha in suspects]
    finding = upgraded(home, rerun=CONFIRMED, bisection={"suspects": commits})
    assert (finding.culprit and finding.culprit.sha) == culprit


@pytest.mark.parametrize(
    ("flags", "span", "size"),
    [
        ({}, ["good", "bad"], math.log(2)),
        ({"drift": True, "raised": LATER}, ["good", "later"], math.log(2)),
        ({"tested": [BAD, LATER]}, ["bad", "later"], math.log(2)),
        ({"kind": "faster", "bigger_is_better": True}, ["good", "bad"], -math.log(2)),
    ],
)
def test_a_rerun_gets_the_commits_and_the_size_that_it_measured(home, flags, span, size):
    rerun = upgraded(home, rerun=CONFIRMED, **flags).rerun
    assert ([pins["main"] for pins in rerun.span], rerun.size) == (span, pytest.approx(size))


def test_two_findings_of_one_series_get_different_ids(home):
    first, second = upgraded_incident(home, old_finding(), old_finding()).findings
    assert first.id != second.id


@pytest.mark.parametrize(
    ("flags", "told", "is_reopened"),
    [
        ({"after": 10.6}, None, True),
        ({"after": 5, "bigger_is_better": True}, None, True),
        ({"after": 10.4}, None, False),
        ({"returned": LATER}, None, False),
        ({"kind": "faster", "after": 5}, None, False),
        ({}, "open", False),
    ],
    ids=["large", "a rate", "small", "over", "a gain", "accepted by a person"],
)
def test_a_large_shift_that_accepted_itself_is_open_again_and_due_an_email(
    home, flags, told, is_reopened
):
    shift = old_finding(**{"kind": "environment"} | flags)
    incident = upgraded_incident(home, shift, state="accepted", told=told, reason="no commit")
    expected = ("open", "", True) if is_reopened else ("accepted", "no commit", False)
    assert (incident.state, incident.reason, incident.needs_alert) == expected
