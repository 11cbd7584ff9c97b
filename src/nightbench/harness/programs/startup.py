"""Copied as sitecustomize.py, so that every Python which a watched program starts runs it.

It imports nothing that such a Python might lack, or that would make it slow to start.
"""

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
# It is set where steps are looked for, and has the functions to watch.
FUNCTIONS_VARIABLE = "_NB_WATCH"
FRAMEWORKS = ("torch", "jax")


def _seed() -> int:
    """Ranks must not all draw the same data."""
    return int(rank) if (rank := os.environ.get("RANK", "")).isdigit() else 0


def _adapt(framework: ModuleType) -> None:
    name = framework.__name__
    if name == "torch":
        framework.manual_seed(_seed())
    importlib.import_module("nightbench.harness.programs.watcher").join()
    importlib.import_module(f"nightbench.harness.programs.{name}_steps").watch(framework)


def _watched(target: str) -> Any:
    def wrap(function: Any) -> Any:
        from nightbench.harness.programs.watcher import watched

        return watched(target, function)

    return wrap


def _report(kind: type[BaseException], error: BaseException, traceback: Any) -> None:
    sys.__excepthook__(kind, error, traceback)
    from nightbench.harness.programs.watcher import note_failure

    note_failure(error)


if __name__ == "sitecustomize":
    hooks = importlib.import_module(HOOK_MODULE)
    hooks.hold_lifeline()
    sys.excepthook = _report
    random.seed(_seed())
    hooks.after_import("numpy.random", lambda module: module.seed(_seed()))
    if FUNCTIONS_VARIABLE in os.environ:
        for each in FRAMEWORKS:
            hooks.after_import(each, _adapt)
        for each in os.environ[FUNCTIONS_VARIABLE].split():
            hooks.wrap_when_defined(each, _watched(each))
    later = [entry for entry in sys.path if entry != str(Path(__file__).parent)]
    if (hidden := PathFinder.find_spec("sitecustomize", later)) and hidden.loader:
        hidden.loader.exec_module(importlib.util.module_from_spec(hidden))
