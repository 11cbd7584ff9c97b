"""When to start counting samples, and when to stop taking them."""

import math
import time
from collections.abc import Callable, Sequence
from statistics import median

from nightbench.harness.clocks import Samples

# The fewest from which two halves can be told apart.
MIN_SAMPLES = 10
MAX_SAMPLES = 200
# A slow case stops at this limit, but never with too few samples for a median and an IQR.
SLOW_S = 3.0
FEWEST = 5
# A case that is still settling may take this many budgets.
PATIENCE = 10
# From a median absolute deviation to the standard error of a median, times the root of the count.
MAD_TO_ERROR = 1.4826 * math.sqrt(math.pi / 2)


def collect(
    take_us: Callable[[], float],
    goal: float,
    budget_s: float,
    now: Callable[[], float] = time.perf_counter,
) -> Samples:
    """Sample until the median's relative standard error is `goal`, or the budget is spent.

    While the earlier half of the samples differs from the later half, it counts as warm-up. So a
    clock that is still ramping up, or a cache that is still filling, is waited out.
    """
    start = now()
    take_us()
    kept: list[float] = []
    warm_ups = 1
    while True:
        kept.append(take_us())
        spent = now() - start
        if len(kept) < MIN_SAMPLES:
            if spent > SLOW_S and len(kept) >= FEWEST:
                return Samples(tuple(kept), warm_ups, "budget")
            continue
        half = len(kept) // 2
        if _differ(kept[:half], kept[half:], goal):
            if spent > max(PATIENCE * budget_s, spent / (warm_ups + len(kept)) * 4 * MIN_SAMPLES):
                return Samples(tuple(kept[half:]), warm_ups + half, "unsteady")
            kept, warm_ups = kept[half:], warm_ups + half
        elif _error(kept) <= goal * median(kept):
            return Samples(tuple(kept), warm_ups, "precise")
        elif spent > budget_s or len(kept) >= MAX_SAMPLES:
            return Samples(tuple(kept), warm_ups, "budget")


def _error(values: Sequence[float]) -> float:
    middle = median(values)
    return MAD_TO_ERROR * median(abs(value - middle) for value in values) / math.sqrt(len(values))


def _differ(early: Sequence[float], late: Sequence[float], goal: float) -> bool:
    gap = abs(median(early) - median(late))
    return gap > max(4 * goal * median(late), 3 * math.hypot(_error(early), _error(late)))
