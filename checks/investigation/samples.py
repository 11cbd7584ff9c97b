"""What one process of a rerun gave, and the paired test on two commits' processes."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

from nightbench.checks.failures import signature
from nightbench.checks.investigation.paired import ANALYSES, controlled, paired
from nightbench.records.findings import Finding, Loss, Series
from nightbench.records.metrics import Metric
from nightbench.records.reruns import Rerun
from nightbench.records.results import PASSES, Result, Status

# A case that fails half of the time by chance passes for broken once in 64 such reruns.
STATUS_PAIRS = 3
# And once in 4,096 of these, which a case that is known to come and go gets.
INTERMITTENT_PAIRS = 6


@dataclass(frozen=True)
class Sample:
    """One pass over the cases."""

    results: Mapping[Series, Result] = field(default_factory=dict)
    failure: str = ""
    built: bool = True
    # Earlier versions of packages were used, which may crash a case for reasons of their own.
    has_other_packages: bool = False
    has_fixed_control: bool = False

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
        return value if value is not None and 0 <= value < float("inf") else None

    def passes(self, series: Series) -> bool:
        return series in self.results and self.results[series].status in PASSES

    def shows(self, finding: Finding) -> bool | None:
        """Whether the series fails as in the finding. None if another failure may hide that."""
        if finding.series.whole_suite:
            return not self.built
        if (result := self.results.get(finding.series)) is None:
            return True if finding.failure.loss == Loss.VANISHED and not self.failure else None
        if finding.failure.loss == Loss.VANISHED:
            return False
        if result.status in PASSES:
            return finding.failure.loss == Loss.UNTIMED and result.status == Status.VERIFIED_ONLY
        is_other = signature(result.reason) != signature(finding.failure.detail)
        if is_other and self.has_other_packages and result.status == Status.ERROR:
            return None
        return True if str(result.status) == finding.kind else None


Pairs = Sequence[tuple[Sample, Sample]]


def same_version(pairs: Pairs, series: Series) -> Pairs:
    """The pairs in which both commits ran the same version of the case."""
    results = ([sample.results.get(series) for sample in pair] for pair in pairs)
    return [
        p for p, (a, b) in zip(pairs, results, strict=True) if a and b and a.version == b.version
    ]


def paired_test(
    pairs: Pairs,
    series: Series,
    metric: Metric,
    *,
    threshold: float,
    tested: int,
    sign: int,
    control: bool,
    analyses: Sequence[int] = ANALYSES,
) -> Rerun:
    """The verdict on one series, from the pairs in which both commits gave it a value."""
    usable = [pair for pair in pairs if None not in (s.value(series, metric) for s in pair)]
    good, bad = ([pair[n].value(series, metric) or 0 for pair in usable] for n in (0, 1))
    if not control:
        return paired(good, bad, threshold, tested, sign, analyses)
    old, new = ([pair[n].results[series].control_us for pair in usable] for n in (0, 1))
    steady_good, steady_bad, control_us = controlled(good, bad, (old, new))
    found = paired(steady_good, steady_bad, threshold, tested, sign, analyses)
    return replace(found, control_us=control_us)
