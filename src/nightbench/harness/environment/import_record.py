"""Notes what a Python has imported, as it ends.

It is copied as sitecustomize.py, so every Python that a `command` suite starts runs it. That may be
an old one, or one whose start is being timed, so it imports next to nothing.
"""

# ruff: noqa: PTH104, PTH110, PTH118, PTH120, PTH123
from __future__ import annotations

import atexit
import os
import sys

SUFFIX = ".imported"


def top_level_modules() -> dict[str, tuple[str, str | None]]:
    """The file of each, and the version that it states."""
    found = {}
    for name, module in sys.modules.copy().items():
        # From its dictionary, since asking a lazy module for an attribute would import it.
        values = getattr(module, "__dict__", {}) if "." not in name else {}
        file, version = values.get("__file__"), values.get("__version__")
        if isinstance(file, str):
            found[name] = file, str(version) if isinstance(version, str) else None
    return found


def _write(folder: str) -> None:
    note = os.path.join(folder, f"{len(sys.modules)}{SUFFIX}")
    if os.access(folder, os.W_OK) and not os.path.exists(note):
        with open(draft := f"{note}.{os.getpid()}", "w") as file:
            file.write(ascii((list(map(str, sys.path)), top_level_modules())))
        os.rename(draft, note)


def _start(folder: str) -> None:
    from importlib.machinery import PathFinder

    atexit.register(_write, folder)
    later = PathFinder.find_spec("sitecustomize", sys.path[sys.path.index(folder) + 1 :])
    if later and later.loader:
        module = type(sys)(later.name)
        module.__file__ = later.origin
        later.loader.exec_module(module)


if __name__ == "sitecustomize":
    _start(os.path.dirname(__file__))
