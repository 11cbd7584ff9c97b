"""`compare`'s verdicts on one suite, from pairs of runs of two commits."""

import math
import statistics
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import combinations

from nightbench.checks import curves
from nightbench.checks.failures import same_failure, signature
from nightbench.checks.investigation import likeness, paired
from nightbench.checks.investigation.paired import PairedTest
from nightbench.checks.investigation.samples import (
    Pairs,
    failure_of,
    lacks_the_code,
    same_benchmark,
)
from nightbench.config import Detection
from nightbench.records.comparison import GATE, NOT_COMPARED, Row, is_unsettled
from nightbench.records.findings import Series
from nightbench.records.job import Checks
from nightbench.records.kinds import Kind
from nightbench.records.metrics import Metric
from nightbench.records.reruns import Obstacle, Rerun, Verdict
from nightbench.records.results import PASSES, Result, Status

# The later analyses are only for series on which the whole comparison's answer depends.
ANALYSES = (*paired.ANALYSES, 22, 34)
# A result may be wrong only now and then, so this many pairs are checked, unless the same code ran.
CHECKED_PAIRS = 3
# A case that crashes so often at B, and never at A, has become flaky. A suite has failed.
REPEATED_CRASHES = 2
UNCHANGED = "unchanged"
# More pairs would not get past these.
FINAL_OBSTACLES = (Obstacle.CANNOT_RUN, Obstacle.SCREENED)
OTHER_METRICS = (Metric.MEAN, Metric.PEAK_MEMORY, Metric.ERROR_RATIO)


@dataclass(eq=False)
class SuiteComparison:
    """One suite's part of a comparison, as far as it has come."""

    detection: Detection
    # Whether the case of these names is to be judged. A command may run more than it is asked for.
    wants: Callable[..., bool]
    pairs: Pairs = ()
    rows: dict[Series, list[Row]] = field(default_factory=dict)
    # What the next processes must check.
    checks: Checks = Checks.NO_FRESH_INPUTS
    _open: Collection[Series] = ()
    _slower: Collection[tuple[str, str]] = ()

    def undecided(self, pairs: Pairs) -> Collection[Series] | None:
        """Judge the pairs so far. Returns what the next must measure, as `sequential` takes it."""
        self.pairs = pairs
        if self.checks == Checks.ALL or _is_less_precise(pairs):
            self.checks = Checks.ALL
        elif len(pairs) >= CHECKED_PAIRS:
            self.checks = Checks.NONE
        if not any(new.results for _, new in pairs) and pairs[-1][1].failure:
            return () if pairs[-1][1].built and len(pairs) < REPEATED_CRASHES else None
        seen = {series for pair in pairs for each in pair for series in each.results}
        # A screen is weak evidence, so what else the first pairs measure counts too.
        judged = seen if len(pairs) <= paired.ANALYSES[0] else self._open or seen
        ours = [series for series in judged if self.wants(*series.names)]
        tested = max(len(self.rows), len(ours))
        self.rows |= {series: _rows_of(series, pairs, self.detection, tested) for series in ours}
        rows = (row for each in self.rows.values() for row in each)
        self._slower = {_case_of(row.series) for row in rows if row.verdict == Kind.SLOWER}
        self._open = set(filter(self._needs_more, ours))
        return (() if self._keeps_company() else self._open) if self._open else None

    def _keeps_company(self) -> bool:
        """A slowdown may need the cases before it, so what looks slower is not measured alone."""
        rows = [row for series in self._open for row in self.rows[series]]
        if len(self.pairs) >= CHECKED_PAIRS:
            return any(row.looks_worse for row in rows)
        if not any(map(self._is_screened, self.rows)):
            return True
        # So may a failure. And so few pairs give only a rough size.
        return any(not row.rerun or _is_halfway(row) for row in rows)

    def _is_screened(self, series: Series) -> bool:
        """Whether it needs no further check. Other code on the host may be wrong now and then."""
        is_unchanged = [row.verdict for row in self.rows[series]] == [UNCHANGED]
        return is_unchanged and likeness.has_the_same_host_code(series, self.pairs)

    def _needs_more(self, series: Series) -> bool:
        rows, count = self.rows[series], len(self.pairs)
        if count < CHECKED_PAIRS:
            is_done = self._is_screened(series) or _is_unsupported(series, self.pairs)
            return not is_done or _has_crashed_once(series, self.pairs)
        if count < paired.ANALYSES[-1]:
            # Once a case is slower on one clock, the other is worth more pairs only if it looks so.
            is_answered = _case_of(series) in self._slower
            unsure = (
                row.looks_worse or not is_answered
                for row in rows
                if row.verdict == Verdict.INCONCLUSIVE and row.reason not in FINAL_OBSTACLES
            )
            return any(unsure) or _has_crashed_once(series, self.pairs)
        doubtful = [row for row in rows if row.may_be_worse and row.reason == Obstacle.NOISE]
        if count >= ANALYSES[-1] or not doubtful:
            return False
        if any(map(_is_halfway, doubtful)) and not self._slower:
            return True
        return is_unsettled([row for each in self.rows.values() for row in each])

    @property
    def failure(self) -> str:
        """Why it failed as a whole at B. One failure among several runs decides nothing."""
        failures = [new.failure for _, new in self.pairs if new.failure]
        return failures[0] if len(failures) >= min(len(self.pairs), REPEATED_CRASHES) > 0 else ""

    @property
    def has_broken(self) -> bool:
        """Whether it fails at B, and not in the same way at A."""
        at_a = {signature(old.failure) for old, _ in self.pairs}
        return bool(self.failure) and signature(self.failure) not in at_a

    def is_unmeasured(self, is_cut_short: bool) -> bool:
        return is_cut_short and len(self.pairs) < CHECKED_PAIRS

    def final_rows(self, is_cut_short: bool) -> Iterator[Row]:
        for series, rows in self.rows.items():
            is_cut = is_cut_short and self._needs_more(series)
            for row in rows:
                is_open = is_cut and row.verdict == Verdict.INCONCLUSIVE
                yield replace(row, reason=Obstacle.OUT_OF_TIME) if is_open else row


