"""What one process of a rerun gave."""

import math
from collections.abc import Mapping, Sequence, Set
from dataclasses import dataclass, field, replace
from functools import cached_property

from nightbench.checks import curves
from nightbench.checks.failures import same_failure, signature
from nightbench.config import Detection
from nightbench.records.findings import Failure, Finding, Loss, Origin, Series
from nightbench.records.kinds import Kind
from nightbench.records.metrics import Metric
from nightbench.records.programs import CURVE, LOSS
from nightbench.records.results import FAILS, PASSES, Cell, Result, Status
from nightbench.records.runs import Cause
from nightbench.records.testing import holders_of

# How a case fails at a commit that does not have the code that it calls.
LACKS_THE_CODE = {
    f"crash: {name}" for name in ("ImportError", "ModuleNotFoundError", "AttributeError")
}


def failure_of(result: Result) -> Failure:
    return Failure(detail=result.reason, error_ratio=result.error_ratio)


def lacks_the_code(result: Result) -> bool:
    return result.status == Status.ERROR and signature(result.reason) in LACKS_THE_CODE


@dataclass(frozen=True)
class Sample:
    """One pass over the cases."""

    results: Mapping[Series, Result] = field(default_factory=dict)
    # Why the suite as a whole did not finish.
    failure: str = ""
    # The commit could not run these as they are now, so their results come from its own benchmarks.
    from_own_benchmarks: Set[Series] = frozenset()
    # Earlier packages or lines were mixed in, which may crash a case for reasons of their own.
    is_mixture: bool = False
    has_fixed_control: bool = False

    @property
    def built(self) -> bool:
        return Cause.of(self.failure) != Cause.BUILD

    def value(
        self, series: Series, metric: Metric = Metric.VALUE, control_us: float | None = None
    ) -> float | None:
        """None unless the result can be trusted. With `control_us`, scaled to that control."""
        result = self.results.get(series)
        if result is None or result.status not in PASSES:
            return None
        if metric.spec.timed and (result.status != Status.OK or result.tainted):
            return None
        value = metric.spec.read(result)
        if value and control_us:
            value = value / result.control_us * control_us if result.control_us else None
        return value if value is not None and math.isfinite(value) else None

    def curve(self, series: Series) -> curves.Curve:
        """Of a program's loss. It is empty for any other series."""
        result = self.results.get(series) if series.case == LOSS else None
        return result.details.get(CURVE, ()) if result else ()

    def passes(self, series: Series) -> bool:
        return series in self.results and self.results[series].status in PASSES

    def of_test(self, series: Series) -> Result | None:
        """Its own result, or that of the file or class which could not be collected."""
        holders = (replace(series, case=each) for each in holders_of(series.case))
        return self.results.get(series) or next(
            (found for each in holders if (found := self._by_cell.get(each.cell))), None
        )

    @cached_property
    def _by_cell(self) -> dict[Cell, Result]:
        return {series.cell: result for series, result in self.results.items()}

    def _test_shows(self, finding: Finding) -> bool | None:
        """A commit that lacks a test, or skips it, does not fail it."""
        result = self.of_test(finding.series)
        if result is None and self.failure:
            return None
        status = result.status if result else Status.MISSING
        if finding.is_dropped_test:
            return status not in (*PASSES, *FAILS)
        if not result or status not in FAILS:
            return False
        is_strict = self.is_mixture or finding.origin == Origin.CHANGED_FAILURE
        if is_strict or result.case != finding.series.case or lacks_the_code(result):
            return self._is_alike(failure_of(result), finding)
        return True

    def shows(self, finding: Finding, detection: Detection) -> bool | None:
        """Whether it fails as in the finding. None if another failure may hide that."""
        series, loss = finding.series, finding.failure.loss
        if self.is_mixture and not self.built and Cause.of(finding.failure.detail) != Cause.BUILD:
            return None  # The build needs something that was taken away, which shows nothing.
        if series.whole_suite:
            return self._is_alike(Failure(detail=self.failure), finding) if self.failure else False
        if series.is_test:
            return self._test_shows(finding)
        if (result := self.results.get(series)) is None:
            return True if finding.kind == Kind.MISSING and not self.failure else None
        if finding.failure.curves:
            curve = self.curve(series)
            return curves.differs(curve, *finding.failure.curves) if curve else None
        if finding.kind == Kind.LIMIT:
            value = self.value(series)
            return None if value is None else bool(detection.broken_limit(series, value))
        if loss == Loss.VANISHED or result.status in PASSES:
            return loss == Loss.UNTIMED and result.status == Status.VERIFIED_ONLY
        if str(result.status) != finding.kind:
            return None
        # The words of a wrong result or a crash may vary, so they count only where they must.
        is_crash_of_mixture = self.is_mixture and result.status == Status.ERROR
        if is_crash_of_mixture or finding.origin == Origin.CHANGED_FAILURE:
            return self._is_alike(failure_of(result), finding)
        return True

    @staticmethod
    def _is_alike(failure: Failure, finding: Finding) -> bool | None:
        """Another failure is the good side of a changed one, and otherwise hides the answer."""
        if same_failure(failure, finding.failure):
            return True
        return False if finding.origin == Origin.CHANGED_FAILURE else None


Pair = tuple[Sample, Sample]
Pairs = Sequence[Pair]


def same_benchmark(pair: Pair, series: Series) -> bool:
    """Whether both commits are known to have run the same version of the case."""
    old, new = (sample.results.get(series) for sample in pair)
    if not (old and new and old.version == new.version):
        return False
    return bool(old.version) or not any(series in each.from_own_benchmarks for each in pair)
