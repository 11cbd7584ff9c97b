"""Telling a gradual drift from a step, once a series is known to have changed.

Values are logarithms of a cost, with no gaps, up to the run that detected the change.
"""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from nightbench.checks.history.changepoint.noise import LEAST_NOISE, Array, deviation

RAMP_RUNS = 40  # a ramp is sought in the last so many runs
LEAST_RAMP_RUNS = 5
# Neighbouring runs that differ by so many standard deviations have a step between them.
JUMP_DEVIATIONS = 4
# A ramp must fit better than the best step by so many variances of the noise.
ADVANTAGE = 8


def ramp_start(values: Array, onset: int, threshold: float) -> int | None:
    """The index after which `values` rise steadily, or None if a step at `onset` fits as well.

    Both models are fitted by least squares, to the runs since the last clear jump.
    """
    first = max(len(values) - RAMP_RUNS, 0)
    if len(values) - first < LEAST_RAMP_RUNS:
        return None
    noise = max(deviation(values[first:]), LEAST_NOISE)
    # A running median of three removes spikes, and keeps both steps and ramps.
    smooth = np.median(sliding_window_view(np.pad(values[first:], 1, "edge"), 3), axis=1)
    jumps = np.flatnonzero(np.abs(np.diff(smooth)) > max(threshold, JUMP_DEVIATIONS * noise))
    if jumps.size:
        first, smooth = first + int(jumps[-1]) + 1, smooth[jumps[-1] + 1 :]
    if first >= onset or len(smooth) < LEAST_RAMP_RUNS:
        return None
    runs = np.arange(len(smooth))
    ramps = np.maximum(runs - runs[:-1, None], 0)
    by_ramp, by_step = _explained(ramps, smooth), _explained(ramps > 0, smooth)
    better = by_ramp.max() - by_step.max() >= ADVANTAGE * noise**2
    start = first + int(by_ramp.argmax())
    return start if better and start < onset else None


def _explained(shapes: np.ndarray, values: Array) -> Array:
    """The sum of squares that each row of `shapes` explains as a rise."""
    centred = shapes - shapes.mean(axis=1, keepdims=True)
    explained: Array = np.maximum(centred @ values, 0) ** 2 / (centred**2).sum(axis=1)
    return explained
