"""Adaptive sampling: detects the end of warm-up, and decides when there are enough samples."""

import itertools
import math
import time
from collections.abc import Callable, Sequence
from statistics import fmean, median

from nightbench.harness.clocks import UNEVEN_BUDGET_S, Samples, scheduler

# The fewest samples whose two halves can be compared.
MIN_SAMPLES = 10
MAX_SAMPLES = 200
# A slow case stops at this limit, but never with too few samples for a median and an IQR.
# A GPU's slow calls differ far less within a process than between two.
SLOW_CASE_S, SLOW_GPU_CASE_S = 3.0, 0.3
MIN_SLOW_SAMPLES = 5
# A case that is still warming up may take this many times its budget.
MAX_WARM_UP_BUDGETS = 10
# The standard error of a median is this factor times the MAD, divided by sqrt(n).
MAD_TO_ERROR = 1.4826 * math.sqrt(math.pi / 2)

# Multiples of the lower quartile. One sample above the first starts a search for recurring slow
# calls, in which samples above the second count as slow.
SPIKE_RATIO, SLOW_RATIO = 1.3, 1.15
# A cost on one call in ten comes twice in this many samples, and a one-off spike does not.
PROBE_SAMPLES = 24
# Where slow samples recur, sampling goes on until the trimmed mean has this standard error.
MEAN_TARGET_ERROR = 0.02
MAX_UNEVEN_SAMPLES = 400
# The trimmed mean drops one sample in this many, so it is steadiest at a multiple of it.
ROUND = 20
RISE_RATIO = 1.25
# Work that grows never settles, so it gets more samples than this, unless its calls are slow.
# A machine that is getting busier can make fewer rise.
MIN_RISING_SAMPLES = 32


def collect(
    take_us: Callable[[], float],
    target_error: float,
    budget_s: float,
    uneven_budget_s: float = UNEVEN_BUDGET_S,
    earlier_us: Sequence[float] = (),
    now: Callable[[], float] = time.perf_counter,
    waited_s: Callable[[], float] = scheduler.waited_s,
    slow_s: float = SLOW_CASE_S,
) -> Samples:
    """Sample until the median is precise and, if slow samples recur, the trimmed mean too.

    `take_us` returns one sample, and `target_error` is the median's relative standard error.
    `earlier_us` are times of the same work, already warm. They can show that some calls are slow.
    """
    start = now()
    taken: list[float] = []

    def kept(stopped: str, uneven: bool = False) -> Samples:
        enough = len(taken) > MIN_RISING_SAMPLES or now() - start > SLOW_CASE_S
        rising = enough and _rises(taken[1:])
        return Samples(tuple(taken[warm_ups:]), warm_ups, stopped, uneven, rising)

    def take() -> float:
        taken.append(take_us())
        return now() - start

    warm_ups, stopped = _settle(take, taken, target_error, budget_s, slow_s)
    # The very first sample is often slow, unless the work has been done before.
    hints = [*earlier_us, taken[0]] if earlier_us else []
    spiked = max(hints + taken[1:]) > SPIKE_RATIO * _lower_quartile(taken[1:])
    if not spiked and _mean_is_precise(taken[warm_ups:]):
        return kept(stopped)
    settled, waited_then, then = len(taken), waited_s(), now()

    def machine_is_busy() -> bool:
        """Whether waiting for a CPU explains most of what the slow samples cost."""
        if len(since := taken[settled:]) < MIN_SAMPLES:
            return False
        excess = 1 - _lower_quartile(taken[1:]) / fmean(since)
        return waited_s() - waited_then > max(excess, MEAN_TARGET_ERROR) / 2 * (now() - then)

    while len(taken) - warm_ups < PROBE_SAMPLES and now() - start < uneven_budget_s:
        take()
    if not _slow_samples_recur(taken[1:]) or _mean_is_precise(taken[warm_ups:]):
        return kept(stopped)
    if machine_is_busy():
        return kept("unsteady")

    stopped = "budget"
    while (count := len(taken) - warm_ups) < MAX_UNEVEN_SAMPLES and now() - start < uneven_budget_s:
        if count % ROUND == 0 and _mean_is_precise(taken[warm_ups:]):
            stopped = "precise"
            break
        if count % ROUND == 0 and machine_is_busy():
            return kept("unsteady")
        take()
    # A run of slow calls looks like warm-up to the median, but not beside the mean of the rest.
    if warm_ups > 1 and not _means_differ(taken[1:warm_ups], taken[warm_ups:]):
        warm_ups = 1
    return kept(stopped, uneven=True)


