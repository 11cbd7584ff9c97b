"""The wall clock: what a caller waits, with dispatch, allocation and the last synchronisation."""

import time
from collections.abc import Callable
from typing import Any

from nightbench.harness.clocks import BATCH_S, Call, Timing, collect

MAX_CALLS = 4096
MAX_RETAINED_BYTES = 256 * 2**20


def sample(call: Call, wait: Callable[[Any], None], output_bytes: int) -> Timing:
    def batch_s(calls: int) -> float:
        start = time.perf_counter()
        # Kept until the clock has been read, so that freeing them is not timed.
        outputs = [call() for _ in range(calls)]
        wait(outputs)
        return time.perf_counter() - start

    def long_enough(calls: int) -> bool:
        # Twice: the first batch of a new size also pays for growing the allocator's pool.
        return batch_s(calls) >= BATCH_S and batch_s(calls) >= BATCH_S

    most = min(MAX_CALLS, MAX_RETAINED_BYTES // max(output_bytes, 1))
    calls = 1
    while not long_enough(calls) and 2 * calls <= most:
        calls *= 2
    return Timing("wall_batch", collect(lambda: batch_s(calls) / calls * 1e6), calls)
