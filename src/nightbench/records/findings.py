"""What judging finds, and the incidents that findings are grouped into."""

from collections.abc import Mapping
from dataclasses import dataclass
from datetime import datetime
from enum import StrEnum

from nightbench.records.results import Cell
from nightbench.records.runs import Commit


class Kind(StrEnum):
    """In the order in which people want to hear of them."""

    INCORRECT = "incorrect"
    ERROR = "error"
    MISSING = "missing"
    SLOWER = "slower"
    MEMORY = "memory"
    FLAKY = "flaky"
    UNSUPPORTED = "unsupported"
    PRECISION = "precision"
    ENVIRONMENT = "environment"
    FASTER = "faster"


class State(StrEnum):
    OPEN = "open"
    RESOLVED = "resolved"


@dataclass(frozen=True, kw_only=True)
class Series(Cell):
    """Like against like, within one project."""

    suite: str
    device: str
    version: str = ""
    unit: str = "us"


@dataclass(frozen=True, kw_only=True)
class Point:
    """A run, as a place in a series."""

    run_id: str
    commit_sha: str | None


@dataclass(frozen=True, kw_only=True)
class Finding:
    kind: Kind
    series: Series
    first_bad: Point
    last_good: Point | None = None
    before: float | None = None
    after: float | None = None
    detail: str = ""

    @property
    def change(self) -> float | None:
        """The relative change: 0.1 for a value that grew by a tenth."""
        return self.after / self.before - 1 if self.before and self.after is not None else None


@dataclass(frozen=True, kw_only=True)
class Incident:
    """Findings with one cause."""

    id: str
    project: str
    kind: Kind
    state: State = State.OPEN
    opened_at: datetime
    first_bad: Commit | None
    findings: tuple[Finding, ...]
    # The night whose email announced it.
    told_in: str | None = None


@dataclass(frozen=True, kw_only=True)
class Outcome:
    """How a night ended."""

    counts: Mapping[str, int]  # results, by status
    failed_suites: tuple[str, ...]
    incidents: tuple[Incident, ...]  # those still open
