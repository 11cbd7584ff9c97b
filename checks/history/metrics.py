"""From the change points in a history's metrics to findings."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from nightbench.checks.history.changepoint.detector import MIN_HISTORY, QUICK, ChangePoint, scan
from nightbench.checks.history.changepoint.drift import ramp_start
from nightbench.checks.history.changepoint.noise import logs
from nightbench.checks.history.changepoint.segments import LEVEL_RUNS
from nightbench.config import Detection
from nightbench.records.findings import ZERO, Change, Chart, Finding, Series
from nightbench.records.history import History, Matrix
from nightbench.records.kinds import Kind
from nightbench.records.metrics import Metric
from nightbench.records.results import FIXED_CONTROL

CHART_PAST, CHART_SINCE = 16, 8
NEARBY_RUNS = 2
# A step of so many spreads is over as soon as one run is back at the old level.
CLEAR_SPREADS = 6
# How much of a move in its ratio to the control a time must have made itself.
OWN_SHARE = 0.25
SLOW_CALLS = Metric.MEAN.spec.least_change


def changes(
    history: History,
    policy: Detection,
    known: Sequence[Finding] = (),
    suspects_from: int | None = None,
) -> list[Finding]:
    """Every change but those already `known`. With `suspects_from`, a column, suspects too."""

    def found(metric: Metric, values: Matrix, control: Matrix | None = None) -> list[Finding]:
        if np.isnan(values).all():
            return []
        # Only the main value may be one that should be large, and only its gains are reported.
        main = metric == Metric.VALUE
        sign = np.where(history.bigger_is_better & main, -1, 1)
        threshold = np.log1p([policy.threshold(series, metric) for series in history.series])
        threshold[~history.has_direction & main] = np.inf
        edges = [edge for each in known if each.metric == metric for edge in _edges(history, each)]
        findings = []
        for point in scan(_logarithm(values) * sign[:, None], threshold, edges, suspects_from):
            worse = point.after > point.before
            if (worse or main) and (point.settled or (worse and suspects_from is not None)):
                kind = metric.spec.kind if worse else Kind.FASTER
                finding = _finding(history, point, kind, metric, sign[point.row])
                finding = _with_zeros(finding, values[point.row])
                findings.append(finding if control is None else _scaled(finding, control, point))
        return findings

    findings = found(Metric.VALUE, history.value)
    if not np.isnan(history.control).all():
        relative = found(Metric.VALUE, history.value / history.control, history.control)
        findings = [f for f in findings if f.raised or not is_the_machines(history, f)]
        findings = _distinct([*(f for f in relative if _moved_itself(history, f)), *findings])
    means = history.metrics[Metric.MEAN]
    uneven = np.any(means >= (1 + SLOW_CALLS) * history.value, axis=1, keepdims=True)
    if uneven.any():
        slow_calls = found(Metric.MEAN, np.where(uneven, means, np.nan))
        findings += [each for each in slow_calls if _outgrew_the_median(history, each)]
    for metric, values in history.metrics.items():
        if metric.spec.change_points and metric not in (Metric.VALUE, Metric.MEAN):
            findings += found(metric, values)
    return [with_drift(history, each, policy) for each in findings]


def _outgrew_the_median(history: History, finding: Finding) -> bool:
    """A slowdown of every call moves the mean too, and is reported for the median."""
    row, first = history.rows[finding.series], history.columns[finding.first_bad.run_id]
    last = history.columns[(finding.raised or finding.first_bad).run_id]
    excess = history.metrics[Metric.MEAN][row] / history.value[row]
    before, after = excess[:first], excess[first : last + 1]
    usual = np.median(before[np.isfinite(before)][-LEVEL_RUNS:])
    growth = np.log(np.nanmedian(after) / usual)
    return bool(growth >= max(np.log1p(SLOW_CALLS), finding.change.log_size / 2))


def with_drift(history: History, finding: Finding, policy: Detection) -> Finding:
    """A slowdown that came gradually is a drift, measured from where the rise began."""
    if finding.kind == Kind.FASTER or finding.change.drift or not finding.raised:
        return finding
    values = history.values_of(finding)[: history.columns[finding.raised.run_id] + 1]
    columns = np.flatnonzero(values > 0)
    costs = np.log(values[columns]) * (-1 if finding.change.bigger_is_better else 1)
    onset = int(np.searchsorted(columns, history.columns[finding.first_bad.run_id]))
    start = ramp_start(costs, onset, np.log1p(policy.threshold(*finding.key)))
    if start is None:
        return finding
    before = float(np.median(values[columns[max(start - 1, 0) : start + 2]]))
    after = float(np.median(values[columns[-QUICK:]]))
    change = replace(finding.change, drift=True, before=before, after=after, interval=None)
    return replace(finding, last_good=history.point(columns[start]), change=change)


def _scaled(finding: Finding, control: Matrix, point: ChangePoint) -> Finding:
    """From a ratio to the control back to microseconds."""
    past = control[point.row, : point.first_bad]
    usual = float(np.median(past[past > 0][-LEVEL_RUNS:]))
    before, after = finding.change.levels
    return replace(
        finding,
        change=replace(
            finding.change, before=before * usual, after=after * usual, control_us=usual
        ),
    )


def _moved_itself(history: History, finding: Finding) -> bool:
    """A ratio also moves when only the control does, as it will beside work on the GPU."""
    first = history.columns[finding.first_bad.run_id]
    last = history.columns[finding.raised.run_id] if finding.raised else first
    now = np.nanmedian(history.value[history.rows[finding.series], first : last + 1])
    return bool((now / finding.change.levels[0] - 1) / finding.change.size > OWN_SHARE)


def is_the_machines(history: History, finding: Finding) -> bool:
    """Whether a time has only followed a control that no commit can change, as it usually does."""
    first = history.columns[finding.first_bad.run_id]
    has_fixed_control = FIXED_CONTROL in history.runs[first].environment.items()
    is_plain_time = finding.metric == Metric.VALUE and not finding.change.control_us
    if not (has_fixed_control and is_plain_time and finding.series.clock == "wall"):
        return False
    row = history.rows[finding.series]
    columns = np.flatnonzero((history.value[row] > 0) & (history.control[row] > 0))
    if first not in columns[1:]:
        return False
    times, controls = (
        np.diff(np.log(each[row, columns])) for each in (history.value, history.control)
    )
    step = np.searchsorted(columns, first) - 1
    follows = np.abs(times - controls).mean() < np.abs(times).mean()
    return bool(follows and abs(times[step] - controls[step]) < abs(times[step]) / 2)


def _distinct(findings: Sequence[Finding]) -> list[Finding]:
    """A change that shows in both the time and its ratio to the control is one finding."""
    kept: dict[tuple[Series, Kind], list[Finding]] = defaultdict(list)
    for finding in sorted(findings, key=lambda each: each.raised is None):
        others = kept[finding.series, finding.kind]
        if not any(
            finding.first_bad.run_id in each.change.nearby
            and bool(each.change.control_us) != bool(finding.change.control_us)
            for each in others
        ):
            others.append(finding)
    return [finding for ours in kept.values() for finding in ours]


def too_little_history(history: History) -> int:
    """How many of the last run's series have too few runs before it to be judged alone."""
    timed = np.isfinite(history.value)
    return int((timed[:, -1] & (timed.sum(axis=1) <= MIN_HISTORY)).sum())


