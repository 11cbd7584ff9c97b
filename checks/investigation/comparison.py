"""The verdicts on one series, from pairs of runs of two commits."""

import math
import statistics
from collections.abc import Sequence
from dataclasses import replace

from nightbench.checks.failures import much_worse, signature
from nightbench.checks.investigation import paired
from nightbench.checks.investigation.samples import (
    STATUS_PAIRS,
    Pairs,
    Sample,
    paired_test,
    same_version,
)
from nightbench.config import Detection
from nightbench.records.comparison import GATE, Row
from nightbench.records.findings import Series
from nightbench.records.kinds import Kind
from nightbench.records.metrics import Metric
from nightbench.records.reruns import Rerun, Verdict
from nightbench.records.results import PASSES, Result, Status

# The later analyses are only for series that would leave the whole comparison inconclusive.
ANALYSES = (*paired.ANALYSES, 22, 34)
# A case that crashes so often at B, and never at A, has become flaky.
FLAKY_CRASHES = 2
# How a case fails at a commit that does not have the code that it calls.
LACKS_THE_CODE = {
    f"crash: {name}" for name in ("ImportError", "ModuleNotFoundError", "AttributeError")
}
OTHER_METRICS = [metric for metric in Metric if metric not in (Metric.VALUE, Metric.COMPILE)]


def rows_of(series: Series, pairs: Pairs, policy: Detection, tested: int) -> list[Row]:
    """One for its status or time, and one for each other metric that is or looks worse."""
    at_a, at_b = ([r for pair in pairs if (r := pair[n].results.get(series))] for n in (0, 1))
    if len(pairs) < STATUS_PAIRS:
        return [Row(series=series, verdict=Verdict.INCONCLUSIVE, may_be_worse=True)]
    if by_status := _status_verdict(at_a, at_b):
        return [Row(series=series, verdict=by_status[0], reason=by_status[1])]
    if not (alike := same_version(pairs, series)):
        return [Row(series=series, verdict="not compared", reason="the case's version changed")]
    others = (_other_metric(series, metric, alike, policy, tested) for metric in OTHER_METRICS)
    return [_value(series, alike, at_b, policy, tested), *filter(None, others)]


def has_crashed_once(series: Series, pairs: Pairs) -> bool:
    """At B only. More pairs will tell whether that was chance, which a wrong result never is."""
    at_a, at_b = ([pair[n].passes(series) for pair in pairs] for n in (0, 1))
    statuses = {result.status for _, new in pairs if (result := new.results.get(series))}
    return all(at_a) and at_b.count(False) == 1 and Status.INCORRECT not in statuses


def is_less_precise(old: Sample, new: Sample) -> bool:
    """Whether some error has grown by so much that every further process must measure it."""
    pairs = ([each.value(s, Metric.ERROR_RATIO) for each in (old, new)] for s in new.results)
    return any(a and b and b / a > Metric.ERROR_RATIO.spec.least_change for a, b in pairs)


def _status_verdict(at_a: Sequence[Result], at_b: Sequence[Result]) -> tuple[str, str] | None:
    """The verdict and its reason, or None if the case works at both commits."""
    # One pass outweighs a chance crash, but not a wrong result.
    old, new = (min(each, key=_severity, default=None) for each in (at_a, at_b))
    if new is None:
        return Status.MISSING, "is no longer in the suite"
    if new.status not in PASSES:
        if old is None and new.status == Status.UNSUPPORTED:
            return "not compared", "unsupported at both commits"
        if any(_fails_alike(each, new) for each in at_a):
            return "not compared", f"{new.status} at both commits"
        return new.status, new.reason
    crashes = [each for each in at_b if each.status not in PASSES]
    if len(crashes) >= FLAKY_CRASHES and all(each.status in PASSES for each in at_a):
        return Kind.FLAKY, f"it failed {len(crashes)} of {len(at_b)} times: {crashes[0].reason}"
    if old is None or old.status == Status.UNSUPPORTED or signature(old.reason) in LACKS_THE_CODE:
        return "new", ""
    if old.status not in PASSES:
        return "fixed", ""
    if (old.status, new.status) == (Status.OK, Status.VERIFIED_ONLY):
        return Status.MISSING, "is no longer timed"
    return None


def _severity(result: Result) -> tuple[bool, bool]:
    return result.status != Status.INCORRECT, result.status not in PASSES


def _fails_alike(old: Result, new: Result) -> bool:
    if old.status != new.status or much_worse(old.error_ratio, new.error_ratio):
        return False
    return new.status == Status.UNSUPPORTED or signature(old.reason) == signature(new.reason)


def _value(
    series: Series, pairs: Pairs, at_b: Sequence[Result], policy: Detection, tested: int
) -> Row:
    threshold, new = policy.threshold(series, Metric.VALUE), min(at_b, key=_severity)
    row = Row(series=series, verdict="not compared")
    if any(s.results[series].status == Status.VERIFIED_ONLY for pair in pairs for s in pair):
        return replace(row, reason="it is not timed")
    if math.isinf(threshold):
        return replace(row, reason="the config ignores it")
    if new.bigger_is_better is None:
        return replace(row, reason="its results do not give bigger_is_better")
    sign = -1 if new.bigger_is_better else 1
    worse, better = (
        paired_test(
            pairs,
            series,
            Metric.VALUE,
            threshold=threshold,
            tested=2 * tested,
            sign=way,
            control=True,
            analyses=ANALYSES,
        )
        for way in (sign, -sign)
    )
    row = replace(row, verdict="unchanged", rerun=worse)
    if Verdict.CONFIRMED in (worse.verdict, better.verdict):
        return replace(row, verdict="slower" if worse.verdict == Verdict.CONFIRMED else "faster")
    if Verdict.INCONCLUSIVE in (worse.verdict, better.verdict):
        return _inconclusive(row, worse, threshold, sign)
    return row


def _other_metric(
    series: Series, metric: Metric, pairs: Pairs, policy: Detection, tested: int
) -> Row | None:
    if metric == Metric.MEAN and not _slow_calls_grew(series, pairs):
        return None
    threshold = policy.threshold(series, metric)
    found = paired_test(
        pairs,
        series,
        metric,
        threshold=threshold,
        tested=2 * tested,
        sign=1,
        control=False,
        analyses=ANALYSES,
    )
    row = Row(series=series, metric=metric, verdict=metric.spec.kind, rerun=found)
    if found.verdict == Verdict.CONFIRMED:
        return row
    doubtful = _inconclusive(row, found, threshold, 1)
    return doubtful if found.verdict == Verdict.INCONCLUSIVE and doubtful.looks_worse else None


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


def _inconclusive(row: Row, found: Rerun, threshold: float, sign: int) -> Row:
    gate = math.log1p(max(GATE, threshold))
    before, after = found.before_and_after if found.good else (0, 0)
    # From or to zero is as large a change as there is.
    estimate = math.log(after / before) if before and after else (after - before) * math.inf
    return replace(
        row,
        verdict=Verdict.INCONCLUSIVE,
        looks_worse=sign * estimate >= gate,
        may_be_worse=not found.interval or max(sign * math.log(e) for e in found.interval) >= gate,
    )
