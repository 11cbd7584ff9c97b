"""Spreads a case's samples over memory layouts, since a kernel's time depends on its addresses.

Otherwise a process measures one layout very precisely, and the next process another.
"""

import time
from collections.abc import Callable

from nightbench.harness.clocks import Call

# Changing layouts may take this long, or this share of the sampling if that is more. A slow call
# then gets few layouts. It has large or many buffers, which vary least.
MOVING_S, MOVING_SHARE = 0.1, 0.25


def across_layouts(
    take_us: Callable[[], float],
    move: Call | None,
    warm_up: Call,
    now: Callable[[], float] = time.perf_counter,
) -> Callable[[], float]:
    """`take_us`, each time in a new layout. `warm_up` refills the caches and the allocator."""
    if move is None:
        return take_us
    start = now()
    spent_s, sample_s = 0.0, None

    def take_moved_us() -> float:
        nonlocal spent_s, sample_s
        before = now()
        allowed_s = max(MOVING_S, MOVING_SHARE * (before - start))
        if sample_s is not None and spent_s + sample_s <= allowed_s:
            move()
            warm_up()
        moved = now()
        value = take_us()
        spent_s, sample_s = spent_s + moved - before, now() - moved
        return value

    return take_moved_us
