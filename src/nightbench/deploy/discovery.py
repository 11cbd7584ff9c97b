"""Finds the benchmarks that a repository already has, for `nightbench init`."""

import ast
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path, PurePosixPath
from shlex import quote

from nightbench.records import NightbenchError
from nightbench.tasks.execution.git import GitError, git
from nightbench.tasks.execution.suites.asv import CONFIG_NAMES, AsvConfig
from nightbench.tasks.execution.suites.existing import BENCHMARK_FOLDER

# Where a repository's packages may be. The first two are on the path by default.
PACKAGE_FOLDERS = (".", "src", "python", "lib")
TIMERS = r"do_bench|perf_report|torch\.utils\.benchmark|from torch\.utils import .*benchmark"
FIXTURE = re.compile(
    r"def (test|bench)\w*\((?:[^()]|\([^()]*\))*?\b(codspeed_)?benchmark\s*[,:)]"
    r"|pytest\.mark\.(codspeed_)?benchmark\b"
)
COMPILED = r"ext_modules|ext-modules|rust_extensions|mesonpy|maturin|scikit_build_core"
GPU_LIBRARIES = r"^\s*(import|from) (torch|triton|jax|cupy|cuda|cudf|numba\.cuda|warp)\b"
NOT_OURS = re.compile(r"(^|/)(third.?party|_?vendor(ed)?|external|\.[^/]*)/")


@dataclass(frozen=True, kw_only=True)
class Found:
    """One suite."""

    name: str
    settings: Mapping[str, object]
    # What a person must add before it can run.
    lacks: str = ""


@dataclass(frozen=True, kw_only=True)
class Survey:
    suites: Sequence[Found] = ()
    # Empty if the default will do.
    python_path: Sequence[str] = ()
    is_compiled: bool = False
    uses_gpu: bool = False


@dataclass(frozen=True)
class Tree:
    """The files of a repository's HEAD. Only what is committed is ever measured."""

    folder: Path
    _texts: dict[str, str] = field(default_factory=dict)

    @cached_property
    def files(self) -> list[PurePosixPath]:
        listed = git(self.folder, "ls-tree", "-r", "-z", "--name-only", "--full-tree", "HEAD")
        return [PurePosixPath(n) for n in listed.split("\0") if n and not NOT_OURS.search(n)]

    def text(self, file: PurePosixPath) -> str:
        if str(file) not in self._texts:
            self._texts[str(file)] = git(self.folder, "show", f"HEAD:{file}")
        return self._texts[str(file)]

    def matching(self, pattern: str, *paths: str) -> list[PurePosixPath]:
        with suppress(GitError):  # which is also how git says that nothing matches
            found = git(self.folder, "grep", "-lzE", pattern, "HEAD", "--", *paths).split("\0")
            return sorted({PurePosixPath(n.removeprefix("HEAD:")) for n in found} & {*self.files})
        return []

    @cached_property
    def packages(self) -> dict[str, str]:
        """The folder of each package or module that could be the library."""
        units = (
            f.parent if f.name == "__init__.py" else f for f in self.files if f.suffix == ".py"
        )
        return {
            unit.stem: str(unit.parent)
            for unit in units
            if str(unit.parent) in PACKAGE_FOLDERS and not BENCHMARK_FOLDER.match(unit.stem)
        }


def survey(repository: Path) -> Survey:
    tree = Tree(repository)
    with_packages = {str(f.parent.parent) for f in tree.files if f.name == "__init__.py"}
    return Survey(
        suites=_suites(tree),
        python_path=[folder for folder in PACKAGE_FOLDERS[2:] if folder in with_packages],
        is_compiled=bool(tree.matching(COMPILED, "setup.py", "pyproject.toml")),
        uses_gpu=bool(tree.matching(GPU_LIBRARIES, "*.py")),
    )


def _suites(tree: Tree) -> list[Found]:
    found: dict[str, Found] = {}
    for each in (*_asv(tree), *_pytest(tree), *_scripts(tree)):
        stem = re.sub(r"[^A-Za-z0-9_]+", "-", each.name).strip("-_")[:60] or "benchmarks"
        names = (f"{stem}-{n}" if n > 1 else stem for n in range(1, len(found) + 2))
        name = next(name for name in names if name not in found)
        found[name] = Found(name=name, settings=each.settings, lacks=each.lacks)
    return list(found.values())


