"""From a history's times, or its peak memory, to findings."""

from collections.abc import Iterable
from dataclasses import replace

import numpy as np

from nightbench.checks.steps import MIN_HISTORY, QUICK, Step, scan
from nightbench.config import Detection
from nightbench.records.findings import Finding, Kind
from nightbench.records.history import History, Matrix

CHART_PAST, CHART_SINCE = 16, 8
NEARBY_RUNS = 2
# A step of so many spreads is over as soon as one run is back at the old level.
CLEAR_SPREADS = 6


def changes(
    history: History,
    policy: Detection,
    told: Iterable[Finding] = (),
    suspects_from: int | None = None,
) -> list[Finding]:
    """Every change but those already `told`. With `suspects_from`, a column, suspects too."""
    findings = []
    for memory in (False, True):
        kind = Kind.MEMORY if memory else Kind.SLOWER
        if np.isnan(history.metric(kind)).all():
            continue
        sign = np.where(history.bigger_is_better & (not memory), -1, 1)
        floor = np.log1p([policy.floor(series, memory) for series in history.series])
        ours = [f for f in told if f.kind != Kind.PRECISION and (f.kind == Kind.MEMORY) == memory]
        known = [edge for finding in ours for edge in _edges(history, finding)]
        for step in scan(
            _logarithm(history.metric(kind)) * sign[:, None], floor, known, suspects_from
        ):
            worse = step.after > step.before
            if (worse or not memory) and (step.settled or (worse and suspects_from is not None)):
                findings.append(
                    _finding(history, step, kind if worse else Kind.FASTER, sign[step.row])
                )
    return findings


def too_little_history(history: History) -> int:
    """How many of the last run's series have too few runs before it to be judged alone."""
    timed = np.isfinite(history.value)
    return int((timed[:, -1] & (timed.sum(axis=1) <= MIN_HISTORY)).sum())


def _logarithm(values: Matrix) -> Matrix:
    """A throughput that falls to nothing is a change too, so zero counts as very little."""
    largest = np.fmax.reduce(np.abs(values), axis=1, keepdims=True)
    logs: Matrix = np.log(np.where(values <= 0, np.fmax(largest / 1000, 1e-300), values))
    return logs


def _finding(history: History, step: Step, kind: Kind, sign: int) -> Finding:
    ends = np.exp(sign * (step.after - step.before) + np.array([-2, 2]) * step.error)
    nearby = history.runs[max(step.first_bad - NEARBY_RUNS, 0) : step.first_bad + NEARBY_RUNS + 1]
    return Finding(
        kind=kind,
        series=history.series[step.row],
        first_bad=history.point(step.first_bad),
        last_good=history.point(step.last_good),
        raised=history.point(step.raised) if step.settled else None,
        before=float(np.exp(sign * step.before)),
        after=float(np.exp(sign * step.after)),
        interval=(float(ends[0]), float(ends[1])),
        bigger_is_better=bool(sign < 0),
        spread=step.spread,
        drift=step.drift,
        nearby=tuple(run.run_id for run in nearby),
    )


def charted(history: History, finding: Finding) -> Finding:
    values = history.metric(finding.kind)[history.rows[finding.series]]
    past, since = np.split(values, [history.columns[finding.first_bad.run_id]])
    return replace(
        finding,
        past=tuple(past[np.isfinite(past)][-CHART_PAST:].tolist()),
        since=tuple(since[np.isfinite(since)][-CHART_SINCE:].tolist()),
    )


def _progress(history: History, finding: Finding) -> Matrix:
    """Where each run lies between the old level, 0, and the new one, 1."""
    assert finding.before
    assert finding.after
    values = history.metric(finding.kind)[history.rows[finding.series]]
    gap = np.log(finding.after / finding.before)
    progress: Matrix = np.log(np.maximum(values, 1e-300) / finding.before) / gap
    return progress


def _edges(history: History, finding: Finding) -> list[tuple[int, int]]:
    """Where a finding that was told begins and ends, as rows and columns."""
    first = history.columns.get(finding.first_bad.run_id)
    if finding.series not in history.rows or first is None or finding.change is None:
        return []
    # A backfill may have put runs between the two that the finding names.
    good = history.columns.get(finding.last_good.run_id) if finding.last_good else None
    progress = _progress(history, finding)
    while not finding.drift and good is not None and first > good + 1 and progress[first - 1] > 0.5:
        first -= 1
    # A drift has no one start, so its new level counts from when it was seen.
    points = [finding.raised if finding.drift else None, finding.returned]
    columns = [history.columns.get(point.run_id) for point in points if point]
    columns += [] if finding.drift else [first]
    return [(history.rows[finding.series], column) for column in columns if column is not None]


def return_column(history: History, finding: Finding) -> int | None:
    """Where the figures went back to what they were, if they have stayed there."""
    assert finding.change is not None
    progress = _progress(history, finding)
    first = history.columns.get(finding.first_bad.run_id, -1)
    columns = first + 1 + np.flatnonzero(np.isfinite(progress[first + 1 :]))
    away = np.flatnonzero(progress[columns] > 0.5)
    back = columns[away[-1] + 1 :] if away.size else columns
    # One lucky run must not end an incident, unless luck could hardly have hit the old level.
    clear = abs(np.log1p(finding.change)) > CLEAR_SPREADS * finding.spread
    exact = back.size and clear and abs(progress[back[-1]]) < 0.25
    return int(back[0]) if exact or back.size >= QUICK else None
