"""What the planner has chosen to measure, and what it has left out."""

from bisect import bisect_left
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from enum import StrEnum
from functools import cached_property

from nightbench.records.names import selects
from nightbench.records.results import WHOLE_SUITE

# Counts as a changed file, since only more runs of its case can settle or end it.
OPEN_FINDING = "an open finding"


@dataclass(frozen=True, kw_only=True)
class Portion:
    """Which of a suite's cases one run measures, by their recorded names. By default, all."""

    names: tuple[str, ...] = ()
    without: tuple[str, ...] = ()
    # Whether it measures the cases that are in neither list.
    others: bool = True
    # A further filter, as `--case` gives it.
    patterns: tuple[str, ...] = ()
    # It begins no case later than this after its first.
    seconds: float | None = None
    # It does not stop for time before its first case, or this one. WHOLE_SUITE is any other.
    owed: str | None = None
    # Whether to stop before the first case, when a suite has named them all.
    only_lists: bool = False

    @property
    def is_filtered(self) -> bool:
        """Whether it passes over cases that it cannot name."""
        return bool(self.patterns) or not self.others

    @property
    def is_whole(self) -> bool:
        return not (self.is_filtered or self.without)

    def includes(self, case: str) -> bool:
        is_other = self.others and _starting(self._without, case) != case
        return (_starting(self._names, case) == case or is_other) and selects(self.patterns, case)

    def may_include(self, start: str) -> bool:
        """Whether it may want a case whose name goes on from these parameters."""
        if _starting(self._names, start):
            return True
        return self.others and not any(_starting(self._without, start + end) for end in ",]")

    @cached_property
    def _names(self) -> list[str]:
        return sorted(self.names)

    @cached_property
    def _without(self) -> list[str]:
        return sorted(self.without)


def _starting(ordered: Sequence[str], start: str) -> str | None:
    """The first name that starts so."""
    at = bisect_left(ordered, start)
    return ordered[at] if at < len(ordered) and ordered[at].startswith(start) else None


@dataclass(frozen=True, kw_only=True)
class Selection:
    """How the user has narrowed a command. Empty means everything."""

    suites: tuple[str, ...] = ()
    cases: tuple[str, ...] = ()
    budget_s: float | None = None


@dataclass(frozen=True, kw_only=True)
class Work:
    """One suite's part of a plan."""

    worker: str
    suite: str
    portion: Portion = Portion()
    # How many known cases it has.
    cases: int = 0
    # What one run of it is expected to take, and how much of that comes before its first case.
    seconds: float = 0
    startup_s: float = 0
    # The changed files that its cases run or, if that is not known, import. The likeliest first.
    touched_by: tuple[str, ...] = ()
    # Whether to set it aside, and report no failure, if it needs what this machine lacks.
    may_be_set_aside: bool = False


class Omission(StrEnum):
    """Why something was not measured. Each completes "Left out"."""

    BUDGET = "by the time budget"
    SELECTION = "by --suite or --case"
    INTERRUPTION = "by the interruption"
    MEASURED = "as the interrupted run has measured them"
    FAILING = "as they fail alike at both ends"
    SET_ASIDE = "as they cannot run on this machine"


@dataclass(frozen=True, kw_only=True)
class LeftOut:
    """Cases of one suite that were not measured. Nothing is known of them."""

    worker: str
    suite: str
    # Those that are known by name. With none, it is the whole suite or all the rest of it.
    cases: tuple[str, ...] = ()
    why: Omission = Omission.BUDGET
    detail: str = ""


@dataclass(frozen=True, kw_only=True)
class Plan:
    # In the order in which to measure them.
    works: tuple[Work, ...] = ()
    # The suites that get no run.
    left_out: tuple[LeftOut, ...] = ()
    # Why a work leaves out cases, if any does.
    why: Omission = Omission.BUDGET
    # For each worker.
    budget_s: float | None = None

    def work(self, worker: str, suite: str) -> Work:
        ours = (each for each in self.works if (each.worker, each.suite) == (worker, suite))
        return next(ours, Work(worker=worker, suite=suite))


@dataclass(frozen=True, kw_only=True)
class KnownCase:
    """What the last run that measured a case has shown. One that none has has only its name."""

    name: str
    seconds: float | None = None
    # The repository's Python files that a call runs, and the kernels that it launches.
    files: tuple[str, ...] = ()
    kernels: tuple[str, ...] = ()
    # When that run's night began, as a timestamp, and its commits.
    measured_at: float = 0
    pins: Mapping[str, str] = field(default_factory=dict)


@dataclass(frozen=True, kw_only=True)
class KnownSuite:
    """One suite on one worker, as far as earlier runs tell."""

    worker: str
    suite: str
    cases: tuple[KnownCase, ...] = ()
    # Stands for the cases that are not known. Its figures are those of the last run that reached
    # the suite's end, and would have met them.
    rest: KnownCase = KnownCase(name=WHOLE_SUITE)
    startup_s: float | None = None
    is_set_aside: bool = False
    # As for its kind.
    divisible: bool = True
    lists_cases: bool = False
    has_tests: bool = False

    @property
    def key(self) -> tuple[str, str]:
        return self.worker, self.suite


@dataclass(frozen=True, kw_only=True)
class Step:
    work: Work
    cases: tuple[str, ...]  # as people see them
    commits: tuple[str, ...]
    runs: int


@dataclass(frozen=True, kw_only=True)
class Preview:
    """What a command would measure, if its estimates held and it found nothing to rerun."""

    steps: tuple[Step, ...]
    left_out: tuple[LeftOut, ...]
