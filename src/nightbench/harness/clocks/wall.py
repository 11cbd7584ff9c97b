"""The wall clock: what a caller waits, with dispatch, allocation and the last synchronisation.

Most of its noise belongs to the process or the host, and slows everything alike. So each batch is
followed by one of a fixed control, and the ratio of the two is far steadier than either.
"""

import math
import time
from collections.abc import Callable
from statistics import median
from typing import Any

from nightbench.harness.clocks import Call, Timing
from nightbench.harness.clocks.sampling import collect

# Long enough to drown the cost of reading a clock and of one synchronisation, and short enough
# that a batch and its control see the same machine.
BATCH_S = 0.0005
MAX_CALLS = 4096
MAX_RETAINED_BYTES = 256 * 2**20
GOAL = 0.002
BUDGET_S = 0.045

Wait = Callable[[Any], None]


class Batch:
    def __init__(self, call: Call, wait: Wait, output_bytes: int = 0) -> None:
        self._call, self._wait = call, wait
        most = min(MAX_CALLS, MAX_RETAINED_BYTES // max(output_bytes, 1))
        self.calls = 1
        # Twice: the first batch of a new size also pays for growing the allocator's pool.
        while (taken := min(self._seconds(), self._seconds())) < BATCH_S and 2 * self.calls <= most:
            self.calls *= 2
        # Not a power of two, whose jump from one night to the next would show as a step.
        self.calls = min(self.calls, math.ceil(self.calls * BATCH_S / taken))

    def _seconds(self) -> float:
        call = self._call
        start = time.perf_counter()
        # Kept until the clock has been read, so that freeing them is not timed.
        outputs = [call() for _ in range(self.calls)]
        self._wait(outputs)
        return time.perf_counter() - start

    def per_call_us(self) -> float:
        return self._seconds() / self.calls * 1e6


def sample(batch: Batch, control: Batch) -> Timing:
    controls = []

    def take_us() -> float:
        controls.append(control.per_call_us())
        return batch.per_call_us()

    samples = collect(take_us, GOAL, BUDGET_S)
    pairs = zip(samples.values_us, controls[samples.warm_ups :], strict=True)
    # Such that the median over the control is the median of the neighbours' ratios.
    control_us = median(samples.values_us) / median(ours / its for ours, its in pairs)
    return Timing("wall_batch", samples, batch.calls, control_us)
