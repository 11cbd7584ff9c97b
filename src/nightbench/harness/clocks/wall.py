"""The wall clock: what a caller waits, with dispatch, allocation and the last synchronisation.

Most of its noise belongs to the process or the host, and slows everything alike. So each batch
goes with one of a fixed control, and the ratio of the two is far steadier than either.
"""

import time
from collections.abc import Callable
from statistics import median
from typing import Any

from nightbench.harness.clocks import Call, Timing
from nightbench.harness.clocks.sampling import collect
from nightbench.records.job import Device

# The time per call depends a little on the size of the batch, so the size must not follow noise.
# It is the backend's usual size, and moves in steps of four only where that would take longer than
# LONGEST_S, or less than QUICK_CALL_S for each usual call.
CALLS = 64
QUICK_CALL_S, LONGEST_S = 2.35e-6, 0.004
MAX_CALLS = 4096
MAX_RETAINED_BYTES = 256 * 2**20
GOAL = 0.001
# On a GPU, sampling for longer gains little: most of the noise that is left is the process's.
BUDGET_S: dict[Device, float] = {"cpu": 0.075, "cuda": 0.04}

Wait = Callable[[Any], None]


class Batch:
    def __init__(self, call: Call, wait: Wait, calls: int) -> None:
        self.call, self._wait, self.calls = call, wait, calls

    @classmethod
    def sized(cls, call: Call, wait: Wait, output_bytes: int, usual: int) -> "Batch":
        most = min(MAX_CALLS, MAX_RETAINED_BYTES // max(output_bytes, 1))
        batch = cls(call, wait, 1)
        while 4 * batch.calls <= most:
            # Twice: the first batch of a new size also pays for growing the allocator's pool.
            taken = min(batch.seconds(), batch.seconds())
            if taken > (LONGEST_S / 4 if batch.calls < usual else usual * QUICK_CALL_S):
                break
            batch.calls *= 4
        return batch

    def seconds(self) -> float:
        call = self.call
        start = time.perf_counter()
        # Kept until the clock has been read, so that freeing them is not timed.
        outputs = [call() for _ in range(self.calls)]
        self._wait(outputs)
        return time.perf_counter() - start

    def per_call_us(self) -> float:
        return self.seconds() / self.calls * 1e6


def sample(batch: Batch, control: Batch, device: Device) -> Timing:
    controls = []

    def take_us() -> float:
        controls.append(control.per_call_us())
        return batch.per_call_us()

    samples = collect(take_us, GOAL, BUDGET_S[device])
    pairs = zip(samples.values_us, controls[samples.warm_ups :], strict=True)
    # Such that the median over the control is the median of the neighbours' ratios.
    control_us = median(samples.values_us) / median(ours / its for ours, its in pairs)
    return Timing("wall_batch", samples, batch.calls, control_us)
