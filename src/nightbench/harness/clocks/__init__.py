"""What the timing mechanisms share. Each has a file of its own here."""

import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

Call = Callable[[], Any]

WARM_UPS = 3
SAMPLES = 15
# A slow case stops at its budget, but never with too few samples for a median and an IQR.
MIN_SAMPLES = 5
BUDGET_S = 3.0
# Long enough to drown the cost of reading a clock and of one synchronisation.
BATCH_S = 0.002

TIMING_POLICY = (
    f"{WARM_UPS} warm-ups, {MIN_SAMPLES} to {SAMPLES} samples, {BATCH_S * 1e3:g} ms wall batches,"
    " hot cache, TF32 off, JAX x64, 1 CPU thread"
)


@dataclass(frozen=True)
class Timing:
    method: str
    # Per call.
    samples_us: tuple[float, ...]
    # How many calls each sample is the mean of.
    calls: int
    notes: Mapping[str, str] = field(default_factory=dict)


def collect(sample_us: Callable[[], float]) -> tuple[float, ...]:
    deadline = time.perf_counter() + BUDGET_S
    samples: list[float] = []
    while len(samples) < (SAMPLES if time.perf_counter() < deadline else MIN_SAMPLES):
        samples.append(sample_us())
    return tuple(samples)


def seconds(finished_call: Call) -> float:
    """A rough time, for sizing batches: the faster of two."""
    times = []
    for _ in range(2):
        start = time.perf_counter()
        finished_call()
        times.append(time.perf_counter() - start)
    return min(times)


def calls_within(budget_s: float, call_s: float, most: int) -> int:
    """`most`, halved until it fits, so that a case gets the same count on nearly every night."""
    calls = most
    while calls > 1 and calls * call_s > budget_s:
        calls //= 2
    return calls