def _is_halfway(row: Row) -> bool:
    """Whether it is estimated to be nearer to the gate than to no change."""
    return bool(row.rerun and row.rerun.size >= math.log1p(GATE) / 2)


def _case_of(series: Series) -> tuple[str, str]:
    return series.case, series.backend


def _rows_of(series: Series, pairs: Pairs, detection: Detection, tested: int) -> list[Row]:
    """One for its status or time, and one for each other metric that is or looks worse."""
    if by_status := _status_verdict(series, pairs, detection):
        row = Row(series=series, verdict=by_status[0], reason=by_status[1])
        unsure = replace(row, verdict=Verdict.INCONCLUSIVE, may_be_worse=True)
        return [row if len(pairs) >= CHECKED_PAIRS or _is_unsupported(series, pairs) else unsure]
    if both := [found for pair in pairs if all(found := [each.curve(series) for each in pair])]:
        return [_of_curves(series, both)]
    alike = [pair for pair in pairs if same_benchmark(pair, series)]
    is_borrowed = any(series in each.from_own_benchmarks for pair in pairs for each in pair)
    if not (alike or is_borrowed):
        return [Row(series=series, verdict=NOT_COMPARED, reason="the case's version changed")]

    def test(metric: Metric) -> PairedTest:
        return PairedTest(
            series=series, metric=metric, detection=detection, tested=2 * tested, analyses=ANALYSES
        )

    others = (_other_metric(test(metric), alike or pairs) for metric in OTHER_METRICS)
    rows = [_value(test(Metric.VALUE), alike or pairs), *filter(None, others)]
    # Two versions of a benchmark can show that nothing got worse, but not that something did.
    return rows if alike else list(map(_in_doubt, rows))


