"""Waiting for JAX, which returns from a call before it has done the work, even on a CPU."""

import sys
from collections.abc import Callable
from functools import cache
from typing import Any


def wait(outputs: Any, on_gpu: bool) -> None:
    """If this process uses JAX. On a GPU, the caller then waits for the whole device."""
    bridge = sys.modules.get("jax._src.xla_bridge")
    if bridge and bridge.backends_are_initialized():
        sys.modules["jax"].block_until_ready(outputs)
        if not on_gpu:
            _marker()().block_until_ready()


@cache
def _marker() -> Callable[[], Any]:
    """A CPU runs computations in order, so this one ends after those that were not returned."""
    jax = sys.modules["jax"]
    compiled, value = jax.jit(lambda x: -x), jax.device_put(0.0, jax.devices("cpu")[0])
    return lambda: compiled(value)
