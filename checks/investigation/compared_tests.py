"""`compare`'s verdicts on a suite of tests. One pair settles each test that is alike at both."""

import math
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property

from nightbench.checks.failures import same_failure
from nightbench.checks.history.precision import is_notable
from nightbench.checks.investigation import failure_rates, paired
from nightbench.checks.investigation.comparison import REPEATED_CRASHES, UNCHANGED, SuiteComparison
from nightbench.checks.investigation.paired import PairedTest
from nightbench.checks.investigation.samples import Pairs, Sample, failure_of
from nightbench.records.comparison import NOT_COMPARED, Row
from nightbench.records.findings import Series
from nightbench.records.kinds import Kind
from nightbench.records.metrics import Metric
from nightbench.records.reruns import Obstacle, Verdict
from nightbench.records.results import FAILS, PASSES, Result, Status
from nightbench.records.testing import function_of

PASSED = "it passes at both commits"
METRICS = (Metric.RELATIVE_ERROR, Metric.DURATION)


@dataclass(eq=False)
class TestComparison(SuiteComparison):
    # Whether the test of this name is edited between the commits.
    is_edited: Callable[[str], bool] = lambda name: False
    # The places of the pairs that ran the whole suite.
    _whole: list[int] = field(default_factory=lambda: [0])
    _needs_company: bool = False

    def undecided(self, pairs: Pairs) -> Collection[Series] | None:
        self.pairs, (old, new) = pairs, pairs[-1]
        if new.failure and not new.results:
            self._whole.append(len(pairs))
            return () if new.built and len(pairs) < REPEATED_CRASHES else None
        if not self.rows:
            self._whole, self._first = [len(pairs) - 1], (old, new)
            self._open = [
                each for each in {**old.results, **new.results} if self.wants(*each.names)
            ]
        self._needs_company = False
        self.rows |= {series: self._rows_of(series) for series in self._open}
        self._open = set(filter(self._needs_more, self._open))
        if self._needs_company:
            self._whole.append(len(pairs))
            return ()
        return self._open or None

    def _needs_more(self, series: Series) -> bool:
        return any(row.reason == Obstacle.NOISE and row.looks_worse for row in self.rows[series])

    def is_unmeasured(self, is_cut_short: bool) -> bool:
        return is_cut_short and not self.rows

    def _rows_of(self, series: Series) -> list[Row]:
        old, new = (sample.of_test(series) for sample in self._first)
        row = Row(series=series, verdict=NOT_COMPARED)
        if new and new.status in FAILS:
            if old and old.status in FAILS and same_failure(failure_of(old), failure_of(new)):
                return [replace(row, reason="it fails at both commits")]
            return [self._of_failure(row, new)]
        if not (new and new.status in PASSES):
            return [self._of_dropped(row, old, new)]
        if not (old and old.status in PASSES):
            return [replace(row, verdict="fixed" if old and old.status in FAILS else "new")]
        changes = [found for metric in METRICS for found in self._of_metric(series, metric)]
        return changes or [replace(row, verdict=UNCHANGED, reason=PASSED)]

    def _of_dropped(self, row: Row, old: Result | None, new: Result | None) -> Row:
        name, reason = row.series.case, new.reason if new else "gone"
        if not (old and old.status in PASSES) or (not new and self._first[1].failure):
            return replace(row, reason=reason)
        if self.is_edited(name) or (not new and function_of(name) in self._with_newcomers):
            return replace(row, reason=f"the test was edited, and is {reason}")
        return replace(row, verdict=new.status if new else Status.MISSING, reason=reason)

    @cached_property
    def _with_newcomers(self) -> set[str]:
        old, new = self._first
        return {function_of(each.case) for each in new.results.keys() - old.results.keys()}

    def _of_failure(self, row: Row, result: Result) -> Row:
        def fails(sample: Sample) -> bool | None:
            if (found := sample.of_test(row.series)) is None:
                return None if sample.failure else False
            return found.status in FAILS and same_failure(failure_of(found), failure_of(result))

        tries = [(fails(a), fails(b)) for a, b in self.pairs[self._whole[0] :]]
        found = failure_rates.of_tries([old for old, _ in tries], [new for _, new in tries])
        in_suite = [tries[n - self._whole[0]] for n in self._whole if n < len(self.pairs)]
        doubt = replace(row, verdict=Verdict.INCONCLUSIVE, looks_worse=True, may_be_worse=True)
        if found.verdict == Verdict.CONFIRMED:
            kind = Kind.FLAKY if found.fails_now_and_then else result.status
            return replace(row, verdict=kind, reason=result.reason)
        needs_company = found.failed == (0, len(in_suite)) and {*in_suite} == {(False, True)}
        if found.obstacle and not (needs_company and found.tries > failure_rates.AT_BOTH):
            is_over = found.failed[1] == 1 and len(in_suite) > 1
            if not is_over:
                return replace(doubt, reason=found.obstacle)
        if needs_company:
            if len(in_suite) >= failure_rates.AT_BOTH:
                reason = f"only among the other tests: {result.reason}"
                return replace(row, verdict=result.status, reason=reason)
            self._needs_company = True
            return replace(doubt, reason=Obstacle.NOISE)
        before, after = found.failed
        return replace(
            row, reason=f"it is flaky: it failed {before} and {after} of {found.tries} times"
        )

    def _of_metric(self, series: Series, metric: Metric) -> Iterator[Row]:
        old, new = (sample.value(series, metric) for sample in self._first)
        if not (old and new and new / old > 1 + self.detection.threshold(series, metric)):
            return
        shares = [sample.results[series].error_ratio or 0 for sample in self._first]
        if metric == Metric.RELATIVE_ERROR and not is_notable(new / old, *shares):
            return
        # An edit may have given it other inputs. But one that only loosens it hides a loss.
        is_loosened = (
            metric == Metric.RELATIVE_ERROR and shares[1] < (shares[0] or math.inf) * new / old / 2
        )
        if not is_loosened and self.is_edited(series.case):
            return
        test = PairedTest(series=series, metric=metric, detection=self.detection)
        found = test.of_pairs(later := self.pairs[self._whole[0] + 1 :])
        row = Row(series=series, metric=metric, verdict=metric.spec.kind, rerun=found)
        if found.verdict == Verdict.CONFIRMED:
            yield row
        elif found.verdict == Verdict.INCONCLUSIVE and len(later) < paired.ANALYSES[-1]:
            rerun = found if found.good else None
            yield replace(
                row,
                verdict=found.verdict,
                rerun=rerun,
                reason=Obstacle.NOISE,
                looks_worse=True,
                may_be_worse=True,
            )
