"""What the pipeline asks of a kind of suite."""

from abc import ABC, abstractmethod
from pathlib import Path
from typing import Generic, TypeVar

from nightbench.config import Suite
from nightbench.harness.environment.imports import file_digest
from nightbench.records.job import Shard
from nightbench.tasks.execution.suites.context import SuiteContext, SuiteRun

Settings = TypeVar("Settings", bound=Suite, covariant=True)


class SuiteKind(ABC, Generic[Settings]):
    """Runs one suite, whose settings are `self.suite`. Only `run` has no default."""

    # Whether `run` heeds `run.turn`, so that several runs can set themselves up at once.
    takes_turns: bool = False
    # Whether it heeds `run.gives_way` too, so that a night may start it while others are timed.
    gives_way: bool = True
    # Whether `run` heeds `run.profile`.
    profiles: bool = False
    # Whether a budget may take only some of its cases, and whether a run starts by naming all.
    divisible: bool = False
    lists_cases: bool = False
    # Whether `pinned_path` lies in the measured repository by default, and not beside the config.
    in_repository: bool = False
    # The packages that the harness imports for it. Those that an environment lacks are provided.
    needs: tuple[str, ...] = ("numpy",)

    def __init__(self, suite: Settings) -> None:
        self.suite = suite

    @abstractmethod
    def run(self, run: SuiteRun) -> str:
        """Measure the suite, and write its results to `run.results`. The GPU lock is held.

        Returns "" on success. Otherwise it returns the reason, which starts with a `Cause`.
        """

    def prepare(self, run: SuiteRun) -> None:
        """Do slow work that needs no GPU, in the build stage. `run` must also work without it."""
        return

    def pinned_path(self) -> str | None:
        """The file or folder of cases that a night pins, so that every commit gets the same ones.

        None means that the cases are built in, or are part of the measured commit.
        """
        return None

    def source(self) -> str | None:
        """The file or folder that defines its cases, from whose imports the planner guesses."""
        return self.pinned_path()

    def file_digests(self, context: SuiteContext) -> dict[str, str]:
        """Digests by file name. Each run stores them, so a change can be traced to an edit."""
        if (pinned := self.pinned_path()) is None:
            return {}
        folder = context.pinned_cases(pinned).parent
        return {
            str(path.relative_to(folder)): file_digest(path)
            for path in sorted(filter(Path.is_file, folder.rglob("*")))
            if "__pycache__" not in path.parts
        }

    def may_be_empty(self, shard: Shard) -> bool:
        """Whether it is normal for this shard of the suite to have no results."""
        return True
