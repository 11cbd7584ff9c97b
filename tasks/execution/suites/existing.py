"""What the kinds of suite share that run benchmarks written for another tool."""

import re
import shutil
from abc import abstractmethod
from dataclasses import replace
from pathlib import Path
from typing import TypeVar

from nightbench.config.suites import ExistingSuite
from nightbench.records.job import REFUSED, Program
from nightbench.tasks.execution.build_cache import Built
from nightbench.tasks.execution.mirror import Mirror
from nightbench.tasks.execution.runtime import Command
from nightbench.tasks.execution.suites.context import SuiteContext, SuiteRun
from nightbench.tasks.execution.suites.harness_job import run_cases
from nightbench.tasks.execution.suites.protocol import SuiteKind

# What compilers write can be large, and no benchmark edits it. So it is linked and not copied.
COMPILED = re.compile(r".*\.(so(\.\d+)*|o|a|rlib|rmeta|cubin|fatbin)")
# A folder of such a name holds benchmarks, and not the library that they measure.
BENCHMARK_FOLDER = re.compile(r"bench|perf|test|asv|script|example|tutorial|speed", re.IGNORECASE)

Settings = TypeVar("Settings", bound=ExistingSuite, covariant=True)


class ExistingKind(SuiteKind[Settings]):
    takes_turns = profiles = in_repository = True

    @abstractmethod
    def program(self, run: SuiteRun, benchmarks: Path) -> Program:
        """What to start in the root of the tree. `benchmarks` is the suite's path within it."""

    def environment(self, run: SuiteRun) -> dict[str, str]:
        return {}

    def path(self) -> str | None:
        return self.suite.path

    def pinned_path(self) -> str | None:
        return self.path() if self.suite.pin else None

    def file_digests(self, context: SuiteContext) -> dict[str, str]:
        return {} if self._commit_without_benchmarks(context) else super().file_digests(context)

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
        with run.home.scratch() as scratch:
            built = _copy(run.built, scratch.resolve())
            benchmarks = built.tree(repository) / path
            if is_pinned:
                if failure := _holds_the_library(run, benchmarks, built.tree(repository)):
                    return failure
                _replace(benchmarks, run.pinned_cases(path))
            build = run.config.build
            is_plain = not (build.command or build.installed)
            program = replace(
                self.program(run, benchmarks),
                must_import_commit=is_pinned and is_plain and bool(run.config.repository),
            )

            def adapted(command: Command) -> Command:
                return replace(
                    command,
                    cwd=built.tree(repository),
                    env=self.environment(run) | dict(command.env),
                    read_only=[*command.read_only, run.built.folder],
                )

            failure = run_cases(
                replace(run, built=built), self.suite, str(benchmarks), adapted, program
            )
        ending, *log = failure.splitlines() or [""]
        # The harness has then printed the cause last.
        refused = log and ending.endswith(f"status {REFUSED}")
        return "\n".join([f"crash: {log[-1].strip()}", *log[:-1]]) if refused else failure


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


def _replace(target: Path, source: Path) -> None:
    if target.is_dir() and not target.is_symlink():
        # What the build has put among the benchmarks stays, but the commit's own versions go.
        for file in target.rglob("*.py"):
            file.unlink()
    else:
        target.unlink(missing_ok=True)
    target.parent.mkdir(parents=True, exist_ok=True)
    if source.is_dir():
        shutil.copytree(source, target, dirs_exist_ok=True)
    else:
        shutil.copy(source, target)


def _holds_the_library(run: SuiteRun, benchmarks: Path, tree: Path) -> str:
    """Pinning it would measure one version of the library at every commit."""
    roots = [tree / entry for entry in run.config.build.python_path]
    is_package = benchmarks.parent in roots and (benchmarks / "__init__.py").exists()
    name = benchmarks.name
    if benchmarks in (tree, *roots) or (is_package and not BENCHMARK_FOLDER.search(name)):
        return (
            f"invalid value: suites.{run.name}.path holds the library as well as its benchmarks:"
            " name a file or folder of benchmarks alone, or set pin = false"
        )
    return ""
