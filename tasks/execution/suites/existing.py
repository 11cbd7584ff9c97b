"""What the kinds of suite share that run benchmarks written for another tool."""

import re
import shutil
from abc import abstractmethod
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path, PurePosixPath
from typing import TypeVar

from nightbench.config.suites import ExistingSuite
from nightbench.records.job import REFUSED, Program
from nightbench.records.runs import Cause
from nightbench.tasks.execution.build_cache import Built
from nightbench.tasks.execution.layout import is_benchmark_folder, layout
from nightbench.tasks.execution.mirror import Mirror
from nightbench.tasks.execution.runtime import Command
from nightbench.tasks.execution.suites.context import SuiteContext, SuiteRun
from nightbench.tasks.execution.suites.harness_job import Adapt, run_cases
from nightbench.tasks.execution.suites.import_check import with_checked_imports
from nightbench.tasks.execution.suites.pinning import library_files, pin
from nightbench.tasks.execution.suites.protocol import SuiteKind

# What compilers write can be large, and no benchmark edits it. So it is linked and not copied.
COMPILED = re.compile(r".*\.(so(\.\d+)*|o|a|rlib|rmeta|cubin|fatbin)")

Settings = TypeVar("Settings", bound=ExistingSuite, covariant=True)


class ExistingKind(SuiteKind[Settings]):
    takes_turns = profiles = in_repository = divisible = lists_cases = True

    @abstractmethod
    def program(self, run: SuiteRun, benchmarks: Path) -> Program:
        """What to start in the root of the tree. `benchmarks` is the suite's path within it."""

    def environment(self, run: SuiteRun) -> dict[str, str]:
        return {}

    def path(self) -> str | None:
        return self.suite.path

    def source(self) -> str | None:
        return self.path()

    def pinned_path(self) -> str | None:
        return self.path() if self.suite.pin else None

    def file_digests(self, context: SuiteContext) -> dict[str, str]:
        if self.pinned_path() is None or self._commit_without_benchmarks(context):
            return {}
        folder = PurePosixPath(self.path() or ".").parent
        library = self._library_files(context, context.night.case_pins.get(context.name))
        digests = super().file_digests(context)
        return {name: each for name, each in digests.items() if folder / name not in library}

    def _library_files(self, context: SuiteContext, *commits: str | None) -> set[PurePosixPath]:
        """Those within the suite's path that any of the commits has as part of its library."""
        path, repository = PurePosixPath(self.path() or "."), self.suite.repository_name
        found = (library_files(context.files(repository, sha), path) for sha in commits if sha)
        return set().union(*found)

    def _commit_without_benchmarks(self, context: SuiteContext) -> str | None:
        """That fails this suite, and spares the night's others."""
        if (sha := context.night.case_pins.get(context.name)) is None:
            return None
        mirror = Mirror.of(context.config, context.home, self.suite.repository_name)
        return None if mirror.git("ls-tree", sha, "--", self.path() or ".") else sha

    def run(self, run: SuiteRun) -> str:
        """In a copy of the built commit, so that nothing which the benchmarks write is kept."""
        path, repository = self.path() or ".", self.suite.repository_name
        is_pinned = self.pinned_path() is not None
        if self.suite.ref and not is_pinned:
            return f"invalid value: suites.{run.name}.ref needs a 'path' that says what to pin"
        if is_pinned and (sha := self._commit_without_benchmarks(run)):
            return (
                f"crash: {path} does not exist at {sha[:10]}, from which the benchmarks are taken"
            )
        with copied(run) as copy:
            tree = copy.built.tree(repository)
            benchmarks, must_import_commit = tree / path, False
            if is_pinned:
                if failure := _holds_the_library(copy, benchmarks, repository):
                    return failure
                commits = (run.night.case_pins.get(run.name), run.built.pins.get(repository))
                library = self._library_files(run, *commits)
                pin(run.pinned_cases(path), tree, PurePosixPath(path), library)
                build = run.config.build
                # Otherwise the commit may be reached by other means than an import from outside.
                must_import_commit = bool(run.config.repository) and not (
                    build.command or build.installed or library
                )
            program = replace(self.program(run, benchmarks), must_import_commit=must_import_commit)

            def measure(adapt: Adapt) -> str:
                return run_cases(copy, self.suite, str(benchmarks), adapt, program)

            return run_in_copy(run, copy, benchmarks, measure, self.environment(run))


@contextmanager
def copied(run: SuiteRun) -> Iterator[SuiteRun]:
    """With a copy of its built commit."""
    with run.home.scratch() as scratch:
        yield replace(run, built=_copy(run.built, scratch.resolve()))


def run_in_copy(
    run: SuiteRun,
    copy: SuiteRun,
    source: Path,
    measure: Callable[[Adapt], str],
    env: Mapping[str, str],
) -> str:
    """`measure` starts the harness, as the adapter changes it. Returns why it failed, or ""."""
    tree = copy.built.tree(run.suite.repository_name)

    def guarded(guard: Adapt) -> str:
        def adapted(command: Command) -> Command:
            variables = {**env, **command.env}
            return guard(replace(command.mounting([run.built.folder]), cwd=tree, env=variables))

        return measure(adapted)

    failure = with_checked_imports(copy, source, guarded, run.built.folder)
    ending, *log = failure.splitlines() or [""]
    # The harness has then printed the cause last.
    if not (log and ending.endswith(f"status {REFUSED}")):
        return failure
    cause = log[-1].strip()
    return "\n".join([cause if Cause.of(cause) else f"crash: {cause}", *log[:-1]])


def _copy(built: Built, scratch: Path) -> Built:
    def copy_or_link(source: str, target: str) -> None:
        if COMPILED.fullmatch(source):
            Path(target).symlink_to(source)
        else:
            shutil.copy2(source, target)

    copy = replace(built, folder=scratch)
    shutil.copytree(
        built.tree().parent, copy.tree().parent, symlinks=True, copy_function=copy_or_link
    )
    return copy


def _holds_the_library(run: SuiteRun, benchmarks: Path, repository: str) -> str:
    """Pinning it would measure one version of the library at every commit."""
    tree, name = run.built.tree(repository), benchmarks.name
    roots = [tree / entry for entry in run.built.python_path(run.config, repository)]
    is_package = benchmarks.parent in roots and (benchmarks / "__init__.py").exists()
    sha = run.built.pins.get(repository)
    is_project = sha and name.lower() in layout(run.files(repository, sha)).names
    is_library = not (is_benchmark_folder(name) or ("bench" in name.lower() and not is_project))
    if benchmarks in (tree, *roots) or (is_package and is_library):
        return (
            f"invalid value: suites.{run.name}.path holds the library as well as its benchmarks:"
            " name a file or folder of benchmarks alone, or set pin = false"
        )
    return ""
