"""The answer to "is B worse than A?"."""

import math
import statistics
from collections.abc import Sequence
from dataclasses import dataclass
from enum import StrEnum

from nightbench.records.explanations import Explanation
from nightbench.records.findings import Series
from nightbench.records.kinds import Kind
from nightbench.records.metrics import Metric
from nightbench.records.plans import LeftOut
from nightbench.records.reruns import Rerun
from nightbench.records.runs import Commit

WORSE = tuple(kind for kind in Kind if kind not in (Kind.ENVIRONMENT, Kind.FASTER))
NOT_COMPARED = "not compared"
VERDICTS = (*WORSE, "inconclusive", "fixed", "faster", "new", "unchanged", NOT_COMPARED)
# A comparison that cannot rule out a slowdown of this size does not pass.
GATE = 0.1
# No case runs a file with one of these endings.
PROSE = (".md", ".rst", ".png", ".svg", ".jpg")
# A larger untracked file is data or a build's output, and is left out of the working tree.
MAX_NEW_FILE_MB = 50


class Answer(StrEnum):
    PASSED = "no regression"
    REGRESSION = "regression"
    INCONCLUSIVE = "inconclusive"
    EMPTY = "nothing was compared"


@dataclass(frozen=True, kw_only=True)
class Row:
    series: Series
    metric: Metric = Metric.VALUE
    verdict: str  # one of VERDICTS
    reason: str = ""
    rerun: Rerun | None = None
    # For an inconclusive row: whether it is estimated to be worse by GATE, and whether it may be.
    looks_worse: bool = False
    may_be_worse: bool = False
    explanation: Explanation | None = None

    @property
    def kind(self) -> Kind | None:
        return Kind(self.verdict) if self.verdict in WORSE else None

    @property
    def urgency(self) -> tuple[int, float]:
        """Sorts the worst first."""
        return VERDICTS.index(self.verdict), -abs(self.rerun.size if self.rerun else 0)


@dataclass(frozen=True, kw_only=True)
class Explained:
    """What `explain` found in one series."""

    series: Series
    metric: Metric
    explanation: Explanation
    # The way in which it seems to be worse, if any.
    kind: Kind | None = None


def is_unsettled(rows: Sequence[Row]) -> bool:
    """Whether one inconclusive series looks much worse, or most series may be."""
    values = (r for r in rows if r.metric == Metric.VALUE and not r.series.is_test)
    timed = [r for r in values if r.rerun or r.may_be_worse]
    doubtful = sum(row.may_be_worse for row in timed)
    return any(row.looks_worse for row in rows) or 2 * doubtful > len(timed)


@dataclass(frozen=True, kw_only=True)
class Touched:
    """What came of measuring first the cases whose code the diff touches."""

    count: int
    # The changed files that no case is known to run.
    other_files: tuple[str, ...]


@dataclass(frozen=True, kw_only=True)
class Setup:
    """What an end is measured with."""

    # If it has none, each suite runs in its own.
    environment: str | None = None
    # Versions to use in place of the installed ones, each as NAME==VERSION.
    packages: tuple[str, ...] = ()


@dataclass(frozen=True, kw_only=True)
class WorkingTree:
    """A checkout with all that is not committed in it."""

    sha: str  # of a commit that only the mirror has, unless nothing has changed
    head: Commit
    # Untracked files that are too large, and other repositories.
    left_out: tuple[str, ...] = ()

    @property
    def is_clean(self) -> bool:
        return self.sha == self.head.sha


@dataclass(frozen=True, kw_only=True)
class Sides:
    """What was measured as A and as B. A config with no repository has no commits."""

    a: Commit | None = None
    b: Commit | None = None
    setups: tuple[Setup, Setup] = (Setup(), Setup())
    working_tree: WorkingTree | None = None  # if that is B
    # The suites whose benchmarks came from the working tree, and not from the tracked branch.
    own_benchmarks: tuple[str, ...] = ()
    # An end is what the user has checked out, and they have changes that are not committed.
    omits_changes: bool = False


@dataclass(frozen=True)
class SuiteFailure:
    suite: str
    reason: str

    def __str__(self) -> str:
        return f"{self.suite}: {self.reason}"


@dataclass(frozen=True, kw_only=True)
class Comparison:
    sides: Sides = Sides()
    rows: tuple[Row, ...]
    failures: tuple[SuiteFailure, ...]  # suites that broke at B
    shared_failures: tuple[SuiteFailure, ...] = ()  # and those that fail alike at A
    # Suites that the time budget cut short, and those of them whose gaps keep it from passing.
    out_of_time: tuple[str, ...] = ()
    unmeasured: tuple[str, ...] = ()
    left_out: tuple[LeftOut, ...] = ()
    interrupted: bool = False
    # Commits that A has and B lacks.
    only_in_a: int = 0
    touched: Touched | None = None
    # How the two ends' packages differ, and which of their requirements are not met.
    packages: tuple[str, ...] = ()

    @property
    def times(self) -> list[Row]:
        return [row for row in self.rows if row.metric == Metric.VALUE and not row.series.is_test]

    @property
    def ratios(self) -> list[float]:
        """Of the times that both commits have."""
        reruns = (row.rerun for row in self.times if row.series.unit == "us")
        return [rerun.ratio for rerun in reruns if rerun and rerun.ratio]

    @property
    def geomean(self) -> float:
        return statistics.geometric_mean(self.ratios) if self.ratios else math.nan

    @property
    def has_blind_spot(self) -> bool:
        """Whether a case that was left out as untouched may run code that changed."""
        files = self.touched.other_files if self.touched and self.left_out else ()
        return not all(each.lower().endswith(PROSE) for each in files)

    @property
    def answer(self) -> Answer:
        if self.failures or any(row.verdict in WORSE for row in self.rows):
            return Answer.REGRESSION
        if self.unmeasured or is_unsettled(self.rows) or self.has_blind_spot:
            return Answer.INCONCLUSIVE
        compared = any(row.series.is_test or (row.rerun and row.rerun.good) for row in self.rows)
        return Answer.PASSED if compared else Answer.EMPTY
