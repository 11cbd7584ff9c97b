"""A finding is a change or a failure in one series. Each stage of a night fills in one part."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field, fields, replace
from enum import StrEnum
from typing import Any, Self

from nightbench.records.explanations import Explanation
from nightbench.records.kinds import Kind
from nightbench.records.metrics import METRIC_OF_KIND, Metric
from nightbench.records.packages import PackageChange, PackageSearch
from nightbench.records.reruns import Bisection, Rerun, Verdict
from nightbench.records.results import WHOLE_SUITE, Cell
from nightbench.records.runs import Cause, Commit, Pins, Run

# Values are compared by their ratio, in which a zero counts as this share of the largest.
ZERO = 0.001


def relative_change(before: float | None, after: float | None) -> float | None:
    """0.1 for a value that grew by a tenth, and None for growth from zero."""
    return after / before - 1 if before and before > 0 and after is not None else None


def reported_change(
    before: float, after: float, interval: tuple[float, float] | None
) -> tuple[float | None, tuple[float, float] | None]:
    """The relative change, and its interval unless a zero at either end makes that meaningless."""
    return relative_change(before, after), interval if min(before, after) > 0 else None


@dataclass(frozen=True, kw_only=True)
class Series(Cell):
    """Identifies the results of one project that are comparable with each other."""

    suite: str
    device: str
    version: str = ""
    unit: str = "us"

    @property
    def whole_suite(self) -> bool:
        """Whether it stands for a whole suite on one worker, which `backend` then names."""
        return self.case == WHOLE_SUITE


@dataclass(frozen=True, kw_only=True)
class Point:
    """A run, as a place in a series."""

    run_id: str
    commit_sha: str | None = None
    night_id: str | None = None
    pins: Pins = field(default_factory=dict)

    @classmethod
    def of(cls, run: Run) -> "Point":
        return cls(
            run_id=run.run_id, commit_sha=run.commit_sha, night_id=run.night_id, pins=run.pins
        )


@dataclass(frozen=True, kw_only=True)
class Change:
    """How a metric moved, according to history. It is empty for a failure."""

    before: float | None = None
    after: float | None = None
    interval: tuple[float, float] | None = None  # of after over before
    bigger_is_better: bool = False
    # If set, it was found in the ratio to the control, and values are scaled to this control time.
    control_us: float | None = None
    spread: float = 0  # the series' noise, as the standard deviation of its logarithm
    drift: bool = False
    # The runs around the first bad one, any of which may be the true start.
    nearby: tuple[str, ...] = ()
    # It is large enough, and has lasted long enough, to be reported without a culprit.
    overdue: bool = False
    # The series has no earlier value of its own, so only the rerun can say whether it changed.
    no_baseline: bool = False
    # It was suspected for a count or a kernel's time, and history has not seen its total move.
    by_count: bool = False

    @property
    def relative(self) -> float | None:
        return relative_change(self.before, self.after)

    @property
    def levels(self) -> tuple[float, float]:
        """Before and after, with a zero replaced so that both are positive."""
        assert self.before is not None and self.after is not None
        zero = ZERO * max(self.before, self.after)
        return self.before if self.before > 0 else zero, self.after if self.after > 0 else zero

    @property
    def size(self) -> float:
        """The relative change between its levels, or 0 if it is empty."""
        return 0 if self.before is None else self.levels[1] / self.levels[0] - 1

    @property
    def log_size(self) -> float:
        """The same for a halving as for a doubling."""
        return abs(math.log1p(self.size))


class Loss(StrEnum):
    """How a series stopped giving times, though its case reported no failure."""

    VANISHED = "vanished"
    UNTIMED = "untimed"
    TAINTED = "tainted"


@dataclass(frozen=True, kw_only=True)
class Failure:
    """How a case or a suite fails. It is empty for a change in a metric."""

    detail: str = ""
    loss: Loss | None = None
    # The series has both passed and failed at one commit.
    intermittent: bool = False
    # It was failing already, in another way or far less badly.
    replaces_failure: bool = False


@dataclass(frozen=True, kw_only=True)
class Context:
    """What else changed between the last good run and the first bad one."""

    environment: tuple[str, ...] = ()
    # The same case on other backends, and the control, where they moved too.
    controls: tuple[str, ...] = ()
    # Nearly every series of the suite moved.
    everywhere: bool = False
    # The cases, a file that they import, or their settings changed.
    suite_changed: bool = False
    # The case's counts and kernel times that rose, such as "launches: 21 → 22".
    counts: tuple[str, ...] = ()
    packages: tuple[PackageChange, ...] = ()


@dataclass(frozen=True, kw_only=True)
class Chart:
    """Some values from before a change, and the latest since."""

    past: tuple[float, ...] = ()
    since: tuple[float, ...] = ()


@dataclass(frozen=True, kw_only=True)
class Investigation:
    """Which commits to measure again, and what that showed."""

    # An earlier good run and the latest bad one, for when noise has hidden where it began.
    bracket: tuple[Point, Point] | None = None
    # The two ends of the rerun, where they are not the last good run and the first bad one.
    tested: tuple[Point, Point] | None = None
    rerun: Rerun | None = None
    bisection: Bisection | None = None
    package_search: PackageSearch | None = None
    explanation: Explanation | None = None


@dataclass(frozen=True, kw_only=True)
class Recovery:
    # The first run at which the finding was over.
    returned: Point | None = None
    # It is over because its series, suite or branch is no longer tracked, and not by a fix.
    retired: bool = False


@dataclass(frozen=True, kw_only=True)
class Finding:
    kind: Kind
    series: Series
    metric: Metric = Metric.VALUE
    first_bad: Point
    last_good: Point | None = None
    # The run at which history alone detected it. None for a suspect, which needs a rerun.
    raised: Point | None = None
    runs: int = 0  # for how many it has lasted
    worker: str | None = None
    change: Change = Change()
    failure: Failure = Failure()
    context: Context = Context()
    chart: Chart = Chart()
    investigation: Investigation = Investigation()
    recovery: Recovery = Recovery()

    def __post_init__(self) -> None:
        object.__setattr__(self, "metric", METRIC_OF_KIND.get(self.kind, self.metric))

    @classmethod
    def __get_pydantic_core_schema__(cls, source: Any, handler: Any) -> dict[str, Any]:
        """In files, and so for SQL, a finding is one flat object with the fields of its parts."""
        schema = handler(source)
        return {
            "type": "function-before",
            "function": {"type": "no-info", "function": _nested},
            "schema": schema,
            "serialization": {"type": "function-wrap", "function": _flat, "schema": schema},
        }

    @property
    def key(self) -> tuple[Series, Metric]:
        return self.series, self.metric

    @property
    def rerun(self) -> Rerun | None:
        return self.investigation.rerun

    @property
    def verdict(self) -> Verdict | None:
        return self.rerun.verdict if self.rerun else None

    @property
    def bisection(self) -> Bisection | None:
        return self.investigation.bisection

    @property
    def culprit(self) -> Commit | None:
        return self.bisection.culprit if self.bisection else None

    @property
    def guilty_packages(self) -> tuple[PackageChange, ...]:
        search = self.investigation.package_search
        return search.culprits if search else ()

    @property
    def explanation(self) -> Explanation | None:
        return self.investigation.explanation

    @property
    def is_over(self) -> bool:
        return self.recovery.returned is not None

    @property
    def ends(self) -> tuple[Point, Point]:
        """The good run and the bad one whose commits a rerun compares."""
        assert self.last_good
        return self.investigation.tested or (self.last_good, self._worst_run)

    @property
    def _worst_run(self) -> Point:
        return self.raised if self.change.drift and self.raised else self.first_bad

    @property
    def needs_rerun(self) -> bool:
        if not (self.last_good and self.last_good.commit_sha):
            return False
        if self.series.whole_suite:  # only a failed build is cheap enough to repeat
            return Cause.of(self.failure.detail) == Cause.BUILD
        if self.kind == Kind.MISSING:
            return self.failure.loss in (Loss.VANISHED, Loss.UNTIMED) and self.may_blame_a_commit
        if self.kind == Kind.FASTER:  # only a backfill has suspects of this kind
            return self.raised is None
        settled = self.kind in (Kind.FLAKY, Kind.ENVIRONMENT)
        return not (settled or self.failure.replaces_failure)

    @property
    def may_blame_a_package(self) -> bool:
        """Whether packages changed, and a rerun with their earlier versions could show it gone."""
        if not self.context.packages or self.verdict == Verdict.CONFIRMED or self.change.drift:
            return False
        settled = self.kind in (Kind.FLAKY, Kind.FASTER, Kind.MISSING) or self.is_over
        return not (settled or self.failure.replaces_failure)

    @property
    def needs_its_worker(self) -> bool:
        return self.needs_rerun or self.may_blame_a_package

    @property
    def may_blame_a_commit(self) -> bool:
        """False where what is known points away from the commits."""
        if self.guilty_packages:
            return False
        if self.verdict == Verdict.CONFIRMED:
            return True
        good, bad = self.last_good, self._worst_run
        same_code = good is not None and (good.commit_sha, good.pins) == (bad.commit_sha, bad.pins)
        if self.kind == Kind.FASTER:
            return not same_code
        if self.kind in (Kind.ENVIRONMENT, Kind.FLAKY) or self.verdict == Verdict.NOT_REPRODUCED:
            return False
        if self.rerun and self.rerun.at_both:
            return False
        return not (same_code or self.context.suite_changed or self.failure.loss == Loss.TAINTED)

    def to_test(self, ends: tuple[Point, Point] | None) -> Self:
        """The finding, ready for a new rerun between these two runs."""
        bracket = self.investigation.bracket
        return replace(self, investigation=Investigation(bracket=bracket, tested=ends))

    def with_rerun(self, rerun: Rerun) -> Self:
        return replace(self, investigation=replace(self.investigation, rerun=rerun))

    def with_bisection(self, bisection: Bisection | None) -> Self:
        return replace(self, investigation=replace(self.investigation, bisection=bisection))

    def with_package_search(self, search: PackageSearch) -> Self:
        return replace(self, investigation=replace(self.investigation, package_search=search))

    def with_explanation(self, explanation: Explanation) -> Self:
        return replace(self, investigation=replace(self.investigation, explanation=explanation))

    def over_at(self, point: Point | None, retired: bool = False) -> Self:
        """The finding, over from this run on. With None, it is not over."""
        return replace(self, recovery=Recovery(returned=point, retired=retired))


PARTS = {
    part.__name__.lower(): [each.name for each in fields(part)]
    for part in (Change, Failure, Context, Chart, Investigation, Recovery)
}


def _nested(stored: Any) -> Any:
    if not isinstance(stored, dict):
        return stored
    return stored | {
        part: {name: stored[name] for name in names if name in stored}
        for part, names in PARTS.items()
    }


def _flat(finding: Finding, serialise: Callable[[Finding], dict[str, Any]]) -> dict[str, Any]:
    nested = serialise(finding)
    for part in PARTS:
        nested |= nested.pop(part)
    return nested
