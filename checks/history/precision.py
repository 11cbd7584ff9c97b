"""Errors that jump while they are still within tolerance."""

import numpy as np

from nightbench.checks.history.statuses import GOOD
from nightbench.records.findings import Change, Finding, Origin
from nightbench.records.history import History
from nightbench.records.kinds import Kind
from nightbench.records.metrics import LEAST_ERROR, Metric

LEAST_RUNS = 3
WINDOW_RUNS = 20
# Reordering a sum moves the error two- or threefold. A lost digit moves it tenfold.
JUMP = 5


def error_jumps(history: History) -> list[Finding]:
    if np.isnan(history.metrics[Metric.ERROR_RATIO]).all():
        return []
    passed = np.isin(history.status, GOOD)
    ratios = np.where(passed, history.metrics[Metric.ERROR_RATIO], np.nan)
    earlier = np.isfinite(ratios).cumsum(axis=1)
    findings = []
    for column in range(LEAST_RUNS, ratios.shape[1]):
        worst = np.fmax.reduce(ratios[:, max(column - WINDOW_RUNS, 0) : column], axis=1)
        worst = np.maximum(worst, LEAST_ERROR)
        jumped = (ratios[:, column] / JUMP >= worst) & (earlier[:, column] > LEAST_RUNS)
        findings += [
            Finding(
                kind=Kind.PRECISION,
                origin=Origin.STEP,
                series=history.series[row],
                metric=Metric.ERROR_RATIO,
                first_bad=history.point(column),
                last_good=history.point(np.flatnonzero(np.isfinite(ratios[row, :column]))[-1]),
                detected=history.point(column),
                change=Change(before=float(worst[row]), after=float(ratios[row, column])),
            )
            for row in np.flatnonzero(jumped).tolist()
        ]
    return findings
