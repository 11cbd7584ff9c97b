"""Replaces the timers of Triton and of torch.utils.benchmark within a script."""

import ast
import functools
import inspect
import statistics
import sys
from collections.abc import Callable, Mapping
from dataclasses import replace
from types import ModuleType
from typing import Any, cast

import numpy as np

from nightbench.harness.environment.import_hook import after_import
from nightbench.harness.environment.machine import cores
from nightbench.harness.existing import opening_imports, script
from nightbench.harness.existing.recorder import recorder
from nightbench.harness.existing.values import callable_text, read_by, used
from nightbench.harness.frameworks import torch_weights
from nightbench.harness.measuring import autotuning
from nightbench.harness.measuring.allocator import keep_freed_memory
from nightbench.harness.processes.turns import TURN

Function = Callable[..., Any]
STATISTICS: dict[str, Function] = {
    "min": min,
    "max": max,
    "mean": statistics.fmean,
    "median": statistics.median,
    "all": list,
}


def replace_in(module: ModuleType) -> None:
    if module.__name__ == "triton.testing":
        for name in [each for each in vars(module) if each.startswith("do_bench")]:
            setattr(module, name, _do_bench(getattr(module, name)))
        module.Mark._run = _perf_report(module.Mark._run)
    else:
        for name in ("timeit", "blocked_autorange", "adaptive_autorange"):
            setattr(module.Timer, name, _timer_method(getattr(module.Timer, name), module))
    if recorder().device.is_gpu:
        _share_out_weights()
        keep_freed_memory()  # Fresh pages for each case's weights cost more than filling them.
    if autotuning.is_before_turn(recorder().job):
        opening_imports.after_them(recorder().wait_for_turn)


@functools.cache
def _share_out_weights() -> None:
    """In every run of a script, whether or not others are beside it, so that its inputs agree."""
    after_import(
        "torch.nn.init",
        lambda module: torch_weights.adapt(module, cores, TURN.idle, script.is_measuring),
    )


def _do_bench(original: Function) -> Function:
    signature = inspect.signature(original)
    # One script may give the same callable to several of them.
    variant = original.__name__.removeprefix("do_bench").strip("_")

    @functools.wraps(original)
    def do_bench(*args: Any, **kwargs: Any) -> Any:
        if script.is_not_the_scripts(frame := sys._getframe(1)):
            return original(*args, **kwargs)
        bound = signature.bind(*args, **kwargs)
        bound.apply_defaults()
        given = bound.arguments
        call, tensors = given["fn"], given.get("grad_to_none") or ()

        def ready() -> Function:
            for tensor in tensors:
                tensor.grad = None
            return call  # type: ignore[no-any-return]

        timed = replace(
            of_callable(call),
            ready=ready if tensors else None,
            effects=lambda: [each.grad for each in tensors if each.grad is not None],
            extra={"timer": variant} if variant else {},
        )
        times_ms = [each / 1e3 for each in script.time_us(timed, frame, "device")]
        if (quantiles := given.get("quantiles")) is None:
            return STATISTICS[given.get("return_mode", "mean")](times_ms)
        found = np.quantile(times_ms, list(quantiles)).tolist()
        return found[0] if len(found) == 1 else found

    return do_bench


def _perf_report(original: Function) -> Function:
    @functools.wraps(original)
    def run(mark: Any, benchmark: Any, *args: Any, **kwargs: Any) -> Any:
        function = mark.fn
        title = benchmark.plot_name or callable_text(function)
        mark.fn = lambda **given: script.report_cell(title, benchmark.ylabel, function, given)
        try:
            return original(mark, benchmark, *args, **kwargs)
        finally:
            mark.fn = function

    return run


def _timer_method(original: Function, module: ModuleType) -> Function:
    @functools.wraps(original)
    def method(timer: Any, *args: Any, **kwargs: Any) -> Any:
        frame = sys._getframe(1)
        if timer._language != module.Language.PYTHON or script.is_not_the_scripts(frame):
            return original(timer, *args, **kwargs)
        task = timer._task_spec
        labels = {key: getattr(task, key) for key in ("sub_label", "description", "env")}
        extra = {key: value for key, value in labels.items() if value is not None}
        variables = module.valgrind_timer_interface.CopyIfCallgrind.unwrap_all(timer._globals)
        timed = replace(
            of_statement(task.stmt, task.setup, variables),
            label=task.label,
            is_labelled=bool(task.sub_label or task.description),
            extra=extra | ({"num_threads": task.num_threads} if task.num_threads != 1 else {}),
        )
        with module.common.set_torch_threads(task.num_threads):
            times_us = script.time_us(timed, frame, "wall")
        raw_times = [each / 1e6 for each in times_us]
        return module.common.Measurement(number_per_run=1, raw_times=raw_times, task_spec=task)

    return method


def of_callable(call: Function) -> script.Timed:
    return script.Timed(text=callable_text(call), read=list(read_by(call)), make_call=lambda: call)


def of_statement(stmt: str, setup: str, variables: Mapping[str, Any]) -> script.Timed:
    names = compile(f"{setup}\n{stmt}", "<stmt>", "exec").co_names
    return script.Timed(
        text=stmt,
        read=[p for n in names if n in variables for p in used(n, variables[n], names)],
        make_call=lambda: _statement(stmt, setup, variables),
    )


def _statement(stmt: str, setup: str, variables: Mapping[str, Any]) -> Function:
    """Run `setup`, and return a function that runs `stmt` and returns its last expression."""
    namespace = dict(variables)
    exec(setup, namespace)
    body = ast.parse(stmt).body
    if body and isinstance(last := body[-1], ast.Expr):
        body[-1] = ast.copy_location(ast.Return(last.value), last)
    # As under timeit, what it assigns is there for its next call.
    names = compile(stmt, "<stmt>", "exec").co_names
    module = ast.parse(f"def stmt(): global {', '.join(['_', *names])}")
    cast(ast.FunctionDef, module.body[0]).body += body
    exec(compile(module, "<stmt>", "exec"), namespace)
    function: Function = namespace.pop("stmt")
    return function
