"""How findings become incidents, and what a decision to mute or accept covers."""

import json
from dataclasses import replace
from datetime import UTC, datetime

import pytest

from histories import SERIES, finding, night, point
from nightbench.checks.incidents.grouping import add, age, settle
from nightbench.home import adapter
from nightbench.records.findings import Finding
from nightbench.records.incidents import Judgement, State
from nightbench.records.kinds import Kind
from nightbench.records.reruns import Bisection, Rerun, Verdict
from nightbench.records.runs import Commit

OTHER = replace(SERIES, case="add")
LATER = datetime(2999, 1, 1, tzinfo=UTC)
AT_HEAD = Judgement(
    findings=(),
    updates={},
    elsewhere=(),
    at_head=True,
    counts={},
    tainted=0,
    too_little_history=0,
    failed_suites=(),
)


def opened(found, **changes):
    [incident] = add([], [found], night(1), None, {})
    return replace(incident, **changes)


def states(incident, found):
    return [
        (each.state, len(each.findings)) for each in add([incident], [found], night(5), None, {})
    ]


@pytest.mark.parametrize(
    ("verdict", "at_both", "more", "kind"),
    [
        (Verdict.CONFIRMED, False, {"raised": None}, Kind.SLOWER),
        (Verdict.INCONCLUSIVE, False, {"raised": None}, None),
        (Verdict.INCONCLUSIVE, False, {}, Kind.SLOWER),
        (Verdict.INCONCLUSIVE, True, {"overdue": True}, Kind.ENVIRONMENT),
        (Verdict.NOT_REPRODUCED, True, {}, None),
        (Verdict.NOT_REPRODUCED, True, {"environment": ("driver: 1 → 2",)}, Kind.ENVIRONMENT),
        (Verdict.NOT_REPRODUCED, False, {"overdue": True, "runs": 6}, None),
        (Verdict.NOT_REPRODUCED, False, {"overdue": True, "runs": 7}, Kind.ENVIRONMENT),
    ],
)
def test_what_a_rerun_makes_of_a_slowdown(verdict, at_both, more, kind):
    settled = settle(finding(rerun=Rerun(verdict=verdict, at_both=at_both), **more))
    assert (settled and settled.kind) == kind


def test_only_people_accept_a_slowdown():
    assert opened(finding(Kind.ENVIRONMENT)).needs_alert


@pytest.mark.parametrize(("told", "state"), [(None, State.OPEN), (State.OPEN, State.ACCEPTED)])
def test_a_stored_slowdown_that_nobody_accepted_is_opened(told, state):
    stored = opened(finding(Kind.ENVIRONMENT), state=State.ACCEPTED, told=told)
    assert age(stored, night(2), AT_HEAD, LATER).state == state


def test_two_findings_that_are_traced_to_one_change_list_their_series_once():
    bisection = Bisection(suspects=(Commit(sha="culprit"),))
    found = [finding(at=at).with_bisection(bisection) for at in (1, 2)]
    [incident] = add([], found, night(2), None, {})
    assert incident.findings == (found[0],)


def test_an_open_incident_takes_in_another_series_with_its_cause():
    assert states(opened(finding()), finding(series=OTHER, after=90)) == [(State.OPEN, 2)]


@pytest.mark.parametrize("state", [State.ACCEPTED, State.MUTED])
def test_a_silenced_incident_takes_in_nothing_worse_or_different(state):
    slower, failing = (opened(finding(kind), state=state) for kind in (Kind.SLOWER, Kind.ERROR))
    assert states(slower, finding(series=OTHER, after=15)) == [(state, 2)]
    assert states(slower, finding(series=OTHER, after=90)) == [(state, 1), (State.OPEN, 1)]
    assert states(failing, finding(Kind.ERROR, series=OTHER)) == [(state, 1), (State.OPEN, 1)]


@pytest.mark.parametrize(
    ("then", "now", "state"),
    [
        (finding(), finding(at=5, after=25), State.MUTED),
        (finding(), finding(at=5, after=50), State.OPEN),
        (
            finding(Kind.ERROR, detail="crash: A"),
            finding(Kind.ERROR, 5, detail="crash: A"),
            State.MUTED,
        ),
        (
            finding(Kind.ERROR, detail="crash: A"),
            finding(Kind.ERROR, 5, detail="crash: B"),
            State.OPEN,
        ),
    ],
)
def test_a_mute_outlasts_only_a_like_relapse(then, now, state):
    over = opened(then.over_at(point(2)), state=State.RESOLVED, muted_until=LATER)
    assert states(over, now)[1] == (state, 1)


@pytest.mark.parametrize(("detail", "count"), [("crash: A", 1), ("timeout: B", 2)])
def test_a_flaky_case_is_one_incident_while_it_fails_in_one_way(detail, count):
    flaky = opened(finding(Kind.FLAKY, detail="crash: A"))
    assert len(states(flaky, finding(Kind.FLAKY, at=5, detail=detail))) == count


def test_a_finding_is_stored_flat_and_read_back_whole():
    found = finding(detail="why", returned=point(2), rerun=Rerun(verdict=Verdict.CONFIRMED))
    stored = json.loads(adapter(Finding).dump_json(found))
    assert (stored["before"], stored["detail"], stored["returned"]["run_id"]) == (10, "why", "run2")
    assert adapter(Finding).validate_python(stored) == found
