"""Slowdowns that are large for their own series, and last to the latest run."""

import numpy as np

from nightbench.records.findings import Finding, Kind
from nightbench.records.history import History

MIN_BASELINE = 5
WINDOW = 20
MIN_CHANGE = 0.15
SIGMAS = 6
MAD_TO_SIGMA = 1.4826


def slowdowns(history: History) -> list[Finding]:
    findings = []
    for row, series in enumerate(history.series):
        columns = np.flatnonzero(history.value[row] > 0)
        values = history.value[row, columns]
        cost = np.log(values) * (-1 if history.bigger_is_better[row] else 1)
        for start in range(MIN_BASELINE, len(cost)):
            window = slice(max(start - WINDOW, 0), start)
            level = np.median(cost[window])
            noise = MAD_TO_SIGMA * np.median(np.abs(cost[window] - level))
            if cost[start:].min() - level > max(np.log1p(MIN_CHANGE), SIGMAS * noise):
                findings.append(
                    Finding(
                        kind=Kind.SLOWER,
                        series=series,
                        first_bad=history.point(columns[start]),
                        last_good=history.point(columns[start - 1]),
                        before=float(np.median(values[window])),
                        after=float(np.median(values[start:])),
                    )
                )
                break
    return findings
