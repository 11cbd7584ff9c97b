"""Replaces a timer as soon as its module is imported.

This is copied as sitecustomize.py, so every Python that a script's command starts runs it. It
imports nothing that such a Python might lack, or that would make it slow to start.
"""

import functools
import importlib.util
import os
import random
import sys
from importlib.machinery import PathFinder
from pathlib import Path
from types import ModuleType
from typing import Any

# environment/import_hook.py is copied beside this file, under this name.
HOOK_MODULE = "_nightbench_import_hook"
# This variable is set if other runs may be timing while this one starts.
GIVES_WAY = "_NB_GIVES_WAY"
TIMERS = ("triton.testing", "torch.utils.benchmark.utils.timer")
# These are imported by much that times nothing. So each is handed, only once it is called, to the
# function of this name in `hand_timers`.
HAND_TIMERS = {
    "timeit:Timer.__init__": "note_statement",
    "timeit:Timer.timeit": "timeit",
    "timeit:Timer.repeat": "repeat",
    "timeit:Timer.autorange": "autorange",
    "cupyx.profiler:benchmark": "cupy",
    "torch._inductor.runtime.benchmarking:Benchmarker.benchmark_cpu": "inductor",
    "torch._inductor.runtime.benchmarking:InductorBenchmarker.benchmark_gpu": "inductor",
}
# This one has the project's own timers.
HELPERS_VARIABLE = "_NB_TIMERS"
# Each module's function that seeds it.
SEEDS = {"torch": "manual_seed", "numpy.random": "seed"}


def _replace_timers(module: ModuleType) -> None:
    from nightbench.harness.existing import timers

    timers.replace_in(module)


def _handed_to(name: str, original: Any) -> Any:
    @functools.wraps(original)
    def timer(*args: Any, **kwargs: Any) -> Any:
        from nightbench.harness.existing import hand_timers

        return hand_timers.take_over(name, original, sys._getframe(1), args, kwargs)

    return timer


def _take_the_turn(torch: ModuleType) -> None:
    from nightbench.harness.existing.recorder import recorder

    recorder()


def _seed(module: ModuleType) -> None:
    getattr(module, SEEDS[module.__name__])(0)


def _report(kind: type[BaseException], error: BaseException, traceback: Any) -> None:
    sys.__excepthook__(kind, error, traceback)
    from nightbench.harness.existing import events
    from nightbench.harness.failures import summary

    events.report(events.Failed(summary(error)))


if __name__ == "sitecustomize":
    random.seed(0)
    sys.excepthook = _report
    hooks = importlib.import_module(HOOK_MODULE)
    hooks.hold_lifeline()
    helpers = dict.fromkeys(os.environ.get(HELPERS_VARIABLE, "").split(), "helper")
    for target, name in (HAND_TIMERS | helpers).items():
        hooks.wrap_when_defined(target, functools.partial(_handed_to, name))
    for name in (*TIMERS, *SEEDS):
        hooks.after_import(name, _seed if name in SEEDS else _replace_timers)
    if GIVES_WAY in os.environ:
        hooks.after_import("torch", _take_the_turn)
    later = [entry for entry in sys.path if entry != str(Path(__file__).parent)]
    if (hidden := PathFinder.find_spec("sitecustomize", later)) and hidden.loader:
        hidden.loader.exec_module(importlib.util.module_from_spec(hidden))
