"""The life of a finding, as one table. docs/detection.md has the same table in words."""

import math
from dataclasses import replace
from enum import Enum, auto

from nightbench.records.findings import Finding, State, Strength
from nightbench.records.kinds import Kind
from nightbench.records.reruns import Verdict
from nightbench.records.runs import Point
from nightbench.records.testing import FAILED


class Event(Enum):
    # What a rerun shows.
    REPRODUCED = auto()
    AT_BOTH = auto()
    AT_NEITHER = auto()
    COMES_AND_GOES = auto()
    NO_CHANGE = auto()  # the commits are alike, and only a count or a new series spoke against that
    # What history shows.
    STRONGER = auto()  # more than it did at the last rerun
    CHANGE_POINT = auto()
    MACHINE_CHANGED = auto()  # at the run of a change point
    LARGE = auto()
    PERSISTENT = auto()
    RECOVERED = auto()
    UNTRACKED = auto()


_DISMISSAL = {Event.RECOVERED: State.DISMISSED, Event.UNTRACKED: State.DISMISSED}
_END = {Event.RECOVERED: State.FIXED, Event.UNTRACKED: State.RETIRED}

# An event that a state does not list changes nothing. So a rerun that settles nothing, which is no
# event, leaves a suspect for history to report, and nothing but its end undoes a confirmation.
TRANSITIONS: dict[State, dict[Event, State]] = {
    State.SUSPECT: {
        Event.REPRODUCED: State.CONFIRMED,
        Event.AT_BOTH: State.SHIFT,
        Event.AT_NEITHER: State.NOT_REPRODUCED,
        Event.COMES_AND_GOES: State.FLAKY,
        Event.NO_CHANGE: State.DISMISSED,
        Event.CHANGE_POINT: State.UNEXPLAINED,
        Event.LARGE: State.UNEXPLAINED,
        **_DISMISSAL,
    },
    State.NOT_REPRODUCED: {
        Event.REPRODUCED: State.CONFIRMED,
        Event.STRONGER: State.SUSPECT,
        Event.PERSISTENT: State.ENVIRONMENT,
        **_DISMISSAL,
    },
    State.SHIFT: {
        Event.REPRODUCED: State.CONFIRMED,
        Event.AT_NEITHER: State.NOT_REPRODUCED,
        Event.COMES_AND_GOES: State.FLAKY,
        Event.MACHINE_CHANGED: State.ENVIRONMENT,
        Event.LARGE: State.ENVIRONMENT,
        **_DISMISSAL,
    },
    State.UNEXPLAINED: {
        Event.REPRODUCED: State.CONFIRMED,
        Event.AT_BOTH: State.ENVIRONMENT,
        Event.NO_CHANGE: State.ENVIRONMENT,
        Event.COMES_AND_GOES: State.FLAKY,
        **_END,
    },
    State.ENVIRONMENT: {Event.REPRODUCED: State.CONFIRMED, **_END},
    State.CONFIRMED: _END,
    State.FLAKY: {Event.REPRODUCED: State.CONFIRMED, **_END},
}


def after(finding: Finding, *events: Event) -> Finding:
    state = finding.state
    for event in events:
        state = TRANSITIONS.get(state, {}).get(event, state)
    # A narrower rerun may show that a test does not fail every time after all.
    if state == finding.state and not (finding.is_failing_test and Event.REPRODUCED in events):
        return finding
    return replace(finding, state=state, kind=_kind_in(state, finding))


def ended(finding: Finding, event: Event, point: Point) -> Finding:
    """The finding after RECOVERED or UNTRACKED, at this run."""
    return finding if finding.is_over else replace(after(finding, event), returned=point)


def _kind_in(state: State, finding: Finding) -> Kind:
    """People and SQL know two of the states as kinds."""
    if finding.is_failing_test and state == State.CONFIRMED and finding.rerun:
        always = Kind.INCORRECT if finding.failure.detail.startswith(FAILED) else Kind.ERROR
        return Kind.FLAKY if finding.rerun.fails_now_and_then else always
    if finding.kind.is_failure:
        may_be_flaky = finding.kind in (Kind.INCORRECT, Kind.ERROR, Kind.LIMIT)
        # One that has failed night after night is broken, whatever else it does.
        is_broken = finding.series.whole_suite or finding.strength == Strength.PERSISTENT
        return (
            Kind.FLAKY if state == State.FLAKY and may_be_flaky and not is_broken else finding.kind
        )
    if state == State.ENVIRONMENT:
        return Kind.ENVIRONMENT
    if state == State.CONFIRMED and finding.kind == Kind.ENVIRONMENT:
        return finding.metric.spec.kind
    return finding.kind


def history_events(finding: Finding) -> list[Event]:
    """What history alone says of a finding, once the night's reruns have had their chance."""
    if finding.returned:  # as a backfill may find it
        return [Event.RECOVERED]
    if finding.failure.intermittent and finding.strength == Strength.ONE_RUN:
        return [Event.COMES_AND_GOES]
    reached = (
        (Strength.CHANGE_POINT, Event.CHANGE_POINT),
        (Strength.LARGE, Event.LARGE),
        (Strength.PERSISTENT, Event.PERSISTENT),
    )
    events = [event for least, event in reached if finding.strength >= least]
    search = finding.investigation.package_search
    tried = search and not search.note
    cleared = len(finding.context.packages) - len(search.untested) if search and tried else 0
    if events and len(finding.context.environment) > cleared:
        events.append(Event.MACHINE_CHANGED)
    return events


def surer(old: Finding, new: Finding) -> Finding:
    """`new`, but with what `old` has shown of the cause if that is more."""

    def knowledge(finding: Finding) -> tuple[float, ...]:
        bisection = finding.bisection
        suspects = len(finding.guilty_packages or (bisection.suspects if bisection else ()))
        is_settled = bool(finding.rerun and not finding.rerun.obstacle)
        return (
            finding.is_traced,
            finding.verdict == Verdict.CONFIRMED,
            -(suspects or math.inf),
            is_settled,
            finding.has_lines,
        )

    # A search that has ended may take back the range that an unfinished one gave.
    has_ended = (
        old.bisection and old.bisection.resume and new.bisection and not new.bisection.resume
    )
    if not has_ended and knowledge(new) < knowledge(old):
        state = new.state if new.is_over else old.state
        if new.first_bad != old.first_bad:  # A rebase has moved it.
            change = old.change.sized(old.change.size, new.change.before)
            old = replace(old, last_good=new.last_good, first_bad=new.first_bad, change=change)
        new = replace(old, series=new.series, state=state, returned=new.returned)
    return replace(new, state=old.state, returned=old.returned) if old.is_over else new
