"""Fails a suite whose processes import the library from anywhere but the commit's build."""

import marshal
import os
import re
import sys
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import lru_cache
from pathlib import Path, PurePosixPath

from nightbench.harness.environment import import_guard
from nightbench.tasks.execution.commit_files import CommitFiles
from nightbench.tasks.execution.layout import Layout, is_benchmark_folder, layout
from nightbench.tasks.execution.suites.context import SuiteRun
from nightbench.tasks.execution.suites.harness_job import Adapt, with_startup

IMPORT = re.compile(r"^\s*(?:from|import)\s+(\w+)", re.MULTILINE)
NOT_FOUND = re.compile(r"No module named '(\w+)'")
# Only with Python's tag, or named as a private module. Any other may be a plain shared library.
EXTENSION = re.compile(r"(\w+)\.(?:cpython-[\w-]+|abi3)\.so|(_\w+)\.so")

# By top-level name, each folder that may have it: its absolute path, and its path in the work tree.
Roots = dict[str, dict[str, str]]


def with_checked_imports(
    run: SuiteRun, cases: Path, measure: Callable[[Adapt], str], *also_ours: Path
) -> str:
    """Returns why it failed, or "". `measure` must start its command as the adapter changes it."""
    if not run.built.pins:
        return measure(replace)
    with run.home.scratch() as folder:
        ours = [run.built.folder, cases if cases.is_dir() else cases.parent, *also_ours]
        roots = _roots(run, cases)
        layouts = [layout(run.files(name, sha)) for name, sha in run.built.pins.items()]
        versions = {name: version for each in layouts for name, version in each.versions.items()}
        rules = _rules(run, layouts, roots, ours), versions
        (folder / import_guard.RULES).write_bytes(marshal.dumps(rules))
        failure = measure(with_startup(import_guard, folder))
        refusals = folder / import_guard.REFUSALS
        if not refusals.exists():
            return _with_advice(failure, run, roots)
        run.results.write_bytes(b"")  # They are times of some other code.
        return f"crash: {refusals.read_text(encoding='utf-8', errors='replace').splitlines()[0]}"


def _with_advice(failure: str, run: SuiteRun, roots: Roots) -> str:
    """For a library that is neither on the path nor installed."""
    name = next(iter(NOT_FOUND.findall(failure)), "")
    for root in roots.get(name, {}).values():
        if root not in run.config.build.python_path:
            return f"crash: {name} cannot be imported: add {root!r} to build.python_path\n{failure}"
    return failure


def _roots(run: SuiteRun, cases: Path) -> Roots:
    files = cases.rglob("*.py") if cases.is_dir() else filter(Path.exists, [cases])
    imported = {name for f in files for name in IMPORT.findall(f.read_text(errors="replace"))}
    roots: Roots = {}
    for repository, sha in run.built.pins.items():
        commit = run.files(repository, sha)
        on_path = run.built.python_path(run.config, repository)
        tree = run.built.tree(repository)
        names = [(root, each.name) for root in on_path for each in (tree / root).glob("*")]
        for root, name in (*names, *_off_the_path(commit, frozenset(imported))):
            if (module := name.partition(".")[0]) not in sys.stdlib_module_names:
                roots.setdefault(module, {})[str(tree / root)] = root
    return roots


def _rules(
    run: SuiteRun, layouts: list[Layout], roots: Roots, ours: list[Path]
) -> dict[str, object]:
    """The arguments of the guard."""
    build = run.config.build
    return {
        "ours": tuple(f"{form}/" for folder in ours for form in (folder, folder.resolve())),
        "roots": roots,
        "projects": [name for each in layouts for name in each.names - sys.stdlib_module_names],
        "extensions": [name for each in layouts for name in each.extensions],
        "built": dict(_built_extensions(run.built.tree().parent)) if build.runs else {},
        "has_build": build.runs,
        "allowed": list(build.installed),
    }


@lru_cache(maxsize=16)
def _off_the_path(commit: CommitFiles, imported: frozenset[str]) -> list[tuple[str, str]]:
    """The folder and name of what may be the library, whether or not python_path has it.

    Outside the usual folders a package may only share a name, so it counts if the cases import it.
    """
    roots, packages = layout(commit).source_roots, commit.packages
    modules = {file for file in commit.files if file.suffix == ".py"}
    holding = {folder for package in packages for folder in (package, *package.parents)}
    any_code = modules.union(*(folder.parents for folder in modules))
    found = {top for top in holding if top.parent in roots}
    found |= {top for top in any_code if top.stem in imported and top.parent in roots}
    found |= {p for p in packages if p.name in imported and _is_plain_folder(commit, p.parent)}
    return [(str(top.parent), top.name) for top in sorted(found) if top.name]


def _is_plain_folder(commit: CommitFiles, folder: PurePosixPath) -> bool:
    is_apart = is_benchmark_folder(folder.name) or folder.name.startswith("runner")
    return len(folder.parts) == 1 and not (is_apart or folder in commit.packages)


def _built_extensions(trees: Path) -> Iterator[tuple[str, str]]:
    """Each name in a package that an extension may have, with its file."""
    for folder, inner, files in os.walk(trees):
        inner[:] = [name for name in inner if not name.startswith(".")]
        for match in filter(None, map(EXTENSION.fullmatch, files)):
            parts = Path(folder).relative_to(trees).parts[1:]
            for start in range(len(parts)):
                name = ".".join([*parts[start:], match[1] or match[2]])
                yield name, "/".join([*parts, match[0]])