def _of_curves(series: Series, pairs: Sequence[Sequence[curves.Curve]]) -> Row:
    """A loss has changed if every run of B is far from every run of A, beside their own spread."""
    old, new = zip(*pairs, strict=True)
    between = min(curves.distance(a, b) for a in old for b in new)
    within = (curves.distance(*two) for side in (old, new) for two in combinations(side, 2))
    noise, row = max(within, default=0), Row(series=series, verdict=UNCHANGED)
    if between <= max(curves.ROUNDING, curves.BEYOND_NOISE * noise):
        return row
    if len(pairs) < CHECKED_PAIRS:
        return replace(row, verdict=Verdict.INCONCLUSIVE, reason=Obstacle.NOISE, looks_worse=True)
    return replace(row, verdict=Kind.INCORRECT, reason=curves.described(old[0], new[0], noise))


def _in_doubt(row: Row) -> Row:
    if row.verdict not in list(Kind):
        return row
    verdict = NOT_COMPARED if row.verdict == Kind.FASTER else Verdict.INCONCLUSIVE
    worse = verdict == Verdict.INCONCLUSIVE
    return replace(
        row, verdict=verdict, reason=Obstacle.CANNOT_RUN, looks_worse=worse, may_be_worse=worse
    )


def _is_unsupported(series: Series, pairs: Pairs) -> bool:
    """At both commits, which is never chance."""
    results = (sample.results.get(series) for sample in pairs[0])
    return all(each and each.status == Status.UNSUPPORTED for each in results)


def _has_crashed_once(series: Series, pairs: Pairs) -> bool:
    """At B only. More pairs will tell whether that was chance, which a wrong result never is."""
    pairs = [pair for pair in pairs if any(series in each.results for each in pair)]
    at_a, at_b = ([pair[n].passes(series) for pair in pairs] for n in (0, 1))
    statuses = {result.status for _, new in pairs if (result := new.results.get(series))}
    return all(at_a) and at_b.count(False) == 1 and Status.INCORRECT not in statuses


def _is_less_precise(pairs: Pairs) -> bool:
    """Whether some error has grown by so much that every further process must measure it."""
    ratios = (
        [each.value(s, Metric.ERROR_RATIO) for each in pairs[-1]] for s in pairs[-1][1].results
    )
    return any(a and b and b / a > Metric.ERROR_RATIO.spec.least_change for a, b in ratios)


def _status_verdict(series: Series, pairs: Pairs, detection: Detection) -> tuple[str, str] | None:
    """The verdict and its reason, or None if the case works at both commits."""
    at_a, at_b = ([r for pair in pairs if (r := pair[n].results.get(series))] for n in (0, 1))
    # One pass outweighs a chance crash, but not a wrong result.
    old, new = (min(each, key=_severity, default=None) for each in (at_a, at_b))
    if new is None and any(series in a.from_own_benchmarks for a, _ in pairs):
        return NOT_COMPARED, "only the first commit's own benchmarks have it"
    if new is None:
        return Status.MISSING, "is no longer in the suite"
    if new.status not in PASSES:
        if old is None and new.status == Status.UNSUPPORTED:
            return NOT_COMPARED, "unsupported at both commits"
        if any(_fails_alike(each, new) for each in at_a):
            return NOT_COMPARED, f"{new.status} at both commits"
        return new.status, new.reason
    crashes = [each for each in at_b if each.status not in PASSES]
    if len(crashes) >= REPEATED_CRASHES and all(each.status in PASSES for each in at_a):
        return Kind.FLAKY, f"it failed {len(crashes)} of {len(at_b)} times: {crashes[0].reason}"
    before, after = (_broken_limit(series, pairs, side, detection) for side in (0, 1))
    if after and signature(after) != signature(before):
        return Kind.LIMIT, after
    if old is None and all(a.failure for a, _ in pairs):
        return (
            NOT_COMPARED,
            f"the suite fails at the first commit: {pairs[0][0].failure}".splitlines()[0],
        )
    if old is None or old.status == Status.UNSUPPORTED or lacks_the_code(old):
        return "new", ""
    if old.status not in PASSES:
        return "fixed", ""
    if (old.status, new.status) == (Status.OK, Status.VERIFIED_ONLY):
        return Status.MISSING, "is no longer timed"
    return None


