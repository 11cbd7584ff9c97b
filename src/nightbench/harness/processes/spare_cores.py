"""Keeps the work that is done beside a timed process off some of the cores."""

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path

# A timed process has a thread that launches, autograd's, and those of the driver and the tracer.
RESERVED = 4


@contextmanager
def on_spare_cores(cores: int) -> Iterator[None]:
    """`cores` are how many may be busy in all. The programs that it starts stay on these."""
    if cores <= RESERVED or not hasattr(os, "sched_setaffinity"):
        yield
        return
    every = os.sched_getaffinity(0)
    spare = set(sorted(every, key=_physical_core)[: cores - RESERVED])
    with suppress(OSError):
        os.sched_setaffinity(0, spare)
    try:
        yield
    finally:
        # A thread that began meanwhile may be one of a pool that the timed code uses.
        for thread in (int(each.name) for each in Path("/proc/self/task").glob("*")):
            with suppress(OSError):
                if os.sched_getaffinity(thread) == spare:
                    os.sched_setaffinity(thread, every)


@cache
def _physical_core(cpu: int) -> tuple[int, int]:
    """So that the hardware threads of one core are reserved together."""
    with suppress(OSError, ValueError):
        siblings = Path(f"/sys/devices/system/cpu/cpu{cpu}/topology/thread_siblings_list")
        return int(siblings.read_text().replace("-", ",").split(",")[0]), cpu
    return cpu, cpu
