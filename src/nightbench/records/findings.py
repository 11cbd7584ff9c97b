"""A finding is a change or a failure in one series. Each stage of a night fills in one part."""

import math
from dataclasses import dataclass, field, replace
from enum import IntEnum, StrEnum
from typing import Any, Self

from nightbench.records.explanations import Explanation
from nightbench.records.kinds import Kind
from nightbench.records.metrics import Metric
from nightbench.records.packages import PackageChange, PackageSearch
from nightbench.records.reruns import Bisection, Rerun, Verdict
from nightbench.records.results import WHOLE_SUITE, Cell
from nightbench.records.runs import Commit, Point
from nightbench.records.scale import Scale


def relative_change(before: float | None, after: float | None) -> float | None:
    """0.1 for a value that grew by a tenth, and None for a change from zero."""
    return (after - before) / abs(before) if before and after is not None else None


@dataclass(frozen=True, kw_only=True)
class Series(Cell):
    """Identifies the results of one project that are comparable with each other."""

    suite: str
    device: str
    version: str = ""
    unit: str = "us"
    # The names under which its suite gives the case, where those are not `case`.
    recorded: tuple[str, ...] = field(default=(), compare=False, repr=False)

    @property
    def names(self) -> tuple[str, ...]:
        return self.case, *self.recorded

    @property
    def whole_suite(self) -> bool:
        """Whether it stands for a whole suite on one worker, which `backend` then names."""
        return self.case == WHOLE_SUITE


class Origin(StrEnum):
    """What made it a finding."""

    STEP = "step"  # the series moved to another level
    DRIFT = "drift"  # it got worse gradually
    COUNT = "count"  # a count or a kernel's time rose, though the total did not stand out
    NEW_SERIES = "new series"  # it continues another series, with which it cannot be compared
    REMAINDER = "remainder"  # the part of a change that a culprit does not account for
    RELAPSE = "relapse"  # a closed finding is there again
    FAILURE = "failure"
    CHANGED_FAILURE = "changed failure"  # it was failing already, in another way or far less badly


class State(StrEnum):
    """What is known of it. checks/incidents/states.py has the transitions."""

    SUSPECT = "suspect"  # no measurement accounts for it yet
    NOT_REPRODUCED = "not reproduced"  # a rerun shows it at neither commit
    SHIFT = "shift"  # a rerun shows it at both
    UNEXPLAINED = "unexplained"  # reported on the strength of history alone
    CONFIRMED = "confirmed"  # a rerun shows it between two commits, or two sets of packages
    ENVIRONMENT = "environment"  # it lasts, and no commit caused it
    FLAKY = "flaky"  # a failure that comes and goes
    DISMISSED = "dismissed"  # it ended before it was reported
    FIXED = "fixed"
    RETIRED = "retired"  # its series, suite or branch is no longer tracked


WATCHED = (State.SUSPECT, State.NOT_REPRODUCED, State.SHIFT)
OVER = (State.DISMISSED, State.FIXED, State.RETIRED)


class Strength(IntEnum):
    """How strongly history alone speaks for it."""

    ONE_RUN = 1
    REPEATED = 2
    CHANGE_POINT = 3
    LARGE = 4  # it fails, or it is well beyond its noise and has lasted
    PERSISTENT = 5  # and too long for a spell of noise


