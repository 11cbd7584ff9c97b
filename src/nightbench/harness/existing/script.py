"""What happens when a script calls a timer: the callable is named, and measured if it is wanted."""

import math
import re
import sys
import threading
import traceback
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from types import FrameType
from typing import Any

from nightbench.harness.clocks import Call
from nightbench.harness.existing import events, frameworks, in_step, names
from nightbench.harness.existing.recorder import Benchmark, recorder
from nightbench.harness.existing.values import Array, plain_values
from nightbench.harness.processes.ranks import own_rank
from nightbench.harness.processes.turns import TURN
from nightbench.records.names import VARIABLES
from nightbench.records.params import Param, as_param, numbered
from nightbench.records.results import Clock, Result, Status

# What a script is told of a callable that was not timed. It has too many digits to enter a name.
MADE_UP_US = [1234.56789] * 5
# Scripts give these for what they skip, if not NaN or infinity.
SKIPPED = (0, -1)
# Frames of these modules mean that a compiler is choosing among kernels. A script may call the
# others of Inductor itself.
COMPILERS = ("torch._dynamo", "torch._inductor")
# The ranks give one series, so their cases must have one name.
OF_ONE_RANK = re.compile(r"(^|[._])(rank|device)(_id)?$")
INDUCTOR_TIMERS = ("torch._inductor.runtime.benchmarking", "torch._inductor.utils")


@dataclass(frozen=True, kw_only=True)
class Timed:
    """What a script has given to a timer."""

    text: str
    # The objects that it uses, by name.
    read: Sequence[tuple[str, Any]]
    make_call: Callable[[], Call]
    # As for `Recorder.measure`.
    ready: Callable[[], Call] | None = None
    effects: Call = list
    # What the script calls it, and whether that is meant to be a whole name.
    label: str | None = None
    is_labelled: bool = False
    extra: Mapping[str, Param] = field(default_factory=dict)

    def make_ready(self) -> Callable[[], Call]:
        call = self.make_call()
        return self.ready or (lambda: call)


@dataclass
class _Cell:
    """One call of a function under `perf_report`."""

    title: str
    params: dict[str, Param]
    depth: int
    timers: int = 0


@dataclass
class _State:
    cell: _Cell | None = None
    measuring: bool = False


_state = _State()


def is_measuring() -> bool:
    return _state.measuring


def is_not_the_scripts(frame: FrameType) -> bool:
    """Whether an autotuner calls the timer, or a callable that is itself being measured."""
    if _state.measuring or threading.current_thread() is not threading.main_thread():
        return True
    is_own = names.own_test(recorder().source)
    modules = (str(f.f_globals.get("__name__")) for f in names.stack(frame) if not is_own(f))
    return any(
        "autotun" in name or (name.startswith(COMPILERS) and name not in INDUCTOR_TIMERS)
        for name in modules
    )


def time_us(timed: Timed, frame: FrameType, clock: Clock) -> Sequence[float]:
    """The samples to give the script: those of `clock`, or else of any that has some."""
    recorder().wait_for_turn()
    benchmark = _benchmark(timed, frame)
    _state.measuring = True
    try:
        with frameworks.same_random_state():
            results = _results(benchmark, timed)
    finally:
        _state.measuring = False
    preferred = sorted(results, key=lambda each: each.clock != clock)
    return next((each.samples_us for each in preferred if each.samples_us), MADE_UP_US)


def report_cell(
    title: str, unit: str, function: Callable[..., Any], arguments: Mapping[str, Any]
) -> Any:
    """Call a function for `perf_report`. If it uses no timer of ours, its value is the result."""
    (ours := recorder()).wait_for_turn()
    found = (pair for name, value in arguments.items() for pair in plain_values(name, value))
    params = {key: value for key, value in found if not isinstance(value, Array)}
    cell = _Cell(title, params, len(names.stack(sys._getframe())))
    start = names.case_name(title, params).removesuffix("]")[: names.MAX_NAME - 9]
    if not (ours.orders.calls_all or ours.may_want(start)):
        events.report(events.Skipped())
        return MADE_UP_US[0]
    _state.cell, waited_s = cell, TURN.waited_s
    try:
        with frameworks.same_random_state():
            answer = function(**arguments)
    finally:
        _state.cell = None
    if not cell.timers:  # It takes its name in any case, so that the next keeps its number.
        benchmark = replace(_named(title, params), unit=unit or "value")
        if ours.wants(benchmark.name):
            if TURN.waited_s > waited_s:  # A timer of its own may have counted that.
                TURN.ask_to_run_alone()
            value = answer[0] if isinstance(answer, tuple | list) else answer
            ours.finish(benchmark, _of_value(benchmark, value))
        else:
            ours.pass_over(benchmark.name)
    return answer


def _of_value(benchmark: Benchmark, value: Any) -> list[Result]:
    ours = recorder()
    with suppress(TypeError, ValueError, RuntimeError):  # It may be a tensor, or no number at all.
        if math.isfinite(number := float(value)) and number not in SKIPPED:
            return [replace(each, value=number) for each in ours.blanks(benchmark)]
    return ours.without_value(benchmark, Status.UNSUPPORTED, f"skipped: it gave {as_param(value)}")


def _benchmark(timed: Timed, frame: FrameType) -> Benchmark:
    frames, cell = names.stack(frame), _state.cell
    is_own = names.own_test(recorder().source)
    title = names.title_of(timed.label or timed.text)
    if cell:
        # The function's arguments say what it times. Its own loops and helpers may add to that.
        inner = names.params_of(list(filter(is_own, frames[cell.depth :])), ())
        title, params, cell.timers = cell.title, cell.params | inner, cell.timers + 1
        if cell.timers > 1 and params == cell.params:
            params["call"] = names.title_of(timed.text)
    elif timed.is_labelled:
        params = {}
    else:
        title = title if timed.label else f"{names.script_path().stem}: {title}"
        params = names.params_of(list(filter(is_own, frames)), timed.read)
    caller = next(filter(is_own, reversed(frames)), frame)
    place = f"{Path(caller.f_code.co_filename).name}:{caller.f_lineno}"
    variables = names.variables_of(timed.read)
    return replace(_named(title, params | dict(timed.extra), variables), place=place)


def _named(title: str, params: Mapping[str, Param], variables: Sequence[str] = ()) -> Benchmark:
    """Each call of a timer is a case, since what a callable does may have changed in between."""
    if own_rank()[1] > 1:
        params = {key: value for key, value in params.items() if not OF_ONE_RANK.search(key)}
    name = names.case_name(title, params)
    details = {VARIABLES: variables} if variables else {}
    return Benchmark(name=numbered(name, events.count_name(name)), params=params, details=details)


def _results(benchmark: Benchmark, timed: Timed) -> list[Result]:
    """A callable that fails is a result, and the script goes on to its other ones."""
    ours, has_ranks = recorder(), own_rank()[1] > 1
    # One rank that went on after an exception would leave the others waiting, so it is not caught.
    if has_ranks and (results := in_step.measure(benchmark, timed.make_ready)):
        return results
    if has_ranks or not ours.wants(benchmark.name):
        ours.pass_over(benchmark.name)
        if ours.orders.calls_all and benchmark.name not in ours.orders.done:
            (timed.ready or timed.make_call)()()
        else:
            events.report(events.Skipped())
        return []
    ours.begin(benchmark)
    try:
        results = ours.measure(benchmark, timed.make_call(), timed.ready, timed.effects)
    except Exception as error:
        traceback.print_exc()
        results = ours.failed(benchmark, error)
    ours.finish(benchmark, results)
    return results