def _stand_in(values: Matrix) -> Matrix:
    """A throughput that falls to nothing is a change too, so zero counts as very little."""
    largest = np.fmax.reduce(np.abs(values), axis=-1, keepdims=True)
    little: Matrix = np.fmax(ZERO * largest, 1e-300)
    return little


def _logarithm(values: Matrix) -> Matrix:
    result: Matrix = np.log(np.where(values <= 0, _stand_in(values), values))
    return result


def _with_zeros(finding: Finding, values: Matrix) -> Finding:
    """The measured value, where a level is only what stood in for it."""
    zeros = values[values <= 0]
    if not zeros.size:
        return finding
    levels = np.array(finding.change.levels)
    stood_in = np.isclose(levels, _stand_in(values), rtol=1e-4, atol=0)
    before, after = np.where(stood_in, np.median(zeros), levels).tolist()
    interval = None if stood_in.any() else finding.change.interval
    return replace(
        finding, change=replace(finding.change, before=before, after=after, interval=interval)
    )


def _finding(
    history: History, point: ChangePoint, kind: Kind, metric: Metric, sign: int
) -> Finding:
    ends = np.exp(sign * (point.after - point.before) + np.array([-2, 2]) * point.error)
    nearby = history.runs[max(point.first_bad - NEARBY_RUNS, 0) : point.first_bad + NEARBY_RUNS + 1]
    return Finding(
        kind=kind,
        series=history.series[point.row],
        metric=metric,
        first_bad=history.point(point.first_bad),
        last_good=history.point(point.last_good),
        raised=history.point(point.detected) if point.settled else None,
        change=Change(
            before=float(np.exp(sign * point.before)),
            after=float(np.exp(sign * point.after)),
            interval=(float(ends[0]), float(ends[1])),
            bigger_is_better=bool(sign < 0),
            spread=point.spread,
            drift=point.drift,
            nearby=tuple(run.run_id for run in nearby),
        ),
    )


