"""Incidents, and what a night hands from stage to stage on the way to them."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import datetime
from enum import StrEnum

from nightbench.records import FORMAT_VERSION
from nightbench.records.findings import Finding, Series
from nightbench.records.findings import State as FindingState
from nightbench.records.kinds import Kind
from nightbench.records.plans import LeftOut
from nightbench.records.runs import Commit


class State(StrEnum):
    OPEN = "open"
    ACKNOWLEDGED = "acknowledged"
    MUTED = "muted"
    ACCEPTED = "accepted"
    RESOLVED = "resolved"


@dataclass(frozen=True, kw_only=True)
class Incident:
    """Findings with one cause."""

    id: str
    project: str
    kind: Kind
    state: State = State.OPEN
    opened_at: datetime
    # The other branch or the old commit at which it was found. It then applies to that alone.
    ref: str | None = None
    first_bad: Commit | None = None
    culprit: Commit | None = None
    # The tracked branch did not have the culprit at the last night.
    unmerged: bool = False
    findings: tuple[Finding, ...]
    # Why someone acknowledged, muted or accepted it, and who that was.
    reason: str = ""
    triaged_by: str = ""
    muted_until: datetime | None = None
    resolved_at: datetime | None = None
    # The state in which people were last notified of it.
    told: State | None = None

    @property
    def is_active(self) -> bool:
        return self.state in (State.OPEN, State.ACKNOWLEDGED)

    @property
    def is_silenced(self) -> bool:
        return self.state in (State.MUTED, State.ACCEPTED)

    @property
    def needs_alert(self) -> bool:
        return self.state == State.OPEN and self.told != State.OPEN

    @property
    def is_good_news(self) -> bool:
        if self.ref:
            return False
        if self.kind == Kind.FASTER:
            return self.told is None
        fixed = any(each.state == FindingState.FIXED for each in self.findings)
        return fixed and self.state == State.RESOLVED and self.told == State.OPEN


@dataclass(frozen=True, kw_only=True)
class DroppedTest:
    """One that is newly skipped, expected to fail or gone, as someone meant it to be."""

    series: Series
    reason: str
    # The commit that edited it or, if its parameters or the config changed, the one that was run.
    commit: Commit | None = None


@dataclass(frozen=True, kw_only=True)
class Judgement:
    """What history says of a night, before any rerun."""

    # The new ones, the watched ones, and those of incidents that have changed or need more work.
    findings: tuple[Finding, ...]
    # The workers that have something to investigate.
    workers: tuple[str, ...] = ()
    # The incidents that the night's commit does not have, or has fixed.
    absent: tuple[str, ...] = ()
    at_head: bool
    # Set for an off-branch run, which measured another branch or an old commit.
    ref: str | None = None
    # Whether `ref` is a branch, whose later nights go on from this one.
    is_branch: bool = False
    # At the head: the refs whose incidents end, since they are no branch or were deleted or merged.
    closed_refs: tuple[str, ...] = ()
    # Whether a slowdown seems to be fixed, and it takes more runs to be sure.
    recovering: bool = False
    counts: Mapping[str, int] = field(default_factory=dict)  # results, by status
    test_counts: Mapping[str, int] = field(default_factory=dict)  # those of them that are tests
    dropped_tests: tuple[DroppedTest, ...] = ()
    tainted: int = 0
    too_little_history: int = 0  # series
    no_direction: int = 0  # series of a metric for which it is unknown which way is better
    idle_limits: tuple[str, ...] = ()  # the case patterns of limits that match no series
    failed_suites: tuple[str, ...] = ()
    left_out: tuple[LeftOut, ...] = ()
    # Runs of earlier nights that are judged for the first time.
    late_runs: tuple[str, ...] = ()
    format_version: int = FORMAT_VERSION


@dataclass(frozen=True, kw_only=True)
class Backlog:
    """What a project's nights remember beside their incidents."""

    # The findings that are open and not reported.
    watched: tuple[Finding, ...] = ()
    # Those of each other branch, and the suspects that the latest run of any other ref left.
    at_refs: Mapping[str, tuple[Finding, ...]] = field(default_factory=dict)
    # Runs that a later night judged, because their own did not.
    late_runs: tuple[str, ...] = ()
    format_version: int = FORMAT_VERSION


@dataclass(frozen=True, kw_only=True)
class Outcome:
    """How a night ended."""

    ref: str | None = None  # as in its judgement
    counts: Mapping[str, int]
    test_counts: Mapping[str, int] = field(default_factory=dict)
    dropped_tests: tuple[DroppedTest, ...] = ()
    tainted: int = 0
    too_little_history: int = 0
    no_direction: int = 0
    idle_limits: tuple[str, ...] = ()
    failed_suites: tuple[str, ...]
    left_out: tuple[LeftOut, ...] = ()
    incidents: tuple[Incident, ...]  # those that are active at the night's commit
    good_news: tuple[Incident, ...] = ()
    # For a backfill, the improvements in its range and what was fixed again.
    in_range: tuple[Incident, ...] = ()
    # The night's suspects that its reruns cleared, or could not settle.
    dismissed: tuple[Finding, ...] = ()
    shifts: tuple[Finding, ...] = ()  # the watched findings that have lasted
    # Whether another night at the same commit could settle a suspect, a bisection or a fix.
    unsettled: bool = False
    format_version: int = FORMAT_VERSION