def _settle(
    take: Callable[[], float],
    taken: Sequence[float],
    target_error: float,
    budget_s: float,
    slow_s: float,
) -> tuple[int, str]:
    """Sample until the median's relative standard error is `target_error`, or the budget is spent.

    While the earlier half of the samples differs from the later half, it counts as warm-up. So a
    clock that is still ramping up, or a cache that is still filling, is waited out. Returns how
    many samples were warm-up, and why it stopped.
    """
    take()
    warm_ups = 1
    while True:
        spent = take()
        kept = taken[warm_ups:]
        if len(kept) < MIN_SAMPLES:
            if spent > slow_s and len(kept) >= MIN_SLOW_SAMPLES:
                return warm_ups, "budget"
            continue
        half = len(kept) // 2
        if _differ(kept[:half], kept[half:], target_error):
            warm_ups += half
            if spent > max(MAX_WARM_UP_BUDGETS * budget_s, spent / len(taken) * 4 * MIN_SAMPLES):
                return warm_ups, "unsteady"
        elif _error(kept) <= target_error * median(kept):
            return warm_ups, "precise"
        elif spent > budget_s or len(kept) >= MAX_SAMPLES:
            return warm_ups, "budget"


def _rises(values: Sequence[float]) -> bool:
    """Whether each quarter of the samples lies above the one before, by much in all."""
    size = len(values) // 4
    if size < 2:
        return False
    quarters = [values[n * size : (n + 1) * size] for n in range(4)]
    steps = (min(later) > median(earlier) for earlier, later in itertools.pairwise(quarters))
    return all(steps) and median(quarters[-1]) > RISE_RATIO * median(quarters[0])


def _error(values: Sequence[float]) -> float:
    middle = median(values)
    return MAD_TO_ERROR * median(abs(value - middle) for value in values) / math.sqrt(len(values))


def _differ(early: Sequence[float], late: Sequence[float], target_error: float) -> bool:
    gap = abs(median(early) - median(late))
    return gap > max(4 * target_error * median(late), 3 * math.hypot(_error(early), _error(late)))


def _lower_quartile(values: Sequence[float]) -> float:
    return sorted(values)[len(values) // 4]


def _slow_samples_recur(values: Sequence[float]) -> bool:
    """Whether there are two separate streaks of slow samples. A spike or a trend makes one."""
    limit = SLOW_RATIO * _lower_quartile(values)
    return sum(slow for slow, _ in itertools.groupby(value > limit for value in values)) >= 2


def _mean_is_precise(values: Sequence[float]) -> bool:
    """The standard error of a trimmed mean is that of the winsorised samples (Tukey)."""
    ordered = sorted(values)
    largest = ordered[-1 - max(1, len(values) // ROUND)]
    winsorised = [min(value, largest) for value in ordered]
    return _deviation(winsorised) / math.sqrt(len(values)) <= MEAN_TARGET_ERROR * fmean(winsorised)


def _means_differ(early: Sequence[float], late: Sequence[float]) -> bool:
    error = _deviation(late) * math.sqrt(1 / len(early) + 1 / len(late))
    return abs(fmean(early) - fmean(late)) > 4 * error


def _deviation(values: Sequence[float]) -> float:
    mean = fmean(values)
    return math.sqrt(fmean([(value - mean) ** 2 for value in values]))