def detailed(history: History, finding: Finding) -> Finding:
    """With its chart and, once it has lasted, its bracket."""
    values, first = history.values_of(finding), history.columns[finding.first_bad.run_id]
    past, since = np.split(np.flatnonzero(np.isfinite(values)), [np.isfinite(values[:first]).sum()])
    if not (past.size and since.size):
        return finding
    start = finding.last_good if finding.change.drift else None
    ends = start or history.point(past[-2:][0]), history.point(since[-1])
    return replace(
        finding,
        runs=len(since),
        chart=Chart(
            past=tuple(values[past[-CHART_PAST:]].tolist()),
            since=tuple(values[since[-CHART_SINCE:]].tolist()),
        ),
        investigation=replace(finding.investigation, bracket=ends if len(since) > 1 else None),
    )


def _progress(history: History, finding: Finding) -> Matrix:
    """Where each run lies between the old level, 0, and the new one, 1."""
    (before, after), values = finding.change.levels, history.values_of(finding)
    values = np.where(values <= 0, ZERO * max(before, after), values)
    progress: Matrix = np.log(values / before) / np.log(after / before)
    return progress


def _edges(history: History, finding: Finding) -> list[tuple[int, int]]:
    """Where a known finding begins and ends, as rows and columns."""
    first = history.columns.get(finding.first_bad.run_id)
    if finding.series not in history.rows or first is None or finding.change.before is None:
        return []
    # A backfill may have put runs between the two that the finding names.
    good = history.columns.get(finding.last_good.run_id) if finding.last_good else None
    progress = _progress(history, finding)
    while (
        not finding.change.drift
        and good is not None
        and first > good + 1
        and progress[first - 1] > 0.5
    ):
        first -= 1
    # A drift has no one start, so its new level counts from when it was seen.
    points = [finding.raised if finding.change.drift else None, finding.recovery.returned]
    columns = [history.columns.get(point.run_id) for point in points if point]
    columns += [] if finding.change.drift else [first]
    return [(history.rows[finding.series], column) for column in columns if column is not None]


def return_column(history: History, finding: Finding, policy: Detection) -> int | None:
    """The column where the values went back to what they were, if they have stayed there."""
    gap = finding.change.log_size
    rerun = np.std(logs(finding.rerun.good)[0]) if finding.rerun and finding.rerun.ratio else 0
    spread = np.fmax(finding.change.spread, rerun)
    threshold = policy.threshold(*finding.key)
    # As a share of the change, so that half a fix is none.
    near = min(max(threshold, 3 * spread) / gap, 0.5) if gap else 0.5
    progress = _progress(history, finding)
    first = history.columns.get(finding.first_bad.run_id, -1)
    columns = first + 1 + np.flatnonzero(np.isfinite(progress[first + 1 :]))
    away = np.flatnonzero(progress[columns] > near)
    back = columns[away[-1] + 1 :] if away.size else columns
    # One lucky run must not end an incident, unless luck could hardly have hit the old level.
    exact = back.size and gap > CLEAR_SPREADS * spread and abs(progress[back[-1]]) <= near
    return int(back[0]) if exact or back.size >= QUICK else None


def has_lasted(history: History, finding: Finding) -> bool:
    """Whether the latest run, and most since it began, are nearer the new level."""
    progress = _progress(history, finding)[history.columns[finding.first_bad.run_id] :]
    return bool(progress[-1] > 0.5 and np.nanmedian(progress) > 0.5)


def has_passed(history: History, finding: Finding) -> bool:
    """Whether the latest run is nearer the old level than the new one."""
    return bool(_progress(history, finding)[-1] < 0.5)


def passed_at(history: History, finding: Finding) -> int:
    """For one that `has_passed`, the column from which every run is nearer the old level."""
    progress = _progress(history, finding)
    last = max([history.columns[finding.first_bad.run_id], *np.flatnonzero(progress >= 0.5)])
    later = np.flatnonzero(np.isfinite(progress[last + 1 :]))
    return int(last + 1 + later[0]) if later.size else int(last)
