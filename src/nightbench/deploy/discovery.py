"""Finds the benchmarks and tests that a repository already has, for `nightbench init`."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path, PurePosixPath

from nightbench.config.tables import Build
from nightbench.deploy.scripts import Found, Scripts
from nightbench.records import NightbenchError
from nightbench.records.testing import is_test_file
from nightbench.tasks.execution.commit_files import CommitFiles
from nightbench.tasks.execution.git import git
from nightbench.tasks.execution.layout import PROJECT_FILES, is_benchmark_folder, layout
from nightbench.tasks.execution.suites.asv import CONFIG_NAMES, AsvConfig

FIXTURE = re.compile(
    r"def (test|bench)\w*\((?:[^()]|\([^()]*\))*?\b(codspeed_)?benchmark\s*[,:)]"
    r"|pytest\.mark\.(codspeed_)?benchmark\b"
)
# A test may have an argument of that name for its own values.
PARAMETER = re.compile(r"""parametrize\(\s*[(\[]?(["'\w]+,\s*)*["']*benchmark\b""")
# What makes a checkout differ from the installed package: an extension, a generated version, or a
# package whose folder has another name.
NEEDS_A_BUILD = (
    r"ext[_-]modules|rust_extensions|setuptools.rust|cffi_modules|cythonize|mesonpy|maturin|skbuild"
    r"|scikit.build|py.build.cmake|hatch.build.*hooks|poetry.build|version[_-]file|write_to"
    r"|package[_-]dir *= *\{ *['\"]?[A-Za-z]"
)
IS_A_PROJECT = r"^\[(project|build-system|tool.poetry|metadata)\]|setup\("
SETTINGS_FILES = ("pytest.ini", "pyproject.toml", "setup.cfg", "tox.ini")
NOT_TESTED = re.compile(r"bench.*|docs?|examples?|tutorials?|scripts?|tools?")
# More folders of tests than this are taken together, by the top folder that holds them.
MAX_TEST_SUITES = 3
IMPORTS = r"^\s*(import|from) ({})\b"
GPU_LIBRARIES = r"torch|triton|jax|cupy|cuda|cudf|numba\.cuda|warp"


@dataclass(frozen=True, kw_only=True)
class Survey:
    suites: Sequence[Found] = ()
    # Empty if the default will do.
    python_path: Sequence[str] = ()
    # The folder of the project to build, if it needs that.
    package: str | None = None
    # The files that say what a commit needs. Empty if the default will do.
    requirements: Sequence[str] = ()
    uses_gpu: bool = False
    uses_jax: bool = False
    # By why they have no suite, the files that look like benchmarks.
    left_out: Mapping[str, Sequence[str]] = field(default_factory=dict)


def survey(repository: Path, has_gpu: bool) -> Survey:
    """Of its HEAD. Only what is committed is ever measured."""
    top = repository / git(repository, "rev-parse", "--show-cdup")
    tree = CommitFiles(partial(git, top), git(top, "rev-parse", "HEAD"))
    project_files = [f"*{name}" for name in PROJECT_FILES]
    built = {file.parent for file in tree.matching(NEEDS_A_BUILD, *project_files)}
    declared = {file.parent for file in tree.matching(IS_A_PROJECT, *project_files)} | built
    projects = [each for each in layout(tree).projects if each in declared]
    # One beside the outermost is often optional, and may need tools that this machine lacks.
    unbuilt = [each for each in projects[1:] if each in built]
    roots = dict.fromkeys(
        str(root)
        for root, is_package in _library(tree).values()
        if is_package and not any(map(root.is_relative_to, unbuilt))
    )
    places = dict.fromkeys([*projects[:1], PurePosixPath()])
    files = (
        place / name for place in places for name in (*Build().requirements, "requirements.txt")
    )
    needs = [str(file) for file in files if file in tree.files]
    scripts = Scripts(tree, _library(tree), has_gpu)
    jax, torch = (tree.matching(IMPORTS.format(name), "*.py") for name in ("jax", "torch"))
    return Survey(
        suites=_named([*_asv(tree), *_pytest(tree), *scripts.suites, *_tests(tree)]),
        left_out=scripts.left_out,
        uses_jax=len(jax) > len(torch),
        python_path=() if roots.keys() <= {*Build().python_path} else list(roots),
        package=next((str(each) for each in projects[:1] if each in built), None),
        requirements=() if {*needs} <= {*Build().requirements} else needs,
        uses_gpu=bool(tree.matching(IMPORTS.format(GPU_LIBRARIES), "*.py")),
    )


def _library(tree: CommitFiles) -> dict[str, tuple[PurePosixPath, bool]]:
    """By top-level name, the folder of what could be the library, and whether it is a package."""
    found: dict[str, tuple[PurePosixPath, bool]] = {}
    shape = layout(tree)
    for file in tree.files:
        if file.suffix == ".py" and not shape.is_benchmark(file):
            top = next(each for each in (file, *file.parents) if each.parent in shape.source_roots)
            if top.stem not in found or file.name == "__init__.py":
                found[top.stem] = (top.parent, file.name == "__init__.py")
    return found


def _named(suites: Sequence[Found]) -> list[Found]:
    found: dict[str, Found] = {}
    for each in suites:
        stem = re.sub(r"[^A-Za-z0-9_]+", "-", each.name).strip("-_")[:60] or "benchmarks"
        names = (f"{stem}-{n}" if n > 1 else stem for n in range(1, len(found) + 2))
        name = next(name for name in names if name not in found)
        found[name] = Found(name=name, settings=each.settings, lacks=each.lacks)
    return list(found.values())


def _asv(tree: CommitFiles) -> Iterator[Found]:
    for file in (each for each in tree.files if each.name in CONFIG_NAMES):
        try:
            path = file.parent / AsvConfig.parse(tree.text(file)).benchmark_dir
        except NightbenchError as error:
            raise NightbenchError(f"{file}: {error}") from None
        yield Found(name="asv", settings={"kind": "asv", "path": str(path)})


def _pytest(tree: CommitFiles) -> Iterator[Found]:
    """One suite for each outermost folder of benchmarks or tests, and for each file outside one."""
    paths: dict[PurePosixPath, list[PurePosixPath]] = {}
    for file in tree.matching("benchmark", "*.py"):
        if _uses_the_fixture(tree.text(file)) and file.name not in ("conftest.py", "noxfile.py"):
            folders = (each for each in file.parents[::-1] if is_benchmark_folder(each.name))
            paths.setdefault(next(folders, file), []).append(file)
    for outermost, files in paths.items():
        inner = (f for f in files[0].parents if all(each.is_relative_to(f) for each in files))
        path = max(outermost, next(inner), key=lambda each: len(each.parts))
        settings: dict[str, object] = {"kind": "pytest", "path": str(path)}
        if unusual := [f.name for f in files if not re.match(r"test_|.*_test\.py", f.name)]:
            patterns = " ".join(["test_*.py", "*_test.py", *sorted(set(unusual))])
            settings["arguments"] = [f"--override-ini=python_files={patterns}"]
        yield Found(name="pytest-benchmark" if len(paths) == 1 else str(path), settings=settings)


def _tests(tree: CommitFiles) -> Iterator[Found]:
    """Those that pytest's settings name. Otherwise one suite for each outermost folder of tests."""
    files = [
        each
        for each in tree.matching(r"def test", "*.py")
        if (each.match("test_*.py") or each.match("*_test.py")) and not _has_benchmarks(tree, each)
    ]
    if files and tree.matching(r"^testpaths *=", *SETTINGS_FILES):
        yield Found(name="tests", settings={"kind": "tests"})
        return
    # A file in no folder of tests lies beside the code that it tests.
    folders = {
        next((f for f in each.parents[::-1] if is_test_file(f / "-")), each.parents[-2:][0])
        for each in files
    }
    paths = sorted(f for f in folders if folders.isdisjoint(f.parents))
    paths = [f for f in paths if not NOT_TESTED.fullmatch(str(f).partition("/")[0])]
    if len(paths) > MAX_TEST_SUITES:
        paths = sorted({PurePosixPath(*each.parts[:1]) for each in paths})
    for path in paths:
        settings = {"kind": "tests", **({"path": str(path)} if path.parts else {})}
        yield Found(name="tests" if len(paths) == 1 else str(path), settings=settings)


def _has_benchmarks(tree: CommitFiles, file: PurePosixPath) -> bool:
    return any("bench" in part for part in file.parts) and _uses_the_fixture(tree.text(file))


def _uses_the_fixture(text: str) -> bool:
    return bool(FIXTURE.search(text)) and not PARAMETER.search(text)