def _broken_limit(series: Series, pairs: Pairs, side: int, detection: Detection) -> str:
    values = [value for pair in pairs if (value := pair[side].value(series)) is not None]
    return detection.broken_limit(series, statistics.median(values)) if values else ""


def _severity(result: Result) -> tuple[bool, bool]:
    return result.status != Status.INCORRECT, result.status not in PASSES


def _fails_alike(old: Result, new: Result) -> bool:
    is_alike = new.status == Status.UNSUPPORTED or same_failure(failure_of(old), failure_of(new))
    return old.status == new.status and is_alike


def _value(test: PairedTest, pairs: Pairs) -> Row:
    results: Sequence[Result] = [
        r for pair in pairs for s in pair if (r := s.results.get(test.series))
    ]
    row, bigger_is_better = (
        Row(series=test.series, verdict=NOT_COMPARED),
        results[-1].bigger_is_better,
    )
    if any(each.status == Status.VERIFIED_ONLY for each in results):
        return replace(row, reason="it is not timed")
    if math.isinf(test.detection.threshold(test.series)):
        return replace(row, reason="the config ignores it")
    if bigger_is_better is None:
        return replace(row, reason="its results do not give bigger_is_better")
    test = replace(test, bigger_is_better=bigger_is_better, control=True)
    worse, better = (replace(test, faster=faster).of_pairs(pairs) for faster in (False, True))
    row = replace(row, verdict=UNCHANGED, rerun=worse)
    if Verdict.CONFIRMED in (worse.verdict, better.verdict):
        return replace(
            row, verdict=Kind.SLOWER if worse.verdict == Verdict.CONFIRMED else Kind.FASTER
        )
    if Verdict.INCONCLUSIVE in (worse.verdict, better.verdict):
        return _inconclusive(row, worse, worse.obstacle or better.obstacle, test)
    return replace(row, reason=worse.note or better.note)


def _other_metric(test: PairedTest, pairs: Pairs) -> Row | None:
    if test.metric == Metric.MEAN and not _slow_calls_grew(test.series, pairs):
        return None
    found = test.of_pairs(pairs)
    row = Row(series=test.series, metric=test.metric, verdict=test.metric.spec.kind, rerun=found)
    if found.verdict == Verdict.CONFIRMED:
        return row
    doubtful = _inconclusive(row, found, found.obstacle, test)
    # A screen of its time must not end the case before this can be tested.
    least = math.log1p(test.detection.threshold(test.series, test.metric))
    is_due = doubtful.looks_worse or (found.margin is None and found.size >= least)
    return doubtful if found.verdict == Verdict.INCONCLUSIVE and is_due else None


def _slow_calls_grew(series: Series, pairs: Pairs) -> bool:
    """Whether slow calls add more to the mean at B than the median gained, in most pairs."""
    growth = []
    for pair in pairs:
        (old_mean, old), (new_mean, new) = (
            (sample.value(series, Metric.MEAN), sample.value(series)) for sample in pair
        )
        if old_mean and old and new_mean and new:
            least = max(1 + Metric.MEAN.spec.least_change, new / old)
            growth.append(new_mean / new / (old_mean / old) / least)
    return bool(growth) and statistics.median(growth) >= 1


def _inconclusive(row: Row, found: Rerun, obstacle: Obstacle | None, test: PairedTest) -> Row:
    # Such a change is beyond noise, and an autotuner's choice may have taken a part off it.
    least = test.gate / 2 if obstacle == Obstacle.RETUNED else test.gate
    return replace(
        row,
        verdict=Verdict.INCONCLUSIVE,
        reason=obstacle or Obstacle.NOISE,
        looks_worse=found.size >= least,
        may_be_worse=found.margin is None or found.size + found.margin >= least,
    )
