"""What the history of tests needs beyond that of other cases."""

import math
from bisect import bisect_left
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from nightbench.checks.history.statuses import GOOD, Statuses
from nightbench.checks.rates import chance_of_rise
from nightbench.records.findings import Finding, State, Strength
from nightbench.records.history import ABSENT, CODE, History
from nightbench.records.metrics import Metric
from nightbench.records.results import FAILS
from nightbench.records.testing import function_of

FAILING = [CODE[status] for status in FAILS]
# A flaky test is rerun when, within so many last runs, it fails too often to be this likely.
# The rise may have begun as many runs before its first failure.
RISE_RUNS, RISE_CHANCE = 14, 0.01
# A test's failure rate is given for so many runs.
RECORD_RUNS = 100


def with_holders_spread(history: History) -> History:
    """A file that cannot be imported, or is skipped, gives its result to the tests that it had."""
    status, reasons = history.status, list(history.reasons)
    never_passed = np.flatnonzero(~np.isin(status, GOOD).any(axis=1)).tolist()
    if not (holders := [row for row in never_passed if history.series[row].is_test]):
        return history
    rows = sorted((each.case, row) for row, each in enumerate(history.series) if each.is_test)
    names, status = [name for name, _ in rows], status.copy()
    for holder in holders:
        name = history.series[holder].case
        starts = (name + mark for mark in ("::", "/", "["))
        spans = (
            (bisect_left(names, each), bisect_left(names, each + "\U0010ffff")) for each in starts
        )
        if not (within := [row for low, high in spans for _, row in rows[low:high]]):
            continue
        given = history.status[holder] != ABSENT
        had = np.zeros(len(within), bool)
        for column in range(len(history.runs)):
            present = status[within, column] != ABSENT
            if not given[column]:
                had = present | (had & history.left_out[within, column])
            elif (heirs := np.array(within)[had & ~present]).size:
                status[heirs, column], status[holder, column] = status[holder, column], ABSENT
                for row in heirs.tolist() if column == history.last[holder] else ():
                    reasons[row] = reasons[holder]
    return replace(history, status=status, reasons=reasons)


def completed(history: History, status: Statuses, finding: Finding) -> Finding:
    """A new failure of a test, with its record. One that was born failing was good until then."""
    row, first = history.rows[finding.series], history.column(finding.first_bad)
    own = status[row][np.isin(status[row], (*GOOD, *FAILING))][-RECORD_RUNS:]
    durations = history.metrics[Metric.DURATION][row][np.isin(status[row], GOOD)]
    longest = np.fmax.reduce(durations[-RECORD_RUNS:], initial=0)
    record = int(np.isin(own, FAILING).sum()), len(own)
    failure = replace(finding.failure, record=record, longest_us=float(longest) or None)
    if finding.last_good:
        return replace(finding, failure=failure)
    asked = np.flatnonzero(~history.left_out[row, :first] & ~np.isin(status[row, :first], FAILING))
    whole = [column for column in asked.tolist() if not history.runs[column].failure]
    good = history.point(whole[-1]) if whole else None
    return replace(finding, failure=failure, last_good=good)


def with_a_higher_rate(
    history: History, status: Statuses, finding: Finding, flaky: Sequence[Finding]
) -> Finding | None:
    """Another failure of a `flaky` test is a finding only if it fails more often than it did."""
    row = history.rows[finding.series]
    raised = (each for each in flaky if each.state == State.CONFIRMED)
    since = max((history.column(each.first_bad) for each in raised), default=0)
    columns = np.flatnonzero(np.isin(status[row], (*GOOD, *FAILING)))
    columns = columns[columns >= since]
    failed = np.isin(status[row, columns], FAILING)
    # A rerun that has shown nothing is made again only once history speaks far more strongly.
    earlier = failed[: np.flatnonzero(failed[:-1]).max(initial=-1) + 1]
    (strength, split), (known, _) = _strongest_rise(failed), _strongest_rise(earlier)
    if strength <= known:
        return None
    good = history.point(columns[max(split - RISE_RUNS, 0)])
    return replace(
        finding,
        last_good=good,
        first_bad=history.point(columns[split]),
        runs=len(failed) - split,
        strength=Strength.LARGE,
        failure=replace(finding.failure, intermittent=True),
    )


def _strongest_rise(failed: NDArray[np.bool_]) -> tuple[int, int]:
    """As which power of RISE_CHANCE it is unlikely, and the run of its first failure."""

    def chance(split: int) -> float:
        before, after = failed[:split], failed[split:]
        return chance_of_rise(int(before.sum()), len(before), int(after.sum()), len(after))

    splits = (n for n in range(max(len(failed) - RISE_RUNS, 1), len(failed)) if failed[n])
    split = min(splits, key=chance, default=0)
    return int(math.log(chance(split), RISE_CHANCE)) if split else 0, split


def functions_with_newcomers(history: History, column: int) -> set[str]:
    """Those that have a test in this run which the run before lacked."""
    present = history.status[:, column - 1 : column + 1] != ABSENT
    rows = np.flatnonzero(present[:, -1] & ~present[:, 0]).tolist()
    return {function_of(history.series[row].case) for row in rows}
