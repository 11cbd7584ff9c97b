"""Nights, the runs that they produce, and the commits that they measure."""

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from enum import StrEnum
from typing import Literal

from nightbench import __version__
from nightbench.records import FORMAT_VERSION
from nightbench.records.aliases import Alias
from nightbench.records.plans import Plan
from nightbench.records.results import TIMED_NOTHING, UNKNOWN, Header, Result, Status

# The name under which the tracked repository is pinned, beside any further ones.
MAIN = "main"
# The `source` of a run that nightbench measured itself. An imported run has its format's name.
PIPELINE = "pipeline"

# "passing" is a temporary run, which measures nothing into the history.
Purpose = Literal["night", "backfill", "passing"]
Pins = Mapping[str, str]  # repository name -> full SHA
# Ends the id of a run that stands in for one that did not come back.
ABSENT_ENDING = ".absent"
# Starts the note of a run whose suite needs a package or a GPU that the machine lacks.
SET_ASIDE = "Set aside"
MEASURED_NOTHING = "missing: the suite ran, and measured nothing"
# In a run's environment, these start the keys of digests of its suite's files and settings.
SUITE_FILE, SUITE_SETTINGS = "file ", "config "


def branch_name(ref: str) -> str:
    """One name for `release`, `origin/release`, `refs/heads/release` and the like."""
    return re.sub(r"^((refs/)?heads/|((refs/)?remotes/)?origin/|(refs/)?remotes/)", "", ref)


def why_nothing(results: Sequence[Result], header: Header) -> str:
    """The failure of a suite that gave neither a value nor a verdict on any case, or else ""."""
    idle = (r for r in results if r.status == Status.UNSUPPORTED or r.reason == TIMED_NOTHING)
    reasons = Counter(each.reason or each.status for each in idle)
    if reasons.total() < max(len(results), len(header.planned)):
        return ""
    why = [f"{reason} ({n:,} of {len(results):,} results)" for reason, n in reasons.most_common(1)]
    return ": ".join([MEASURED_NOTHING, *why])


class Cause(StrEnum):
    """The stored reason for a failure starts with one of these, and a colon."""

    BUILD = "build"
    CRASH = "crash"
    TIMEOUT = "timeout"
    OUT_OF_MEMORY = "out of memory"
    INVALID_VALUE = "invalid value"
    MISSING = "missing"

    @classmethod
    def of(cls, reason: str) -> "Cause | None":
        return next((cause for cause in cls if cause == reason.partition(":")[0]), None)


@dataclass(frozen=True, kw_only=True)
class Night:
    """One pass of the pipeline. Every ref is resolved here, once, before any work starts."""

    night_id: str
    project: str
    purpose: Purpose = "night"
    ref: str | None
    started_at: datetime
    pins: Pins
    # Where the configured ref stood, which a night with a ref of its own does not measure.
    branch_tip: str | None
    # The name of the branch that the configured ref stands for, if it stands for one.
    tracked_branch: str | None = None
    # Set if it measures another branch, which has a history and incidents of its own.
    branch: str | None = None
    # Where that branch, or a commit at which the tracked one never stood, left the tracked one.
    forked_from: str | None = None
    case_pins: Pins  # by suite, for suites whose cases come from a ref
    assignments: tuple[tuple[str, str], ...]  # (worker, suite), in the order of measuring
    plan: Plan = Plan()
    # Whether someone stopped it before it had measured all of its plan.
    interrupted: bool = False
    cases_of: str  # the night that holds the copy of cases from beside the config
    # A digest of how the config builds and measures, which every host must agree on.
    recipe: str = ""
    aliases: tuple[Alias, ...] = ()
    # The last night of a backfill, once planned, lists those of the commits before it.
    backfill: tuple[str, ...] | None = None
    # And every commit that it covers, oldest first, whenever each was measured.
    backfill_range: tuple[str, ...] = ()
    # The path of its DAG run in Airflow's UI, if it had one.
    dag_run: str | None = None
    format_version: int = FORMAT_VERSION

    @property
    def commit_sha(self) -> str | None:
        return self.pins.get(MAIN)

    @property
    def suites(self) -> list[str]:
        """Those that it measures, and those that it leaves out."""
        left_out = (each.suite for each in self.plan.left_out)
        return list(dict.fromkeys([*(suite for _, suite in self.assignments), *left_out]))

    def run_id(self, worker: str, suite: str) -> str:
        return f"{self.night_id}.{worker}.{suite}"


@dataclass(frozen=True, kw_only=True)
class Run:
    """One suite, at one commit, on one device: the manifest beside a run's raw files."""

    run_id: str = ""
    project: str = UNKNOWN
    suite: str = UNKNOWN
    device: str = UNKNOWN
    commit_sha: str | None = None
    measured_at: datetime | None = None
    source: str = PIPELINE
    night_id: str | None = None
    worker: str | None = None
    # If set, the run is one share of its suite, and the night's GPUs of this model have the rest.
    shard: str | None = None
    # The branch that it measured, which may be the tracked one.
    branch: str | None = None
    # As in its night. Such a run never enters the tracked branch's baseline, even after a merge.
    forked_from: str | None = None
    pins: Pins = field(default_factory=dict)
    environment: Mapping[str, str] = field(default_factory=dict)
    # Why the suite as a whole did not finish.
    failure: str = ""
    # Whether it was stopped or filtered, so that no case that it lacks has vanished.
    partial: bool = False
    # For how long it had its worker.
    seconds: float | None = None
    # What a reader should know about where the numbers came from.
    note: str = ""
    nightbench_version: str = __version__
    format_version: int = FORMAT_VERSION

    @property
    def is_absent(self) -> bool:
        """Whether it only stands in for a run that did not come back."""
        return self.run_id.endswith(f".{self.suite}{ABSENT_ENDING}")


@dataclass(frozen=True, kw_only=True)
class Point:
    """A place in a series: a run, or a commit that only a rerun has measured."""

    run_id: str = ""
    commit_sha: str | None = None
    night_id: str | None = None
    pins: Pins = field(default_factory=dict)

    @classmethod
    def of(cls, run: Run) -> "Point":
        return cls(
            run_id=run.run_id, commit_sha=run.commit_sha, night_id=run.night_id, pins=run.pins
        )

    @classmethod
    def at(cls, pins: Pins) -> "Point":
        return cls(commit_sha=pins.get(MAIN), pins=pins)


@dataclass(frozen=True, kw_only=True)
class StageTime:
    """How long one task of a night took. The table `stages` describes the fields."""

    stage: str
    worker: str | None
    suite: str | None
    started_at: datetime
    seconds: float
    gpu_seconds: float
    failed: bool


@dataclass(frozen=True, kw_only=True)
class Commit:
    sha: str
    author: str = ""
    subject: str = ""
    repository: str = MAIN
    email: str = ""  # the author's


@dataclass(frozen=True, kw_only=True)
class Placement:
    """Where a measured commit stands in the ancestry of the tracked ref."""

    project: str
    commit_sha: str
    # Counted from the root. A commit off the branch has the position at which it left it.
    position: int
    on_branch: bool
    author: str
    subject: str


@dataclass(frozen=True, kw_only=True)
class Ref:
    """A branch or a tag, and where it last stood."""

    project: str
    name: str
    kind: Literal["tracked", "branch", "tag"]
    commit_sha: str


@dataclass(frozen=True, kw_only=True)
class Expectation:
    """The outcome of one data-quality check on one run."""

    name: str
    passed: bool
    failures: int


@dataclass(frozen=True, kw_only=True)
class Rejection:
    """A row that could not be trusted, kept as it came."""

    reason: str
    content: str