def _asv(tree: Tree) -> Iterator[Found]:
    for file in (each for each in tree.files if each.name in CONFIG_NAMES):
        try:
            path = file.parent / AsvConfig.parse(tree.text(file)).benchmark_dir
        except NightbenchError as error:
            raise NightbenchError(f"{file}: {error}") from None
        yield Found(name="asv", settings={"kind": "asv", "path": str(path)})


def _pytest(tree: Tree) -> Iterator[Found]:
    """One suite for each outermost folder of benchmarks or tests, and for each file outside one."""
    paths: dict[PurePosixPath, list[PurePosixPath]] = {}
    for file in tree.matching("benchmark", "*.py"):
        if FIXTURE.search(tree.text(file)) and file.name != "conftest.py":
            folders = (each for each in file.parents[::-1] if BENCHMARK_FOLDER.search(each.name))
            paths.setdefault(next(folders, file), []).append(file)
    for outermost, files in paths.items():
        inner = (f for f in files[0].parents if all(each.is_relative_to(f) for each in files))
        path = max(outermost, next(inner), key=lambda each: len(each.parts))
        settings: dict[str, object] = {"kind": "pytest", "path": str(path)}
        if unusual := [f.name for f in files if not re.match(r"test_|.*_test\.py", f.name)]:
            patterns = " ".join(["test_*.py", "*_test.py", *sorted(set(unusual))])
            settings["arguments"] = [f"--override-ini=python_files={patterns}"]
        yield Found(name="pytest-benchmark" if len(paths) == 1 else str(path), settings=settings)


def _scripts(tree: Tree) -> Iterator[Found]:
    """Programs that use a timer, or import a file beside them that does."""
    timing = tree.matching(TIMERS, "*.py")
    folders = {file.parent for file in timing}
    for file in tree.files:
        is_placed = re.search(r"bench|perf|speed|tutorial", str(file), re.IGNORECASE)
        if file.suffix != ".py" or file.parent not in folders or not is_placed:
            continue
        try:
            module = ast.parse(tree.text(file))
        except (SyntaxError, ValueError):
            continue
        imported = set(_imported(module))
        helpers = [each for each in timing if each.parent == file.parent and each.stem in imported]
        if not (file in timing or helpers) or not _is_program(module) or file.match("test_*"):
            continue
        settings: dict[str, object] = {"kind": "script", "command": f"python {quote(str(file))}"}
        for helper in helpers:
            with suppress(SyntaxError, ValueError):
                imported.update(_imported(ast.parse(tree.text(helper))))
        if imported.isdisjoint(tree.packages):  # It holds the code that it measures.
            settings["pin"] = False
        lacks = "the arguments that it requires" if _requires_arguments(module) else ""
        yield Found(name=file.stem, settings=settings, lacks=lacks)


def _imported(module: ast.Module) -> Iterator[str]:
    """Each part of each imported name."""
    for node in ast.walk(module):
        if isinstance(node, ast.Import | ast.ImportFrom):
            names = [getattr(node, "module", None) or "", *(each.name for each in node.names)]
            yield from (part for name in names for part in name.split("."))


def _is_program(module: ast.Module) -> bool:
    """Whether running the file does more than define things."""
    for statement in module.body:
        text = (
            "" if isinstance(statement, ast.FunctionDef | ast.ClassDef) else ast.unparse(statement)
        )
        is_call = isinstance(statement, ast.Expr) and isinstance(statement.value, ast.Call)
        runs = isinstance(statement, ast.For) or "__main__" in text or "do_bench(" in text
        if runs or (is_call and not text.startswith(("sys.", "os.", "warnings.", "torch."))):
            return True
    return False


def _requires_arguments(module: ast.Module) -> bool:
    calls = (ast.unparse(node) for node in ast.walk(module) if isinstance(node, ast.Call))
    required = r"[\w.]+\.add_argument\(('\w(?!.*nargs='[?*]')|.*required=True)"
    return any(re.match(required, call) for call in calls)
