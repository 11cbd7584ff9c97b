"""Whether open findings are over."""

import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from nightbench.checks import curves
from nightbench.checks.history import counts, levels, statuses
from nightbench.checks.history.changepoint.detector import QUICK
from nightbench.checks.history.changepoint.noise import deviation
from nightbench.checks.history.losses import curves_of
from nightbench.checks.incidents.states import Event, ended
from nightbench.config import Detection
from nightbench.records.findings import Finding, Loss, State, Strength
from nightbench.records.history import ABSENT, CODE, CountHistory, History
from nightbench.records.kinds import Kind
from nightbench.records.results import Status

# A step of so many times the noise is over as soon as one run is back at the old level.
CLEAR_STEP = 6
# A flaky test has recovered after so many passes in a row. One with a culprit fails more often.
STEADY_RUNS, STEADY_RUNS_IF_TRACED = 100, 20


def with_recoveries(
    history: History,
    detection: Detection,
    status: statuses.Statuses,
    read_counts: CountHistory,
    findings: Sequence[Finding],
) -> list[Finding]:
    """The findings, each in its final state if it is over."""
    done: list[Finding] = []
    by_series: dict[object, list[Finding]] = defaultdict(list)
    for finding in findings:
        finding = _by_status(history, detection, status[history.rows[finding.series]], finding)
        finding = _by_curve(history, read_counts, finding)
        (done if finding.kind.is_failure else by_series[finding.key]).append(finding)
    for changes in by_series.values():
        while recovered := _next_recovered(history, detection, read_counts, changes):
            changes = [recovered if each.id == recovered.id else each for each in changes]
        done += changes
    return done


def is_recovering(history: History, finding: Finding) -> bool:
    """Whether its latest runs are nearer the old level, and too few to end it."""
    if finding.is_over or finding.change.size <= 0:
        return False
    rises = levels.rises(history, finding)
    is_nearer = rises < finding.change.size / 2
    column = levels.trailing(rises, history.column(finding.first_bad), is_nearer)
    return column is not None and len(history.runs) - column < QUICK


def is_ignored(detection: Detection, finding: Finding) -> bool:
    """Whether the config, as it now is, asks not to hear of it. Correctness always counts."""
    least = detection.threshold(*finding.key, finding.change.exact)
    if finding.kind.is_failure:
        return math.isinf(least) and finding.failure.loss in (Loss.UNTIMED, Loss.TAINTED)
    change = replace(finding.change, tolerance=detection.tolerance(*finding.key))
    rerun = finding.rerun if finding.state == State.CONFIRMED and change == finding.change else None
    size = max(abs(change.size), abs(rerun.size) if rerun else 0)
    return math.isinf(least) or 0 < size < math.log1p(least) * levels.ALMOST


def _by_status(
    history: History, detection: Detection, status: statuses.Statuses, finding: Finding
) -> Finding:
    last = int(history.last[history.rows[finding.series]])
    latest = status[last]
    if finding.is_over or (latest == ABSENT and history.runs[last].failure):
        return finding  # after a crash, absence proves nothing
    vanished = latest == statuses.VANISHED and finding.kind != Kind.MISSING
    if finding.series.is_test and finding.kind != Kind.UNSUPPORTED:
        vanished |= latest == CODE[Status.UNSUPPORTED]
    if latest == ABSENT or vanished or is_ignored(detection, finding):
        return ended(finding, Event.UNTRACKED, history.point(-1))
    if finding.kind == Kind.FLAKY:
        column = statuses.steady_from(
            status, max(history.column(finding.first_bad), 0), _steady_runs(finding)
        )
        return finding if column is None else _over_at(history, finding, column)
    passes = latest in statuses.GOOD or (latest == statuses.UNTIMED and not finding.failure.loss)
    is_over = finding.kind.is_failure and passes and not finding.failure.curves
    return _over_at(history, finding, last) if is_over else finding


def _by_curve(history: History, read_counts: CountHistory, finding: Finding) -> Finding:
    if finding.failure.curves and (ours := curves_of(read_counts, finding.series)):
        column, latest = max(ours.items())
        if not curves.differs(latest, *finding.failure.curves):
            return _over_at(history, finding, column)
    return finding


def _steady_runs(finding: Finding) -> int:
    """A test that fails once a month must not be news each month."""
    if not finding.series.is_test:
        return statuses.FLAKY_RUNS
    return STEADY_RUNS_IF_TRACED if finding.is_traced else STEADY_RUNS


def _over_at(history: History, finding: Finding, column: int) -> Finding:
    """It was not fixed, if a force-push has dropped the commit that had it."""
    is_dropped = history.column(finding.first_bad) < 0
    return ended(finding, Event.UNTRACKED if is_dropped else Event.RECOVERED, history.point(column))


def _next_recovered(
    history: History, detection: Detection, read_counts: CountHistory, changes: Sequence[Finding]
) -> Finding | None:
    """One of a series' changes that has been undone.

    That is the latest whose size matches what the series has gained. Failing that, it is the
    earliest whose old level the series has got back to, or beyond.
    """
    ours = [
        each
        for each in sorted(changes, key=lambda each: history.column(each.first_bad))
        if not each.is_over
        and each.change.size > 0
        and not counts.is_still_raised(history, read_counts, each)
    ]
    for finding in reversed(ours if len(changes) > 1 else ()):
        sure = [
            f
            for f in changes
            if finding.is_watched or f.is_reported or f.strength >= Strength.LARGE
        ]
        own = np.abs(levels.rises(history, finding, sure))
        if (column := _back_from(history, detection, finding, own)) is not None:
            return _over_at(history, finding, column)
    fixed = [each for each in changes if each.state == State.FIXED]
    for finding in ours:
        own = levels.rises(history, finding, fixed)
        if (column := _back_from(history, detection, finding, own)) is not None:
            return _over_at(history, finding, column)
    return None


def _back_from(
    history: History, detection: Detection, finding: Finding, rises: np.ndarray
) -> int | None:
    """The column from which the series has been at the finding's old level."""
    change, first = finding.change, history.column(finding.first_bad)
    if finding.is_watched and finding.strength <= Strength.REPEATED:  # which has shown little yet
        return levels.trailing(rises, first, rises < min(change.size, levels.LARGE) / 2)
    rerun = change.scale.cost(finding.rerun.good if finding.rerun else ())
    noise = np.fmax(change.spread, deviation(rerun))
    threshold = math.log1p(detection.threshold(*finding.key, change.exact))
    # Half a fix is none. A spike may have made history's size larger than the rerun's.
    is_confirmed = finding.rerun and finding.state == State.CONFIRMED and finding.rerun.size > 0
    size = min(change.size, finding.rerun.size) if finding.rerun and is_confirmed else change.size
    near = min(max(threshold, levels.BEYOND_NOISE * noise), size / 2)
    if (column := levels.trailing(rises, first, rises <= near)) is None:
        return None
    back = rises[column:][np.isfinite(rises[column:])]
    # One lucky run must not end it, unless luck could hardly have hit the old level.
    is_exact = change.size > CLEAR_STEP * noise and abs(back[-1]) <= near
    return column if is_exact or len(back) >= QUICK else None
