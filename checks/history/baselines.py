"""The plain noise and baseline that the report draws. No verdict rests on them."""

import math

import numpy as np

from nightbench.checks.history.changepoint.noise import LEAST_NOISE, deviation, quantile
from nightbench.records.history import Matrix

# A baseline is the median of a series' last trusted values, sought among the runs just before.
BASELINE_RUNS, BASELINE_REACH = 7, 30
LEAST_RUNS_FOR_NOISE = 4
# One run stands out when it lies so many deviations from its baseline.
NOTABLE = 3
# In a series that is too short to show its noise, it takes this ratio.
NOTABLE_RATIO = 1.5


def spread(values: Matrix) -> float | None:
    """One series' noise, as the deviation of its logarithm. A step does not count as noise."""
    logs = np.log(values[values > 0])
    if len(logs) < LEAST_RUNS_FOR_NOISE:
        return None
    return max(deviation(logs), LEAST_NOISE)


def notable_ratio(noise: float | None, threshold: float) -> float:
    return max(1 + threshold, float(np.exp(NOTABLE * noise)) if noise else NOTABLE_RATIO)


def stands_out(ratio: float, notable: float, drift: float) -> bool:
    """Whether `ratio` is notable, and not mostly `drift`, which is the control's ratio or NaN."""
    return max(ratio, 1 / ratio) >= notable and not math.log(drift) / math.log(ratio) > 0.5


def before(values: Matrix, column: int) -> Matrix:
    """Each series' baseline for the run in `column`, or NaN."""
    past = values[:, max(column - BASELINE_REACH, 0) : column]
    if not past.size:
        return np.full(len(values), np.nan)
    from_end = np.isfinite(past)[:, ::-1].cumsum(axis=1)[:, ::-1]
    return quantile(np.where(from_end <= BASELINE_RUNS, past, np.nan), 0.5).astype(float)
