"""Stops a Python that imports the library from anywhere but the measured commit's build.

This is copied as sitecustomize.py, beside its rules, so every Python that a suite starts runs it.
It imports little, since a benchmark may be timing imports.
"""

# ruff: noqa: PTH113, PTH118, PTH120, PTH123
from __future__ import annotations

import marshal
import os
import sys
from importlib.machinery import EXTENSION_SUFFIXES, ModuleSpec, PathFinder

RULES, REFUSALS = "rules", "refusals"
# Builds write these, and they hold nothing to measure.
VERSION_MODULES = ("version", "_version", "__version__")


class Guard:
    def __init__(
        self,
        *,
        ours: tuple[str, ...],
        roots: dict[str, dict[str, str]],
        projects: list[str],
        extensions: list[str],
        built: dict[str, str],
        has_build: bool,
        allowed: list[str],
    ) -> None:
        self._ours = ours  # the folders of the measured trees and of the cases
        self._roots = roots  # by top-level name, the folders that have it, and what to call them
        self._projects = projects  # the names that the commit installs under
        self._extensions = extensions  # the last parts of the names of those that it declares
        self._built = built  # the files of the extensions that the build made, by possible name
        self._has_build = has_build
        self._allowed = allowed

    def find_spec(
        self, name: str, path: list[str] | None = None, target: object = None
    ) -> ModuleSpec | None:
        parts = name.split(".")
        is_library = parts[0] in self._roots or parts[0] in self._projects
        if not (is_library or name in self._extensions):
            return None
        if any(f"{name}.".startswith(f"{each}.") for each in self._allowed):
            return None
        spec = PathFinder.find_spec(name, path)
        if spec and spec.origin and self._is_ours(spec.origin):
            if spec.submodule_search_locations is None and not _is_extension(spec.origin):
                self._check_not_built(name)
            return spec  # An editable install's finder, which comes next, would give its own.
        other = spec if spec and spec.origin else self._from_later_finders(name, path)
        if other and other.has_location and other.origin:
            if not self._is_ours(other.origin):
                self._check_outside(name, other.origin, is_on_path=other is spec, path=path)
        elif is_library and not (other and other.origin):
            self._check_not_built(name)
            is_declared = path and parts[-1] in self._extensions
            if is_declared and not (self._has_build or _holds_code(other)):
                _refuse(
                    f"the extension {name} is not built: set build.package or build.command or, to"
                    f" measure the library without it, add {name!r} to build.installed"
                )
        return None

    def _is_ours(self, file: str) -> bool:
        return any(
            f"{form(file)}/".startswith(self._ours) for form in (os.path.abspath, os.path.realpath)
        )

    def _from_later_finders(self, name: str, path: list[str] | None) -> ModuleSpec | None:
        later = sys.meta_path[sys.meta_path.index(self) + 1 :]  # type: ignore[arg-type]
        specs = (each.find_spec(name, path) for each in later if hasattr(each, "find_spec"))
        return next(filter(None, specs), None)

    def _check_not_built(self, name: str) -> None:
        if name in self._built:
            _refuse(
                f"{name} was looked for in the unbuilt source, and the build made"
                f" {self._built[name]}: put its folder first in build.python_path, or build with"
                " build.package"
            )

    def _check_outside(
        self, name: str, file: str, is_on_path: bool, path: list[str] | None
    ) -> None:
        parts = name.split(".")
        is_stray = not is_on_path and any(map(self._is_ours, path or ()))
        is_compiled = _is_extension(file) and (is_stray or parts[-1] in self._extensions)
        for root, shown in self._roots.get(parts[0], {}).items():
            own = os.path.join(root, *parts)
            if os.path.isfile(f"{own}.py") or os.path.isfile(f"{own}/__init__.py"):
                on_path = root in sys.path
                fix = (
                    "see what puts that copy first"
                    if on_path
                    else f"add {shown!r} to build.python_path"
                )
                break
        else:
            if not (is_compiled or name in self._projects):
                if is_stray and parts[-1] not in VERSION_MODULES:
                    # Only an editable install of another commit has it.
                    raise ModuleNotFoundError(f"No module named {name!r}", name=name)
                return
            fix = "set build.package"
        _refuse(
            f"{name} was imported from {file}, and not from the measured commit: {fix} or, if the"
            f" installed one is meant, add {name!r} to build.installed"
        )


class Uninstalled:
    """Gives a project's version to code that asks for it, although the project is not installed."""

    def __init__(self, versions: dict[str, str]) -> None:
        self._versions = versions

    def find_spec(self, *_: object) -> None:
        return None

    def find_distributions(self, context: object = None) -> list[object]:
        """Only by name, since it is none of the environment's packages."""
        from importlib.metadata import PathDistribution
        from pathlib import Path

        name = getattr(context, "name", None) or ""
        if not (version := self._versions.get(name.lower().replace("-", "_").replace(".", "_"))):
            return []

        class Project(PathDistribution):
            def read_text(self, filename: str | os.PathLike[str]) -> str | None:
                return f"Name: {name}\nVersion: {version}\n" if filename == "METADATA" else None

        return [Project(Path(__file__))]


def _is_extension(file: str) -> bool:
    return file.endswith(tuple(EXTENSION_SUFFIXES))


def _holds_code(namespace: ModuleSpec | None) -> bool:
    """A folder of an extension's type stubs is imported as an empty package in its place."""
    folders = (namespace and namespace.submodule_search_locations) or ()
    return any(n.endswith(".py") for f in folders for _, _, names in os.walk(f) for n in names)


def _refuse(reason: str) -> None:
    """It is written down as well, since a library may catch the error and use a fallback."""
    with open(os.path.join(os.path.dirname(__file__), REFUSALS), "a", encoding="utf-8") as file:
        file.write(f"{reason}\n")
    raise ImportError(reason)


def _install() -> None:
    folder = os.path.dirname(__file__)
    with open(os.path.join(folder, RULES), "rb") as file:
        rules, versions = marshal.load(file)
    guard = Guard(**rules)
    sys.meta_path.append(Uninstalled(versions))
    # Finders that only watch or wrap an import keep their place ahead of it.
    finds_files = (f is PathFinder or "editable" in f.__module__ for f in sys.meta_path)
    sys.meta_path.insert(list(finds_files).index(True), guard)  # type: ignore[arg-type]
    hidden = PathFinder.find_spec("sitecustomize", sys.path[sys.path.index(folder) + 1 :])
    if hidden and hidden.loader:
        from importlib.util import module_from_spec

        hidden.loader.exec_module(module_from_spec(hidden))


if __name__ == "sitecustomize":
    _install()