@dataclass(frozen=True, kw_only=True)
class Change:
    """How a metric moved. It is empty for a failure."""

    before: float | None = None
    after: float | None = None
    interval: tuple[float, float] | None = None  # of after over before
    bigger_is_better: bool = False
    tolerance: float | None = None  # as in its scale
    # If set, it was found in the ratio to the control, and values are scaled to this control time.
    control_us: float | None = None
    spread: float = 0  # the series' noise, as a standard deviation on its scale
    exact: bool = False  # the series repeats exactly
    # The runs around the first bad one, any of which may be the true start.
    nearby: tuple[str, ...] = ()

    @property
    def relative(self) -> float | None:
        return relative_change(self.before, self.after)

    @property
    def levels(self) -> tuple[float, float]:
        assert self.before is not None and self.after is not None
        return self.before, self.after

    @property
    def scale(self) -> Scale:
        return Scale.of(self.levels, self.bigger_is_better, self.tolerance)

    @property
    def size(self) -> float:
        """How much worse it got, on its scale: usually the logarithm of a ratio."""
        if self.before is None or self.after is None:
            return 0
        if min(self.levels) > 0 and not self.tolerance:  # the same, without NumPy's overhead
            return math.log(self.after / self.before) * (-1 if self.bigger_is_better else 1)
        before, after = self.scale.cost(self.levels)
        return float(after - before)

    def sized(self, size: float, before: float | None = None) -> Self:
        """A change of this size, from its own old level or from another."""
        start = self.levels[0] if before is None else before
        return replace(self, before=start, after=self.scale.worsened(start, size), interval=None)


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
    error_ratio: float | None = None
    # The series has both passed and failed at one commit.
    intermittent: bool = False
    # For a program's loss, which is no failure by itself: its curve before, and after.
    curves: tuple[tuple[float, ...], tuple[float, ...]] | None = None
    # For a test: the longest that it has taken to pass.
    longest_us: float | None = None
    # And in how many of its recent runs it failed, and how many those are.
    record: tuple[int, int] | None = None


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
    # The other environments in which the same case was measured, and is as it was.
    spared: tuple[str, ...] = ()


@dataclass(frozen=True, kw_only=True)
class Chart:
    """Some values from before a change, and the latest since."""

    past: tuple[float, ...] = ()
    since: tuple[float, ...] = ()


@dataclass(frozen=True, kw_only=True)
class Investigation:
    """Where to look for the cause, how far that has come, and what it has shown."""

    # Pairs of a good point and a bad one between which the cause may lie, the likeliest first.
    spans: tuple[tuple[Point, Point], ...] = ()
    # How many of the planner's reruns of these have an answer.
    reruns_done: int = 0
    # For how many nights in a row it was tried and got no further.
    stalled: int = 0
    # The one that says most.
    rerun: Rerun | None = None
    bisection: Bisection | None = None
    package_search: PackageSearch | None = None
    explanation: Explanation | None = None


@dataclass(frozen=True, kw_only=True)
class Finding:
    id: str = ""  # given by the night that makes it
    kind: Kind
    origin: Origin
    state: State = State.SUSPECT
    strength: Strength = Strength.ONE_RUN
    series: Series
    metric: Metric = Metric.VALUE
    last_good: Point | None = None
    first_bad: Point
    # The run at which the change point or the failure was detected.
    detected: Point | None = None
    # The first run that no longer showed it.
    returned: Point | None = None
    runs: int = 1  # for how many it has lasted
    worker: str | None = None
    change: Change = field(default_factory=Change)
    failure: Failure = Failure()
    context: Context = Context()
    chart: Chart = Chart()
    investigation: Investigation = Investigation()

    @property
    def key(self) -> tuple[Series, Metric]:
        return self.series, self.metric

    @property
    def is_failing_test(self) -> bool:
        """Always, or now and then."""
        return self.series.is_test and self.kind in (Kind.INCORRECT, Kind.ERROR, Kind.FLAKY)

    @property
    def is_dropped_test(self) -> bool:
        """Whether it is a test that is skipped, expected to fail or gone."""
        return self.series.is_test and self.kind in (Kind.UNSUPPORTED, Kind.MISSING)

    @property
    def is_watched(self) -> bool:
        """Whether it is open, and not in an incident."""
        return self.state in WATCHED

    @property
    def is_reported(self) -> bool:
        """Whether it belongs in an incident."""
        return self.state not in (*WATCHED, State.DISMISSED)

    @property
    def is_over(self) -> bool:
        return self.state in OVER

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
    def guilty_requirements(self) -> tuple[PackageChange, ...]:
        """The packages through which its culprit commit has caused it."""
        search = self.bisection.packages if self.bisection else None
        return search.culprits if search and search.exact else ()

    @property
    def is_traced(self) -> bool:
        """Whether its one commit, or its one upgrade of packages, is known."""
        search = self.investigation.package_search
        return bool(self.culprit or (search and search.exact))

    @property
    def explanation(self) -> Explanation | None:
        return self.investigation.explanation

    @property
    def has_lines(self) -> bool:
        return bool(self.explanation and self.explanation.has_lines)

    def knowing(self, **learned: Any) -> Self:
        """With these fields of its investigation replaced."""
        return replace(self, investigation=replace(self.investigation, **learned))
