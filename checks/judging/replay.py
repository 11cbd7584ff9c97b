"""What nights would have reported of a history, if none of their reruns had said anything."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace

from nightbench.checks.history import levels, metrics, statuses
from nightbench.checks.history.changepoint.detector import QUICK
from nightbench.checks.history.context import with_context
from nightbench.checks.history.precision import jumps
from nightbench.checks.incidents.recovery import is_ignored
from nightbench.checks.incidents.states import Event, after, ended, history_events
from nightbench.config import Detection
from nightbench.records.findings import Finding, Origin
from nightbench.records.history import History
from nightbench.records.kinds import Kind
from nightbench.records.runs import PIPELINE


def replay(history: History, detection: Detection) -> list[Finding]:
    """In the order of the runs at which they would have been reported, which is `detected`."""
    found = metrics.changes(history, detection, suspects_from=0) + jumps(history, detection)
    failures = statuses.failures(history, detection, statuses.statuses(history, detection))
    listed = _listed(history, detection, found + failures)
    # What nights know before the detector sees it is no company for other changes.
    if early := [each for each in listed if _is_known_early(history, each)]:
        starts = {(f.key, f.first_bad.run_id) for f in early}
        others = metrics.changes(history, detection, early, 0) + jumps(history, detection)
        found = [f for f in found if (f.key, f.first_bad.run_id) in starts]
        found += [f for f in others if (f.key, f.first_bad.run_id) not in starts]
        listed = _listed(history, detection, found + failures)
    return with_context(history, listed)


def _is_known_early(history: History, finding: Finding) -> bool:
    runs = history.column(finding.detected) - history.column(finding.first_bad) + 1
    return not finding.kind.is_failure and runs < QUICK


def _listed(history: History, detection: Detection, found: Sequence[Finding]) -> list[Finding]:
    by_series = defaultdict(list)
    for n, suspect in enumerate(sorted(found, key=lambda each: history.column(each.first_bad))):
        by_series[suspect.key].append(replace(suspect, id=str(n)))
    listed = [
        f
        for ours in by_series.values()
        for f in _of_series(history, ours)
        if not is_ignored(detection, f)
    ]
    return sorted(listed, key=lambda f: (history.column(f.detected), repr(f.series), f.kind))


def _of_series(history: History, suspects: Sequence[Finding]) -> Iterator[Finding]:
    reported: list[Finding] = []
    for n, suspect in enumerate(suspects):
        if suspect.kind.is_failure:
            finding = _on_its_first_night(suspect)
        else:
            before = history.until(history.column(suspect.first_bad) - 1)
            reported = [_with_its_end(before, each) for each in reported]
            finding = _when_reported(history, suspect, reported, suspects[n + 1 :])
        if finding:
            if not (reported and _is_told_already(history, finding, reported[-1])):
                yield finding
            reported.append(finding)


def _on_its_first_night(failure: Finding) -> Finding | None:
    failure = replace(failure, returned=None, runs=1)
    failure = statuses.as_intermittent(failure) if failure.failure.intermittent else failure
    return after(failure, *history_events(failure))


def _with_its_end(history: History, finding: Finding) -> Finding:
    is_open = finding.change.size > 0 and not finding.is_over
    back = levels.back_since(history, finding) if is_open else None
    return finding if back is None else ended(finding, Event.RECOVERED, history.point(back))


def _when_reported(
    history: History, suspect: Finding, earlier: Sequence[Finding], later: Sequence[Finding]
) -> Finding | None:
    """The change on the first night that reports it, if it lasts until then."""
    first, detected = history.column(suspect.first_bad), history.column(suspect.detected)
    # The second night reports what a rerun has failed to settle. An imported run was owed none.
    is_ours = history.runs[first].source == PIPELINE
    start, end = (
        first + (1 if is_ours else levels.PERSISTENT_RUNS - 1),
        first + levels.PERSISTENT_RUNS,
    )
    columns = [n for n in range(start, min(end, len(history.runs))) if not 0 <= detected <= n]
    for column in (*columns, detected) if suspect.detected else columns:
        so_far = history.until(column)
        if column != detected and levels.back_since(so_far, suspect) is not None:
            continue
        others = [*earlier, *(f for f in later if history.column(f.first_bad) <= column)]
        finding = replace(suspect, detected=suspect.detected if column == detected else None)
        finding = levels.measured(so_far, finding, [f for f in others if not f.kind.is_failure])
        if (finding := after(finding, *history_events(finding))).is_reported:
            return replace(finding, detected=history.point(column))
    return None


def _is_told_already(history: History, finding: Finding, last: Finding) -> bool:
    """Whether it is part of the series' `last` finding: its fix, or more of the same."""
    if finding.kind == Kind.FASTER and last.change.size > 0:
        return abs(finding.change.size + last.change.size) < last.change.size / 2
    if finding.kind != last.kind:
        return False
    if finding.kind == Kind.FLAKY:
        return (
            history.column(finding.detected) - history.column(last.detected) <= statuses.FLAKY_RUNS
        )
    if finding.origin == Origin.DRIFT:
        return history.column(last.detected) >= history.column(finding.last_good)
    return (
        last.first_bad.run_id in finding.change.nearby
        and abs(replace(last.change, after=finding.change.after).size - last.change.size)
        < abs(finding.change.size) / 2
    )
