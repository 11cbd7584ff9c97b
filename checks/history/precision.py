"""Errors that jump while they are still within tolerance, and tests that take far longer."""

import numpy as np

from nightbench.checks.history.statuses import GOOD
from nightbench.config import Detection
from nightbench.records.findings import Change, Finding, Origin
from nightbench.records.history import History, Matrix
from nightbench.records.metrics import LEAST_ERROR, Metric

LEAST_RUNS = 3
WINDOW_RUNS = 20
# Reordering a sum moves the error two- or threefold. A lost digit moves it tenfold.
JUMP = 5
# A test's error matters once it uses this share of the tolerance, or has grown by this factor.
NOTABLE_SHARE, NOTABLE_GROWTH = 0.01, 100


def jumps(history: History, detection: Detection, since: int = 0) -> list[Finding]:
    """From the column `since` on, each value that is several times the worst of those before it."""
    is_test = np.array([each.is_test for each in history.series], bool)
    start = max(since - WINDOW_RUNS, 0) if is_test.all() else 0
    passed, findings = np.isin(history.status[:, start:], GOOD), []
    for metric in (each for each in Metric if not each.spec.change_points):
        ours = passed & (is_test != (metric == Metric.ERROR_RATIO))[:, None]
        values = np.where(ours, history.metrics[metric][:, start:], np.nan)
        if not np.isnan(values).all():
            findings += _of_metric(history, metric, values, start, since)
    return [f for f in findings if f.change.size >= np.log1p(detection.threshold(*f.key))]


def _of_metric(
    history: History, metric: Metric, values: Matrix, start: int, since: int
) -> list[Finding]:
    """`values` begin at the column `start`. What a rerun must confirm needs less evidence here."""
    is_suspect = metric.spec.needs_confirming
    factor, least_runs = (1 + metric.spec.least_change, 1) if is_suspect else (JUMP, LEAST_RUNS)
    earlier, findings = np.isfinite(values).cumsum(axis=1), []
    for n in range(max(least_runs, since - start), values.shape[1]):
        window = slice(max(n - WINDOW_RUNS, 0), n)
        worst = np.maximum(
            np.fmax.reduce(values[:, window], axis=1), 0 if is_suspect else LEAST_ERROR
        )
        jumped = (values[:, n] / factor >= worst) & (earlier[:, n] > least_runs)
        for row in np.flatnonzero(jumped).tolist():
            good, growth = (
                int(np.flatnonzero(np.isfinite(values[row, :n]))[-1]),
                values[row, n] / worst[row],
            )
            shares = history.metrics[Metric.ERROR_RATIO][row, [start + good, start + n]]
            if metric != Metric.RELATIVE_ERROR or is_notable(growth, *shares):
                findings.append(
                    Finding(
                        kind=metric.spec.kind,
                        origin=Origin.STEP,
                        series=history.series[row],
                        metric=metric,
                        first_bad=history.point(start + n),
                        last_good=history.point(start + good),
                        detected=history.point(start + n),
                        change=Change(before=float(worst[row]), after=float(values[row, n])),
                    )
                )
    return findings


def is_notable(growth: float, old_share: float, new_share: float) -> bool:
    """By the old tolerance as well as the new, since the commit may have loosened it."""
    return bool(growth >= NOTABLE_GROWTH or max(old_share * growth, new_share) >= NOTABLE_SHARE)
