"""What a kind of suite is given: its settings, the built commit, and a way to start processes."""

import math
import os
import tempfile
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path

from nightbench.artifacts import cases_path, copy_cases
from nightbench.config import Config, Suite, Worker
from nightbench.home import Home
from nightbench.records.job import Checks, Shard
from nightbench.records.plans import Portion
from nightbench.records.results import Clock
from nightbench.records.runs import Night
from nightbench.records.turns import own_time
from nightbench.tasks.execution.build_cache import Built
from nightbench.tasks.execution.commit_files import CommitFiles
from nightbench.tasks.execution.mirror import Mirror
from nightbench.tasks.execution.output_limits import TooMuchOutput, check_size
from nightbench.tasks.execution.process import ending, tail
from nightbench.tasks.execution.runtime import Command, Runtime, digest
from nightbench.warehouse.result_file import RESULTS_NAME


@dataclass(frozen=True, kw_only=True)
class SuiteContext:
    """One suite in one night."""

    config: Config
    home: Home
    night: Night
    name: str

    @property
    def suite(self) -> Suite:
        return self.config.suites[self.name]

    def files(self, repository: str, sha: str) -> CommitFiles:
        return CommitFiles(Mirror.of(self.config, self.home, repository).git, sha)

    def pinned_cases(self, path: str) -> Path:
        """The night's copy of the kind's `pinned_path`, whichever commit is being measured."""
        sha = self.night.case_pins.get(self.name)
        if sha is None:
            return cases_path(self.home, self.night.cases_of) / self.name / Path(path).name

        def fill(tree: Path, draft: Path) -> None:
            copy_cases(tree / path, draft, self.name)

        return self.taken_from(sha, path, fill) / Path(path).name

    def taken_from(self, sha: str, key: str, fill: Callable[[Path, Path], None]) -> Path:
        """A cached folder, which `fill` makes from a work tree of the suite's repository."""
        mirror = Mirror.of(self.config, self.home, self.suite.repository_name)
        folder = self.home.cache / "cases" / digest(mirror.tree(sha), key)
        with self.home.lock("cases"):
            if not folder.exists():
                folder.parent.mkdir(parents=True, exist_ok=True)
                with tempfile.TemporaryDirectory(dir=folder.parent) as scratch:
                    tree, draft = Path(scratch, "tree"), Path(scratch, "cases")
                    mirror.check_out(sha, tree)
                    fill(tree, draft)
                    draft.rename(folder)
            os.utime(folder)  # marks it as in use, so that it is not pruned
        return folder


@dataclass(frozen=True, kw_only=True)
class SuiteRun(SuiteContext):
    """One execution of a suite, on one worker and one built commit."""

    worker: Worker
    built: Built
    folder: Path  # for the results and the log
    timeout_s: float
    # Whether it is a rerun or a comparison, whose commits were built in this night.
    fresh: bool
    # What to measure. A rerun asks for less than the config does, and empty means everything.
    cases: tuple[str, ...]
    exact: bool = False  # whether the cases are names, and not patterns
    backends: tuple[str, ...]
    clocks: tuple[Clock, ...]
    shard: Shard | None
    portion: Portion = Portion()
    # Called now and then while a process runs, to show progress.
    tick: Callable[[], object] | None
    # Shared by all of a worker's runs in one task, for answers that are slow to get. Runs set up
    # in threads, so store only a finished answer.
    memo: dict[str, str]
    # A rerun may skip the checks of correctness, or may be about the time that compiling takes.
    checks: Checks = Checks.ALL
    times_compilation: bool = False
    profile: bool = False
    is_paired: bool = False
    # Whether it takes turns with other runs, and how, as in a job.
    turn: bool = False
    gives_way: bool = False
    # For a rerun of tests: the commit to take them from, a seed, and a shorter limit for each.
    tests_at: str | None = None
    seed: int = 0
    case_timeout_s: float = math.inf

    @property
    def runtime(self) -> Runtime:
        return self.built.environment.runtime

    @property
    def results(self) -> Path:
        return self.folder / RESULTS_NAME

    def clock(self) -> float:
        """Seconds, which do not pass while it waits for its turn."""
        return own_time(self.folder if self.turn else None)

    def command(self, *argv: str) -> Command:
        """A command with the suite's environment, log and time limit, in the built commit."""
        python_path = [
            self.built.tree(name) / entry
            for name in self.config.all_repositories
            for entry in self.built.python_path(self.config, name)
        ]
        command = self.built.command(
            argv,
            self.config,
            python_path,
            cwd=self.built.tree(),
            folders=[self.built.folder, self.folder],
            log=self.folder / "suite.log",
            timeout_s=self.timeout_s,
            worker=self.worker,
        )
        return replace(command, env={"NIGHTBENCH_DEVICE": self.worker.device, **command.env})

    def python_module(self, module: str, *arguments: str) -> Command:
        return self.command(self.runtime.python, "-P", "-m", module, *arguments)

    def execute(self, command: Command) -> str:
        """Run a command within the output limits. Returns why it failed, or "" on success."""

        def tick() -> None:
            check_size(self.folder)
            if self.tick:
                self.tick()

        try:
            status = self.runtime.run(replace(command, tick=tick, clock=self.clock))
        except TooMuchOutput as error:
            return str(error)
        if status == 0:
            return ""
        cause = "timeout" if status is None else "crash"
        return f"{cause}: {ending(status, command.timeout_s)}\n{tail(command.log)}"
