"""Adapting a module of the user's environment, without importing it before the user's code does."""

import importlib.util
import sys
from collections.abc import Callable, Sequence
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

Adapt = Callable[[ModuleType], object]


def after_import(name: str, adapt: Adapt) -> None:
    """Call `adapt` as soon as the module has been imported, which may be now."""
    if module := sys.modules.get(name):
        adapt(module)
    else:
        sys.meta_path.insert(0, _Finder(name, adapt))


class _Finder:
    def __init__(self, name: str, adapt: Adapt) -> None:
        self._name, self._adapt, self._finding = name, adapt, False

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if self._finding or name != self._name:
            return None
        self._finding = True
        try:
            spec = importlib.util.find_spec(name)
        finally:
            self._finding = False
        if spec and spec.loader:
            loader: Any = spec.loader
            execute = loader.exec_module

            def exec_module(module: ModuleType) -> None:
                execute(module)
                if module.__name__ == name:  # One loader may serve many modules.
                    self._adapt(module)

            loader.exec_module = exec_module
        return spec
