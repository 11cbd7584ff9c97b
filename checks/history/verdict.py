"""All the checks together, on one suite and device: for a replay, and for tonight."""

import math
from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace

import numpy as np

from nightbench.checks.failures import much_worse, same_failure
from nightbench.checks.history import metrics as latency
from nightbench.checks.history import shifts
from nightbench.checks.history import statuses as correctness
from nightbench.checks.history.changepoint.detector import HORIZON
from nightbench.checks.history.context import with_context, with_successors
from nightbench.checks.history.precision import error_jumps
from nightbench.checks.incidents.recovery import brought_up_to_date, is_ignored
from nightbench.config import Detection
from nightbench.records.findings import Change, Finding, Point
from nightbench.records.history import ABSENT, CODE, History
from nightbench.records.kinds import Kind
from nightbench.records.metrics import Metric
from nightbench.records.results import Status
from nightbench.records.runs import PIPELINE

# A suspect gets a rerun on its first night, and another if that one settles nothing.
SUSPECT_RUNS = 2
# A change that was detected longer ago than this, in runs that were judged, is old.
RECENT_RUNS = 7
# A drift that was muted or accepted is new again once it has doubled, or grown by this much.
FURTHER_DRIFT = 0.05


@dataclass(frozen=True)
class Tonight:
    new: list[Finding]
    known: list[Finding]  # those that incidents have, brought up to date
    shifts: list[Finding]  # those that still last, and are not among the new findings


def replay(history: History, policy: Detection) -> list[Finding]:
    """Everything that history alone would have detected."""
    findings = latency.changes(history, policy) + error_jumps(history)
    findings += correctness.failures(history, correctness.statuses(history))
    findings.sort(key=lambda finding: _column(history, finding))
    last_seen: dict[object, int] = {}
    kept = []
    for finding in (correctness.as_flaky(f) if f.failure.intermittent else f for f in findings):
        # A drift that goes on, or a case that stays flaky, is listed once.
        column, earlier = _column(history, finding), last_seen.get((finding.kind, finding.key))
        if finding.kind == Kind.FLAKY or finding.change.drift:
            last_seen[finding.kind, finding.key] = column
            start = column - correctness.FLAKY_RUNS
            if finding.change.drift and finding.last_good:
                start = history.columns[finding.last_good.run_id]
            if earlier is not None and earlier >= start:
                continue
        kept.append(finding)
    return with_context(history, kept)


def tonight(
    history: History,
    policy: Detection,
    first_new: int,
    known: Sequence[Finding] = (),
    silenced: Collection[int] = (),
    watched: Sequence[Finding] = (),
) -> Tonight:
    """Judge the runs from the column `first_new` on.

    `known` are the findings that incidents have, and `silenced` the indexes of those that are
    muted or accepted. `watched` are the shifts of earlier nights.
    """
    status = correctness.statuses(history)
    known = [_under_its_new_version(history, status, finding) for finding in known]
    known = brought_up_to_date(history, policy, status, known)
    changes = _new_changes(history, policy, status, known, first_new)
    changes += _revived(history, policy, known, changes)
    changes, watched = shifts.reconciled(history, policy, changes, watched, known)
    changes = [f for f in changes if not _continues_a_drift(history, f, known, silenced)]
    watched = [f for f in watched if not _continues_a_drift(history, f, known, silenced)]
    failures = _new_failures(history, policy, status, known)
    new = with_context(history, changes + failures + without_baseline(history, first_new))
    return Tonight([replace(f, worker=_worker(history, f)) for f in new], known, watched)


def _under_its_new_version(
    history: History, status: correctness.Statuses, finding: Finding
) -> Finding:
    """A failure follows its case to a version that has never passed, and so is told only once."""
    old = finding.series
    if finding.kind not in (Kind.INCORRECT, Kind.ERROR) or finding.is_over:
        return finding
    if status[history.rows[old], -1] == ABSENT:
        for row in np.flatnonzero(status[:, -1] == CODE[Status(finding.kind)]).tolist():
            new = history.series[row]
            if replace(old, version=new.version) == new and CODE[Status.OK] not in status[row]:
                return replace(finding, series=new)
    return finding


