"""How findings become incidents, and what a decision to mute or accept covers."""

from dataclasses import replace
from datetime import UTC, datetime

import pytest

from histories import SERIES, finding, night, point
from nightbench.checks.incidents.grouping import add, updated
from nightbench.checks.incidents.states import TRANSITIONS, Event, after, ended, history_events
from nightbench.records.findings import OVER, Context, Strength
from nightbench.records.findings import State as Is
from nightbench.records.incidents import State
from nightbench.records.kinds import Kind
from nightbench.records.reruns import Bisection
from nightbench.records.runs import Commit

OTHER = replace(SERIES, case="add")
LATER = datetime(2999, 1, 1, tzinfo=UTC)


def opened(found, **changes):
    [incident] = add([], [found], night(1), None, {})
    return replace(incident, **changes)


def states(incident, found):
    return [
        (each.state, len(each.findings)) for each in add([incident], [found], night(5), None, {})
    ]


def traced(found, sha):
    return found.knowing(bisection=Bisection(suspects=(Commit(sha=sha),), culprit=Commit(sha=sha)))


@pytest.mark.parametrize(
    ("state", "strength", "changed", "then"),
    [
        (Is.SUSPECT, Strength.REPEATED, (), Is.SUSPECT),
        (Is.SUSPECT, Strength.CHANGE_POINT, (), Is.UNEXPLAINED),
        (Is.SHIFT, Strength.CHANGE_POINT, (), Is.SHIFT),
        (Is.SHIFT, Strength.CHANGE_POINT, ("driver: 1 → 2",), Is.ENVIRONMENT),
        (Is.SHIFT, Strength.LARGE, (), Is.ENVIRONMENT),
        (Is.NOT_REPRODUCED, Strength.LARGE, (), Is.NOT_REPRODUCED),
        (Is.NOT_REPRODUCED, Strength.PERSISTENT, (), Is.ENVIRONMENT),
    ],
)
def test_what_history_makes_of_a_watched_slowdown(state, strength, changed, then):
    found = finding(state=state, strength=strength, context=Context(environment=changed))
    settled = after(found, *history_events(found))
    assert (settled.state, settled.kind == Kind.ENVIRONMENT) == (then, then == Is.ENVIRONMENT)


def test_every_open_state_can_end_and_only_its_end_undoes_a_confirmation():
    assert set(TRANSITIONS) == set(Is) - set(OVER)
    assert all(events[Event.RECOVERED] in OVER for events in TRANSITIONS.values())
    assert set(TRANSITIONS[Is.CONFIRMED].values()) <= set(OVER)


def test_a_finding_that_proves_to_have_another_culprit_leaves_its_incident():
    one, other = finding(), finding(series=OTHER)
    [incident] = add([], [one, other], night(1), None, {})
    later = {one.id: traced(one, "a"), other.id: traced(other, "b")}
    staying, leaving = updated(incident, later)
    assert (staying.culprit.sha, len(staying.findings), leaving) == ("a", 1, [later[other.id]])


def test_a_large_change_of_unknown_cause_does_not_join_an_incident_that_was_emailed():
    emailed = opened(traced(finding(), "a"), told=State.OPEN)
    unchecked = finding(series=OTHER, strength=Strength.LARGE)
    assert states(emailed, unchecked) == [(State.OPEN, 1), (State.OPEN, 1)]
    assert states(emailed, traced(unchecked, "a")) == [(State.OPEN, 2)]


def test_only_people_accept_a_slowdown():
    assert opened(finding(Kind.ENVIRONMENT)).needs_alert


def test_two_findings_that_are_traced_to_one_change_list_their_series_once():
    found = [traced(finding(at=at), "culprit") for at in (1, 2)]
    [incident] = add([], found, night(2), None, {})
    assert incident.findings == (found[0],)


def test_an_open_incident_takes_in_another_series_with_its_cause():
    assert states(opened(finding()), finding(series=OTHER, after=90)) == [(State.OPEN, 2)]


@pytest.mark.parametrize("state", [State.ACCEPTED, State.MUTED])
def test_a_silenced_incident_takes_in_nothing_worse_or_different(state):
    slower, failing = (
        opened(finding(kind), state=state, told=State.OPEN) for kind in (Kind.SLOWER, Kind.ERROR)
    )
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
    over = opened(ended(then, Event.RECOVERED, point(2)), state=State.RESOLVED, muted_until=LATER)
    assert states(over, now)[1] == (state, 1)


@pytest.mark.parametrize(("detail", "count"), [("crash: A", 1), ("timeout: B", 2)])
def test_a_flaky_case_is_one_incident_while_it_fails_in_one_way(detail, count):
    flaky = opened(finding(Kind.FLAKY, detail="crash: A"))
    assert len(states(flaky, finding(Kind.FLAKY, at=5, detail=detail))) == count
