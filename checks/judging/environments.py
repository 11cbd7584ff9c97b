"""Whether a finding is one environment's alone."""

from collections import defaultdict
from collections.abc import Collection, Iterable
from dataclasses import replace

import numpy as np

from nightbench.checks.history.statuses import suite_series
from nightbench.records.environments import split_suite
from nightbench.records.findings import Finding, Series
from nightbench.records.history import CODE, History
from nightbench.records.results import PASSES, UNKNOWN
from nightbench.records.runs import Run


def passing(history: History) -> list[Series]:
    """The series that passed tonight, and had done so before."""
    passed = np.isin(history.status, [CODE[status] for status in PASSES])
    rows = np.flatnonzero(passed[:, -1] & passed[:, :-1].any(axis=1))
    return [history.series[row] for row in rows.tolist()]


def finished(runs: Iterable[Run]) -> list[Series]:
    return [suite_series(run.suite, run.worker or UNKNOWN) for run in runs if not run.failure]


def with_spared(findings: Collection[Finding], sound: Iterable[Series]) -> list[Finding]:
    """The watched ones, each with the environments in which its case is `sound` and has none."""
    troubled = {each.key for each in findings if not each.is_over}
    watched = [each for each in findings if each.is_watched]
    cases, twins = {each.series.case for each in watched}, defaultdict(list)
    for series in (each for each in sound if each.case in cases):
        twins[_anywhere(series)].append(series)

    def spared(finding: Finding) -> tuple[str, ...]:
        others = twins[_anywhere(finding.series)]
        clear = (each for each in others if (each, finding.metric) not in troubled)
        return tuple(sorted({split_suite(each.suite)[1] for each in clear}))

    return [replace(each, context=replace(each.context, spared=spared(each))) for each in watched]


def _anywhere(series: Series) -> Series:
    return replace(series, suite=split_suite(series.suite)[0])