def _column(history: History, finding: Finding) -> int:
    """Of the run that detected it, or -1."""
    return history.columns.get((finding.raised or finding.first_bad).run_id, -1)


def _new_changes(
    history: History,
    policy: Detection,
    status: correctness.Statuses,
    known: Sequence[Finding],
    first_new: int,
) -> list[Finding]:
    seen = {(f.key, f.first_bad.run_id) for f in known}
    orphans = defaultdict(list)
    for old in (f for f in known if not f.is_over and f.first_bad.run_id not in history.columns):
        orphans[old.key].append(old)

    def is_new(finding: Finding) -> bool:
        column = _column(history, finding)
        return (
            history.runs[column].source == PIPELINE
            and column >= min(first_new, len(history.runs) - RECENT_RUNS)
            and (finding.key, finding.first_bad.run_id) not in seen
            and status[history.rows[finding.series], -1] != ABSENT
            and not latency.has_passed(history, finding)
            and not any(_rewritten(old, finding) for old in orphans[finding.key])
            and not (finding.kind == Kind.FASTER and _undoes(finding, known))
        )

    changes = latency.changes(history, policy, known, first_new + 1 - SUSPECT_RUNS)
    return list(filter(is_new, changes + error_jumps(history)))


def _new_failures(
    history: History, policy: Detection, status: correctness.Statuses, known: Sequence[Finding]
) -> list[Finding]:
    """Those that the latest run shows, and that no incident has in this form."""
    active = defaultdict(list)
    for old in (each for each in known if not each.is_over):
        active[old.kind, old.series].append(old)
    new = []
    for finding in correctness.failures(history, status):
        row = history.rows[finding.series]
        if finding.is_over or status[row, -1] == ABSENT or is_ignored(policy, finding):
            continue
        earlier = active[finding.kind, finding.series]
        alike = [old for old in earlier if same_failure(old, finding)]
        if not earlier:
            flaky = any(same_failure(old, finding) for old in active[Kind.FLAKY, finding.series])
            failure = replace(finding.failure, intermittent=finding.failure.intermittent or flaky)
            new.append(replace(finding, failure=failure))
        elif not alike or much_worse(
            _worst_error(history, alike), history.metrics[Metric.ERROR_RATIO][row, -1]
        ):
            previous, latest = history.point(max(len(history.runs) - 2, 0)), history.point(-1)
            new.append(
                replace(
                    finding,
                    last_good=previous,
                    first_bad=latest,
                    raised=latest,
                    runs=1,
                    failure=replace(finding.failure, intermittent=False, replaces_failure=True),
                )
            )
    return with_successors(history, new)


def _worst_error(history: History, failures: Sequence[Finding]) -> float:
    """The largest error ratio that these had when they were reported, or NaN."""
    ratios = [
        history.metrics[Metric.ERROR_RATIO][history.rows[f.series], first : first + max(f.runs, 1)]
        for f in failures
        if (first := history.columns.get(f.first_bad.run_id)) is not None
    ]
    return float(np.fmax.reduce(np.concatenate([[np.nan], *ratios])))


