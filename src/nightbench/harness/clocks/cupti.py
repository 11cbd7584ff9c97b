"""The device clock for JAX: the summed durations of a call's kernels, as CUPTI reports them."""

from statistics import fmean
from typing import Any, NoReturn

import jax

from nightbench.harness.clocks import (
    BATCH_S,
    BUDGET_S,
    MIN_SAMPLES,
    SAMPLES,
    Call,
    Timing,
    calls_within,
    seconds,
)
from nightbench.harness.failures import summary

# CUPTI's timestamps are coarse beside a small kernel. A mean of several calls is finer.
MAX_CALLS = 16


class _AsItIs:
    """The profiler jits anything that is not a `jax.stages.Wrapped`, which would fuse eager code.

    This has that protocol's methods, and counts its calls to prove that it was not traced.
    """

    def __init__(self, call: Call) -> None:
        self._call = call
        self.count = 0

    def __call__(self) -> None:
        self.count += 1
        jax.block_until_ready(self._call())

    def lower(self, *args: Any, **kwargs: Any) -> NoReturn:
        raise NotImplementedError("this version of JAX profiles only what it compiles itself")

    trace = lower


def sample(call: Call) -> Timing:
    call_s = seconds(_AsItIs(call))
    calls = calls_within(BATCH_S, call_s, MAX_CALLS)
    total = calls * max(MIN_SAMPLES, min(SAMPLES, int(BUDGET_S / (calls * call_s))))
    profiled = _AsItIs(call)
    try:
        from jax.experimental.mosaic.gpu import profiler

        _, times_ms = profiler.measure(profiled, iterations=total)()
    except jax.errors.JaxRuntimeError:  # The case's own failure.
        raise
    except (ImportError, RuntimeError) as error:
        raise NotImplementedError(f"CUPTI cannot time this call: {summary(error)}") from error
    if profiled.count < total:
        profiled.lower()
    if not isinstance(times_ms, list):
        raise NotImplementedError("the call launches no kernel")
    samples = tuple(fmean(times_ms[i : i + calls]) * 1e3 for i in range(0, total, calls))
    return Timing("cupti", samples, calls)
