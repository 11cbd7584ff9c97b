"""What measuring again adds to a finding: a rerun of two commits, and a bisection."""

import statistics
from dataclasses import dataclass
from enum import StrEnum

from nightbench.records.packages import PackageChange, PackageSearch
from nightbench.records.runs import Commit, Pins

# What a rerun compares: the good side, and the bad one.
Span = tuple[Pins, Pins]


class Verdict(StrEnum):
    CONFIRMED = "confirmed"
    NOT_REPRODUCED = "not reproduced"
    INCONCLUSIVE = "inconclusive"


class Obstacle(StrEnum):
    """Why a rerun is inconclusive."""

    OUT_OF_TIME = "the time budget for reruns ran out"
    NO_BUILD = "one of the commits does not build now"
    TAINTED = "no untainted value came from both commits"
    CANNOT_RUN = "one of the commits cannot run the benchmark as it is now"
    EDITED = "the commits have different versions of the case"
    OTHER_FAILURE = "another failure hides it"
    NOISE = "the measurements were too noisy to tell"
    RETUNED = "an autotuner chose differently among the same candidates"
    SCREENED = "both commits ran the same code, and measuring stopped with no sign of a change"


@dataclass(frozen=True, kw_only=True)
class Rerun:
    """Two commits, measured in turn on one GPU. Each value comes from a process of its own."""

    verdict: Verdict
    span: Span | None = None
    # Whether the whole suite ran, as it does in a night.
    in_suite: bool = False
    good: tuple[float, ...] = ()
    bad: tuple[float, ...] = ()
    # How much worse the bad side is, on the metric's scale. The margin needs four pairs.
    size: float = 0
    margin: float | None = None
    # The same as bad over good, if every value is positive.
    ratio: float | None = None
    interval: tuple[float, float] | None = None
    # If set, each value is scaled as if its process's control had taken this time.
    control_us: float | None = None
    # The good commit shows the finding too, so its cause lies outside the commits.
    at_both: bool = False
    # Both commits ran the same code, and the answer rests on that as well as on the values.
    screened: bool = False
    # For a test: how often it ran at each commit, and how often it failed at the good and the bad.
    tries: int = 0
    failed: tuple[int, int] = (0, 0)
    # The tests that ran in its process, without which it does not fail.
    company: tuple[str, ...] = ()
    obstacle: Obstacle | None = None
    note: str = ""

    @property
    def before_and_after(self) -> tuple[float, float]:
        """The good commit's median, and what the ratio makes of it."""
        before = statistics.median(self.good)
        return before, before * self.ratio if self.ratio else statistics.median(self.bad)

    @property
    def fails_now_and_then(self) -> bool:
        """At the bad commit."""
        return 0 < self.failed[1] < self.tries

    @property
    def remark(self) -> str:
        return self.note or self.obstacle or ""


@dataclass(frozen=True, kw_only=True)
class Probe:
    """One commit that a bisection measured."""

    commit: Commit
    verdict: str  # good, bad, or skipped with the reason
    values: tuple[float, ...] = ()


@dataclass(frozen=True, kw_only=True)
class Bisection:
    # The commits that may be to blame, oldest first.
    suspects: tuple[Commit, ...]
    # Set once a rerun has shown that it is bad and that its parent is good.
    culprit: Commit | None = None
    probes: tuple[Probe, ...] = ()
    note: str = ""
    # Where a later night goes on, if time ran out.
    resume: Span | None = None
    # The packages that the culprit changes through its requirements, and which of them did it.
    required: tuple[PackageChange, ...] = ()
    packages: PackageSearch | None = None
