"""Counts what one call does. These calls are made after timing, since counting slows them."""

import cProfile
import gc
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from types import CodeType
from typing import Any, NamedTuple

from nightbench.harness.clocks import Call, Workload, calls_within
from nightbench.harness.clocks.launches import per_call
from nightbench.harness.frameworks import triton_kernels
from nightbench.harness.frameworks.base import Backend
from nightbench.harness.measuring import compilations, fingerprinting
from nightbench.harness.measuring.frames import frame_of

# The least count of several calls is kept, since another thread's calls may be counted too.
CALLS, BUDGET_S = 4, 0.2


class Counted(NamedTuple):
    fields: Mapping[str, Any]  # of a result
    files: Sequence[str] = ()  # the measured commit's own, of which it ran some code
    calls: str = ""  # a digest of the functions that it called


def of(backend: Backend, workload: Workload, call_s: float, traced: Mapping[str, Any]) -> Counted:
    """Its fields include those that the clock has `traced`."""
    files: set[str] = set()
    repeats = range(calls_within(BUDGET_S, call_s, CALLS))
    with backend.one_thread():
        entries = [entered(workload.ready()) for _ in repeats]
        c_calls = min(_c_calls(workload.ready()) for _ in repeats)
    profiles = [in_python(each, files) for each in entries]
    quietest = min(entries, key=lambda each: sum(entry.callcount for entry in each))
    counted: dict[str, Any] = {key: min(each[key] for each in profiles) for key in profiles[0]}
    counted["c_calls"] = c_calls
    counted["compilations"] = -(-sum(each["compilations"] for each in profiles) // len(profiles))
    if traced:
        counted |= {**traced, "kernels": triton_kernels.annotated(traced["kernels"])}
    elif not backend.device.is_gpu:
        operators = backend.operators(workload, calls_within(BUDGET_S, call_s, 2 * CALLS))
        counted |= {} if operators is None else per_call([operators])
    return Counted(counted, sorted(files), fingerprinting.of_calls(quietest, c_calls))


def entered(call: Call, with_c: bool = False) -> list[Any]:
    """cProfile's entry for each function that the call enters.

    `with_c` can lose the outer Python functions: from Python 3.12, cProfile sees a method of a
    C++ extension return but not start.
    """
    with entering(with_c) as profile:
        output = profile.runcall(call)  # kept, since freeing it is no part of the call
    del output
    return profile.getstats()


@contextmanager
def entering(with_c: bool = False) -> Iterator[cProfile.Profile]:
    """A profile, which the block is to enable."""
    collecting = gc.isenabled()
    gc.disable()  # A collection runs the finalisers of other code.
    try:
        yield cProfile.Profile(builtins=with_c)
    finally:
        if collecting:
            gc.enable()


def _c_calls(call: Call) -> int:
    in_c = (each for each in entered(call, with_c=True) if not isinstance(each.code, CodeType))
    return sum(each.callcount for each in in_c if "_lsprof.Profiler" not in each.code)


def in_python(entries: Sequence[Any], files: set[str]) -> dict[str, int]:
    """A result's counts. It adds the measured commit's own to `files`."""
    counts = {"python_calls": 0, "compilations": 0}
    for entry in entries:
        counts["python_calls"] += entry.callcount
        if (frame := frame_of(entry.code)) and frame.own:
            files.add(frame.file)
        if compilations.is_compiler(entry.code):
            counts["compilations"] += entry.callcount
    return counts