def without_baseline(
    history: History, first_new: int, elsewhere: Point | None = None
) -> list[Finding]:
    """Suspects for series that begin where another version of their case, or a long gap, ends.

    With `elsewhere`, the last run on another device, every series that begins is one.
    """
    timed = np.isfinite(history.value)
    recent = timed[:, max(first_new - HORIZON, 0) : first_new].any(axis=1)
    beginning = np.flatnonzero(timed[:, -1] & ~recent & history.has_direction).tolist()
    versions = defaultdict(list)
    for row, series in enumerate(history.series if beginning else ()):
        versions[series.cell, series.unit].append(row)
    findings = []
    for row in beginning:
        series, first = history.series[row], first_new + int(timed[row, first_new:].argmax())
        earlier = np.flatnonzero(timed[versions[series.cell, series.unit], :first].any(axis=0))
        good = history.point(earlier[-1]) if earlier.size and not elsewhere else elsewhere
        bad, value = history.point(first), float(history.value[row, first])
        if good and good.commit_sha != bad.commit_sha and value > 0:
            findings.append(
                Finding(
                    kind=Kind.SLOWER,
                    series=series,
                    first_bad=bad,
                    last_good=good,
                    worker=history.run_of(row, first).worker,
                    change=Change(
                        before=value,
                        after=value,
                        bigger_is_better=bool(history.bigger_is_better[row]),
                        no_baseline=True,
                    ),
                )
            )
    return findings


def _continues_a_drift(
    history: History, finding: Finding, known: list[Finding], silenced: Collection[int]
) -> bool:
    """Whether an incident has the start of this drift. An open one is extended, in `known`."""
    if not finding.change.drift or finding.kind == Kind.FASTER or not finding.last_good:
        return False
    start = history.columns.get(finding.last_good.run_id, 0)
    starts = [
        n
        for n, old in enumerate(known)
        if old.key == finding.key
        and old.change.size * finding.change.size > 0
        and not (old.is_over or old.culprit)
        and (old.change.drift or _column(history, old) >= start)
    ]
    if not starts:
        return False
    n = max(starts, key=lambda n: (n not in silenced, _column(history, known[n])))
    old = known[n]
    growth = _growth(old, finding)
    if n in silenced:
        return growth < min(old.change.log_size, FURTHER_DRIFT)
    if growth > 0:
        change = replace(old.change, drift=True, after=finding.change.after, interval=None)
        longer = replace(old, change=change, raised=finding.raised)
        known[n] = latency.detailed(history, longer) if _column(history, old) >= 0 else longer
    return True


def _revived(
    history: History, policy: Detection, known: Sequence[Finding], changes: Sequence[Finding]
) -> list[Finding]:
    """Slowdowns that were closed unfixed, or whose fix this commit lacks. They are rerun at it."""
    explained = {f.key for f in changes}
    latest = {(f.key, f.first_bad.run_id): f for f in known}
    return [
        replace(old, kind=old.metric.spec.kind)
        .over_at(None)
        .to_test((old.last_good, history.point(-1)))
        for old in latest.values()
        if old.kind in (old.metric.spec.kind, Kind.ENVIRONMENT)
        and old.metric.spec.change_points
        and old.recovery.returned
        and old.last_good
        and old.key not in explained
        and not is_ignored(policy, old)
        and (first := history.columns.get(old.first_bad.run_id)) is not None
        and (old.recovery.retired or history.columns.get(old.recovery.returned.run_id, -1) < first)
        and latency.has_lasted(history, old)
    ]


def _rewritten(old: Finding, new: Finding) -> bool:
    """The same change again, after a rebase or a merge has given its commit another SHA."""
    if old.change.size * new.change.size <= 0:
        return False
    return abs(_growth(old, new)) < old.change.log_size / 2


def _growth(old: Finding, new: Finding) -> float:
    """How much further `new` has gone in the direction of `old`, as a logarithm."""
    return math.log(new.change.levels[1] / old.change.levels[1]) * math.copysign(1, old.change.size)


def _undoes(faster: Finding, known: Sequence[Finding]) -> bool:
    """An improvement that ends a slowdown is reported as its fix."""
    return any(
        f.series == faster.series
        and (end := f.recovery.returned)
        and end.run_id in faster.change.nearby
        for f in known
    )


def _worker(history: History, finding: Finding) -> str | None:
    """A rerun goes back to the worker that saw the change."""
    row, first = history.rows[finding.series], history.columns[finding.first_bad.run_id]
    columns = first + np.flatnonzero(history.status[row, first:] != ABSENT)
    workers = (history.run_of(row, column).worker for column in columns.tolist())
    return next(filter(None, workers), history.runs[-1].worker)
