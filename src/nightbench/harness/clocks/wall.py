"""The wall clock: what a caller waits, with dispatch, allocation and the last synchronisation.

Most of its noise belongs to the process or the host, and slows everything alike. So each batch
is paired with a batch of a fixed reference operation, the control. The ratio of the two is far
steadier than either.
"""

import time
from collections.abc import Sequence
from statistics import median
from typing import Any

from nightbench.harness.checking.verify import leaves
from nightbench.harness.clocks import Samples, Timing, Wait, Workload
from nightbench.harness.clocks.fixed import Schedule
from nightbench.harness.clocks.layouts import across_layouts
from nightbench.harness.clocks.sampling import SLOW_CASE_S, collect
from nightbench.harness.values.arrays import copied

# The time per call depends a little on the size of the batch, so the size must not follow noise.
# It is the backend's usual size, and moves in steps of four only where that would take longer than
# LONGEST_S, or less than QUICK_CALL_S for each usual call.
CALLS = 64
QUICK_CALL_S, LONGEST_S = 2.35e-6, 0.004
MAX_CALLS = 4096
MAX_RETAINED_BYTES = 256 * 2**20
TARGET_ERROR = 0.001


class Batch:
    def __init__(self, workload: Workload, wait: Wait, calls: int) -> None:
        self.workload, self._wait, self.calls = workload, wait, calls
        # Times taken while sizing the batch, if one call turned out to be a whole batch.
        self.single_calls_us: list[float] = []

    @classmethod
    def sized(cls, workload: Workload, wait: Wait, output_bytes: int, usual: int) -> "Batch":
        batch = cls(workload, wait, 1)
        if not workload.repeatable:
            return batch
        most = min(MAX_CALLS, MAX_RETAINED_BYTES // max(output_bytes, 1))
        while 4 * batch.calls <= most:
            # Twice: the first batch of a new size also pays for growing the allocator's pool.
            times = [batch.seconds(), batch.seconds()]
            if min(times) > (LONGEST_S / 4 if batch.calls < usual else usual * QUICK_CALL_S):
                if batch.calls == 1:
                    batch.single_calls_us = [each * 1e6 for each in times]
                break
            batch.calls *= 4
        return batch

    def run(self) -> tuple[float, list[Any]]:
        """The seconds taken, and the outputs, whose freeing is not timed."""
        call = self.workload.ready()
        kept = self.calls if self.workload.keeps_outputs else 1
        dropped = range(self.calls - kept)
        start = time.perf_counter()
        for _ in dropped:
            call()
        outputs = [call() for _ in range(kept)]
        self._wait(outputs)
        return time.perf_counter() - start, outputs

    def seconds(self) -> float:
        return self.run()[0]

    def per_call_us(self) -> float:
        return self.seconds() / self.calls * 1e6


def sample_fixed(batch: Batch, control: Batch, schedule: Schedule) -> Timing:
    """As `sample`, with no call beyond the schedule's. It keeps the last output."""
    controls, latest = [], list[Any]()

    def take_us() -> float:
        latest.clear()
        controls.append(control.per_call_us())
        seconds, latest[:] = batch.run()
        return seconds / batch.calls * 1e6

    samples = schedule.collect(take_us)
    return Timing(
        "wall_batch", samples, batch.calls, _control_us(samples, controls), outputs=latest
    )


def _control_us(samples: Samples, controls: Sequence[float]) -> float:
    """Chosen so that median / control_us equals the median of the paired ratios."""
    pairs = zip(samples.values_us, controls[samples.warm_ups :], strict=True)
    return median(samples.values_us) / median(ours / its for ours, its in pairs)


def sample(
    batch: Batch,
    control: Batch,
    budget_s: float,
    copy_outputs: bool,
    uneven_budget_s: float,
    slow_s: float = SLOW_CASE_S,
) -> Timing:
    """Time `batch` and `control` alternately.

    The result has all outputs of the last batch and, with `copy_outputs`, one of each earlier one.
    """
    controls = []
    earlier: list[Any] = []
    latest: list[Any] = []

    def take_us() -> float:
        nonlocal latest
        if latest and copy_outputs:
            # A copy, since even a scalar can hold on to a large array or an autograd graph.
            earlier.append([copied(leaf) for leaf in leaves(latest[-1])])
        latest = []
        controls.append(control.per_call_us())
        seconds, latest = batch.run()
        return seconds / batch.calls * 1e6

    take = across_layouts(take_us, batch.workload.move, batch.run)
    samples = collect(
        take, TARGET_ERROR, budget_s, uneven_budget_s, batch.single_calls_us, slow_s=slow_s
    )
    control_us = _control_us(samples, controls)
    return Timing("wall_batch", samples, batch.calls, control_us, outputs=earlier + latest)
