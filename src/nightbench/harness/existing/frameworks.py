"""The frameworks that a program has imported. Their settings are left as the program has them."""

import random
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import cache

import numpy as np

from nightbench.harness.clocks import Call, Workload, wall
from nightbench.harness.frameworks import open_backend
from nightbench.harness.frameworks.base import Backend
from nightbench.records.job import DeviceName

SEED = 0


def backend(device: DeviceName) -> Backend:
    return _backend(device, "torch" in sys.modules, "jax" in sys.modules)


@cache
def _backend(device: DeviceName, torch: bool, jax: bool) -> Backend:
    opened = open_backend("pytorch" if torch else "jax" if jax else "numpy", device, True)
    opened.wall_control = wall.Batch(Workload(_warm_control), lambda _: None, wall.CALLS)
    return opened


class _Item:
    def __init__(self, value: int) -> None:
        self.value = value

    def get(self) -> int:
        return self.value


def _control() -> object:
    """Calls, attributes and allocations, as in any Python code. No commit can change its cost."""
    return {str(n): _Item(n).get() for n in range(4)}


def _warm_control() -> Call:
    """So that its time does not depend on what the case has left in the CPU's caches."""
    for _ in range(wall.CALLS // 2):
        _control()
    return _control


def seed() -> None:
    """So that random inputs are the same at every commit."""
    random.seed(SEED)
    np.random.seed(SEED)
    if torch := sys.modules.get("torch"):
        torch.manual_seed(SEED)


@contextmanager
def same_random_state() -> Iterator[None]:
    """So that later inputs do not depend on how often a callable was called, if at all."""
    with ExitStack() as stack:
        stack.callback(random.setstate, random.getstate())
        stack.callback(np.random.set_state, np.random.get_state())
        if torch := sys.modules.get("torch"):
            devices = [torch.cuda.current_device()] if torch.cuda.is_initialized() else []
            stack.enter_context(torch.random.fork_rng(devices))
        yield
