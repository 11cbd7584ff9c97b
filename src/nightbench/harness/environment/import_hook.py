"""Adapting a module of the user's environment, without importing it before the user's code does.

A copy of this file is imported by every Python that a program starts, so it imports little.
"""

import importlib.util
import os
import sys
from collections.abc import Callable, Sequence
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

Adapt = Callable[[ModuleType], object]
Wrap = Callable[[Any], Any]

# Names a pipe that the program's supervisor holds open.
LIFELINE_VARIABLE = "_NB_LIFELINE"


def hold_lifeline() -> None:
    """Have Linux kill this process, and each that it forks, when the supervisor ends."""

    def hold() -> None:
        import fcntl
        import signal

        try:
            end = os.open(os.environ[LIFELINE_VARIABLE], os.O_RDONLY | os.O_NONBLOCK)
        except (KeyError, OSError):
            return
        fcntl.fcntl(end, fcntl.F_SETOWN, os.getpid())
        fcntl.fcntl(end, fcntl.F_SETSIG, signal.SIGKILL)
        fcntl.fcntl(end, fcntl.F_SETFL, os.O_ASYNC | os.O_NONBLOCK)

    if sys.platform == "linux":
        hold()
        os.register_at_fork(after_in_child=hold)


def wrap_when_defined(target: str, wrap: Wrap) -> None:
    """Replace a function, such as "model:GPT.generate", by what `wrap` makes of it.

    The module may be the script that this Python runs, which is followed line by line until then.
    """
    module, _, name = target.partition(":")
    after_import(module, lambda found: _wrap_in(found, name, wrap))
    script = module.replace(".", "/") + ".py"
    if any(each == module or f"/{each}".endswith(f"/{script}") for each in sys.orig_argv[1:]):
        _AWAITED.append((name, wrap))
        sys.settrace(_follow_script)


_AWAITED: list[tuple[str, Wrap]] = []


def _follow_script(frame: Any, event: str, argument: object) -> Any:
    if frame.f_code.co_name != "<module>" or frame.f_globals.get("__name__") != "__main__":
        return None
    _AWAITED[:] = [each for each in _AWAITED if not _wrap_in(sys.modules["__main__"], *each)]
    if not _AWAITED:
        sys.settrace(None)
    return _follow_script if _AWAITED else None


def _wrap_in(module: ModuleType, name: str, wrap: Wrap) -> bool:
    """False if it has no function of that name."""
    holder: Any = module
    *outer, last = name.split(".")
    for each in outer:
        holder = getattr(holder, each, None)
    function = getattr(holder, last, None)
    if holder is None or not callable(function) or isinstance(function, type):
        return False
    owners = (vars(each) for each in getattr(holder, "__mro__", ()))
    raw = next((each[last] for each in owners if last in each), function)
    is_bound = isinstance(raw, staticmethod | classmethod)
    setattr(holder, last, type(raw)(wrap(raw.__func__)) if is_bound else wrap(function))
    return True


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
