"""From the change points in a history's metrics to findings."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from nightbench.checks.history import control
from nightbench.checks.history.changepoint.detector import MIN_HISTORY, QUICK, ChangePoint, scan
from nightbench.checks.history.changepoint.drift import ramp_start
from nightbench.checks.history.changepoint.segments import LEVEL_RUNS
from nightbench.checks.history.levels import MODERATE, first_column
from nightbench.config import Detection
from nightbench.records.findings import Change, Finding, Origin, State
from nightbench.records.history import History, Matrix
from nightbench.records.kinds import Kind
from nightbench.records.metrics import Metric
from nightbench.records.quantities import SPEED
from nightbench.records.scale import Scale

NEARBY_RUNS = 2


def changes(
    history: History,
    detection: Detection,
    known: Sequence[Finding] = (),
    suspects_from: int | None = None,
) -> list[Finding]:
    """Every change but those already `known`. With `suspects_from`, a column, suspects too."""

    def found(metric: Metric, values: Matrix, relative: bool = False) -> list[Finding]:
        if np.isnan(values).all():
            return []
        costs = _Costs(history, detection, metric, values, relative)
        edges = [edge for each in known if each.metric == metric for edge in _edges(history, each)]
        return [
            costs.finding(point)
            for point in scan(costs.matrix, costs.thresholds, edges, suspects_from)
            # Only the main value's gains are reported.
            if (point.after > point.before and (point.settled or suspects_from is not None))
            or (point.settled and metric == Metric.VALUE)
        ]

    findings = found(Metric.VALUE, history.value)
    if not np.isnan(history.control).all():
        relative = found(Metric.VALUE, history.value / history.control, relative=True)
        findings = control.merged(history, findings, relative)
    means = history.metrics[Metric.MEAN]
    least = (1 + Metric.MEAN.spec.least_change) * history.value
    if (uneven := np.any(means >= least, axis=1, keepdims=True)).any():
        slow_calls = found(Metric.MEAN, np.where(uneven, means, np.nan))
        findings += [each for each in slow_calls if _outgrew_the_median(history, each)]
    for metric, values in history.metrics.items():
        if metric.spec.change_points and metric not in (Metric.VALUE, Metric.MEAN):
            findings += found(metric, values)
    by_series = defaultdict(list)
    for each in known:
        by_series[each.key].append(each)
    return [
        as_drift(history, f, detection, by_series[f.key]) if f.detected else f for f in findings
    ]


class _Costs:
    """One metric of every series, on the scale that the detector takes."""

    def __init__(
        self, history: History, detection: Detection, metric: Metric, values: Matrix, relative: bool
    ) -> None:
        """`relative` values are ratios to the control, to which no absolute tolerance applies."""
        self.history, self.metric = history, metric
        self.bigger = history.bigger_is_better & (metric == Metric.VALUE)
        self.exact = [
            metric == Metric.VALUE
            and not SPEED.fullmatch(series.unit)
            and _repeats_exactly(values[row])
            for row, series in enumerate(history.series)
        ]
        self.thresholds = np.log1p(
            [
                detection.threshold(s, metric, e)
                for s, e in zip(history.series, self.exact, strict=True)
            ]
        )
        self.thresholds[~history.has_direction & (metric == Metric.VALUE)] = np.inf
        self.matrix = np.log(np.where(values > 0, values, np.nan))
        self.matrix[self.bigger] *= -1
        # Those of the few series for which the plain logarithm will not do.
        self.scales: dict[int, Scale] = {}
        tolerances = [detection.tolerance(series, metric) for series in history.series]
        unusual = (values <= 0).any(axis=1) | np.array(tolerances, bool)
        for row in np.flatnonzero(unusual & np.isfinite(values).any(axis=1)).tolist():
            given = values[row][np.isfinite(values[row])].tolist()
            self.scales[row] = Scale.of(given, bool(self.bigger[row]), tolerances[row])
            self.matrix[row] = np.nan if relative else self.scales[row].cost(values[row])

    def finding(self, point: ChangePoint) -> Finding:
        history, row, levels = self.history, point.row, np.array([point.before, point.after])
        if scale := self.scales.get(row):
            (before, after), interval = map(scale.value, levels.tolist()), None
        else:
            before, after = np.exp(-levels if self.bigger[row] else levels).tolist()
            low, high = (after / before * np.exp(np.array([-2, 2]) * point.error)).tolist()
            interval = low, high
        start, end = max(point.first_bad - NEARBY_RUNS, 0), point.first_bad + NEARBY_RUNS + 1
        return Finding(
            kind=self.metric.spec.kind if point.after > point.before else Kind.FASTER,
            origin=Origin.DRIFT if point.drift else Origin.STEP,
            series=history.series[row],
            metric=self.metric,
            first_bad=history.point(point.first_bad),
            last_good=history.point(point.last_good),
            detected=history.point(point.detected) if point.settled else None,
            change=Change(
                before=before,
                after=after,
                interval=interval,
                bigger_is_better=bool(self.bigger[row]),
                tolerance=scale.tolerance if scale else None,
                spread=point.spread,
                exact=self.exact[row],
                nearby=tuple(run.run_id for run in history.runs[start:end]),
            ),
        )


def _repeats_exactly(values: Matrix) -> bool:
    """Whether most runs give a value that another has given, apart from one change."""
    given = values[np.isfinite(values)]
    return 2 * (len(np.unique(given)) - 1) <= len(given)


def _edges(history: History, finding: Finding) -> list[tuple[int, int]]:
    """Where a known finding begins and ends, as rows and columns."""
    if finding.series not in history.rows or finding.change.before is None:
        return []
    # A drift has no one start, so its new level counts from when it was seen.
    is_drift = finding.origin == Origin.DRIFT
    start = history.column(finding.detected) if is_drift else first_column(history, finding)
    end = history.column(finding.returned) if finding.state == State.FIXED else -1
    columns = (start, end) if start >= 0 else ()
    return [(history.rows[finding.series], column) for column in columns if column >= 0]


def _outgrew_the_median(history: History, finding: Finding) -> bool:
    """A slowdown of every call moves the mean too, and is reported for the median."""
    row, first = history.rows[finding.series], history.column(finding.first_bad)
    last = history.column(finding.detected or finding.first_bad)
    excess = history.metrics[Metric.MEAN][row] / history.value[row]
    before, after = excess[:first], excess[first : last + 1]
    usual = np.median(before[np.isfinite(before)][-LEVEL_RUNS:])
    growth = np.log(np.nanmedian(after) / usual)
    return bool(growth >= max(np.log1p(Metric.MEAN.spec.least_change), finding.change.size / 2))


def as_drift(
    history: History, finding: Finding, detection: Detection, known: Sequence[Finding]
) -> Finding:
    """A slowdown that came gradually is a drift, measured from where the rise began.

    `known` are the other findings of its series.
    """
    if finding.kind == Kind.FASTER or finding.origin != Origin.STEP:
        return finding
    values = history.values_of(finding)[: history.column(finding.detected) + 1 or None]
    # Large steps that are accounted for are no part of a ramp.
    steps = (
        f for f in known if f.is_reported and f.origin != Origin.DRIFT and f.change.size >= MODERATE
    )
    edges = (column for each in steps for _, column in _edges(history, each))
    since = max((edge for edge in edges if edge < history.column(finding.first_bad)), default=0)
    columns = since + np.flatnonzero(np.isfinite(values[since:]))
    onset = int(np.searchsorted(columns, history.column(finding.first_bad)))
    threshold = np.log1p(detection.threshold(*finding.key))
    start = ramp_start(finding.change.scale.cost(values[columns]), onset, threshold)
    if start is None:
        return finding
    before = float(np.median(values[columns[max(start - 1, 0) : start + 2]]))
    after = float(np.median(values[columns[-QUICK:]]))
    return replace(
        finding,
        origin=Origin.DRIFT,
        last_good=history.point(columns[start]),
        change=replace(finding.change, before=before, after=after, interval=None),
    )


def too_little_history(history: History) -> int:
    """How many of the last run's series have too few runs before it to be judged alone."""
    timed = np.isfinite(history.value)
    return int((timed[:, -1] & (timed.sum(axis=1) <= MIN_HISTORY)).sum())
