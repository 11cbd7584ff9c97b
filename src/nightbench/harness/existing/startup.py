"""Replaces a timer as soon as its module is imported.

This is copied as sitecustomize.py, so every Python that a script's command starts runs it. It
imports nothing that such a Python might lack, or that would make it slow to start.
"""

import importlib.util
import random
import sys
from collections.abc import Sequence
from importlib.machinery import ModuleSpec, PathFinder
from pathlib import Path
from types import ModuleType
from typing import Any

TIMERS = ("triton.testing", "torch.utils.benchmark.utils.timer")
# Each module's function that seeds it.
SEEDS = {"torch": "manual_seed", "numpy.random": "seed"}


class _AfterImport:
    def __init__(self) -> None:
        self._finding = False

    def find_spec(self, name: str, path: Sequence[str] | None, target: Any = None) -> Any:
        if self._finding or name not in (*TIMERS, *SEEDS):
            return None
        self._finding = True
        try:
            spec = importlib.util.find_spec(name)
        finally:
            self._finding = False
        if spec and spec.loader:
            _then_adapt(spec)
        return spec


def _then_adapt(spec: ModuleSpec) -> None:
    loader: Any = spec.loader
    execute = loader.exec_module

    def exec_module(module: ModuleType) -> None:
        execute(module)
        if spec.name in SEEDS:
            getattr(module, SEEDS[spec.name])(0)
        else:
            from nightbench.harness.existing import timers

            timers.replace_in(module)

    loader.exec_module = exec_module


def _report(kind: type[BaseException], error: BaseException, traceback: Any) -> None:
    sys.__excepthook__(kind, error, traceback)
    from nightbench.harness.existing import events
    from nightbench.harness.failures import summary

    events.report(events.Failed(summary(error)))


if __name__ == "sitecustomize":
    random.seed(0)
    sys.excepthook = _report
    sys.meta_path.insert(0, _AfterImport())
    later = [entry for entry in sys.path if entry != str(Path(__file__).parent)]
    if (hidden := PathFinder.find_spec("sitecustomize", later)) and hidden.loader:
        hidden.loader.exec_module(importlib.util.module_from_spec(hidden))
