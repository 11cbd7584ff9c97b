"""Takes over timeit, CuPy's and Inductor's timers, and a project's own helpers, within a script.

Each function here is given the original, the frame that calls it, and the call's arguments.
"""

import ast
import functools
import inspect
import itertools
import statistics
import sys
import textwrap
import time
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from types import FrameType
from typing import Any

import numpy as np

from nightbench.harness.existing import names, script
from nightbench.harness.existing.recorder import recorder
from nightbench.harness.existing.timers import STATISTICS, Function, of_callable, of_statement

# What timeit's `autorange` fills.
AUTORANGE_S = 0.2
# A set-up of only these statements makes nothing that a timed one could change.
IDLE = ast.Pass | ast.Import | ast.ImportFrom | ast.FunctionDef
# With any other, timeit measures something else than seconds of wall time.
WALL_CLOCKS = (time.perf_counter, time.time, time.monotonic)


def take_over(
    name: str, original: Function, frame: FrameType, args: Sequence[Any], kwargs: Mapping[str, Any]
) -> Any:
    """A library may time something for its own ends, and is left to it."""
    bound = inspect.signature(original).bind(*args, **kwargs)
    if name == "note_statement":
        bound.apply_defaults()
        args[0].nightbench_given = bound.arguments
        return original(*args, **kwargs)
    while frame.f_back and _is_a_timers(frame):
        frame = frame.f_back
    clock = args[0].timer if name in ("timeit", "repeat", "autorange") else time.time
    if script.is_not_the_scripts(frame) or not _is_the_projects(frame) or clock not in WALL_CLOCKS:
        return original(*args, **kwargs)
    recorder().wait_for_turn()
    if name == "helper":
        return _helper(original, frame, bound)
    bound.apply_defaults()
    return TIMERS[name](frame, bound.arguments)


def _is_a_timers(frame: FrameType) -> bool:
    return frame.f_globals.get("__name__") in ("timeit", "sitecustomize", *script.INDUCTOR_TIMERS)


def _is_the_projects(frame: FrameType) -> bool:
    is_installed = "-packages/" in frame.f_code.co_filename
    return not is_installed or names.own_test(recorder().source)(frame)


def _timeit_s(frame: FrameType, given: Mapping[str, Any]) -> float:
    """Of one call."""
    made_with = given["self"].nightbench_given
    stmt, setup, variables = made_with["stmt"], made_with["setup"], made_with["globals"] or {}
    text = "" if callable(setup) else textwrap.dedent(setup)
    timed = (
        of_callable(stmt)
        if callable(stmt)
        else of_statement(textwrap.dedent(stmt), text, variables)
    )

    def set_up() -> Function:
        if callable(setup):
            setup()
        elif callable(stmt):
            exec(text, dict(variables))
        return timed.make_call()

    def calls() -> Iterator[Function]:
        """The statement may use up what its set-up has made."""
        while True:
            yield from itertools.repeat(set_up(), max(given.get("number", 1), 1))

    is_idle = not callable(setup) and all(isinstance(e, IDLE) for e in ast.parse(text).body)
    each_call = replace(timed, make_call=lambda: list, ready=calls().__next__)
    chosen = replace(timed, make_call=set_up) if is_idle else each_call
    return statistics.median(script.time_us(chosen, frame, "wall")) / 1e6


def _timeit(frame: FrameType, given: Mapping[str, Any]) -> float:
    return float(_timeit_s(frame, given) * given["number"])


def _repeat(frame: FrameType, given: Mapping[str, Any]) -> list[float]:
    return [_timeit(frame, given)] * int(given["repeat"])


def _autorange(frame: FrameType, given: Mapping[str, Any]) -> tuple[int, float]:
    number = int(AUTORANGE_S / (seconds := _timeit_s(frame, given))) + 1
    return number, number * seconds


def _cupy(frame: FrameType, given: Mapping[str, Any]) -> Any:
    timed = of_callable(functools.partial(given["func"], *given["args"], **given["kwargs"]))
    times_s = np.array(script.time_us(timed, frame, "device")) / 1e6
    devices = given["devices"] or (sys.modules["cupy"].cuda.get_device_id(),)
    result = sys.modules["cupyx.profiler._time"]._PerfCaseResult
    return result(given["name"] or timed.text, np.tile(times_s, (1 + len(devices), 1)), devices)


def _inductor(frame: FrameType, given: Mapping[str, Any]) -> Any:
    times_us = script.time_us(of_callable(given["_callable"]), frame, "device")
    return STATISTICS[given.get("return_mode", "median")]([each / 1e3 for each in times_us])


TIMERS: dict[str, Function] = {
    "timeit": _timeit,
    "repeat": _repeat,
    "autorange": _autorange,
    "cupy": _cupy,
    "inductor": _inductor,
}


def _helper(original: Function, frame: FrameType, bound: inspect.BoundArguments) -> Any:
    """It runs to its end, since only it knows how to call its callables, and what to return."""
    for name, value in bound.arguments.items():
        listed = list(value) if type(value) in (list, tuple) else [value]
        if name != "self" and listed and all(callable(e) and type(e) is not type for e in listed):
            spies = [_Spy(each, frame) for each in listed]
            bound.arguments[name] = type(value)(spies) if listed[0] is not value else spies[0]
            break
    return original(*bound.args, **bound.kwargs)


class _Spy:
    """Stands for a callable, and has it measured with the first arguments that it gets."""

    def __init__(self, function: Function, frame: FrameType) -> None:
        vars(self).update(__wrapped__=function, _frame=frame)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        function, frame = vars(self)["__wrapped__"], vars(self).pop("_frame", None)
        if frame and not script.is_not_the_scripts(sys._getframe()):
            script.time_us(of_callable(functools.partial(function, *args, **kwargs)), frame, "wall")
        return function(*args, **kwargs)

    def __getattr__(self, name: str) -> Any:
        return getattr(vars(self)["__wrapped__"], name)

    def __setattr__(self, name: str, value: Any) -> None:
        setattr(self.__wrapped__, name, value)

    @property  # type: ignore[misc]
    def __class__(self) -> Any:
        return type(self.__wrapped__)
