"""Series that have no baseline of their own, and yet continue another."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from nightbench.checks.history.changepoint.detector import HORIZON
from nightbench.checks.history.context import between
from nightbench.checks.history.levels import MODERATE
from nightbench.records.findings import Change, Finding, Origin, Series
from nightbench.records.history import History
from nightbench.records.kinds import Kind
from nightbench.records.runs import Point


def without_baseline(
    history: History, first_new: int, watched: Sequence[Finding], elsewhere: Point | None
) -> list[Finding]:
    """Suspects for those that begin where another version of their case, or a long gap, ends.

    With `elsewhere`, the last run on another device, every series that begins is one. Only a rerun
    can compare the commits. It starts before any change that was still `watched` in the old series.
    """
    timed = np.isfinite(history.value)
    recent = timed[:, max(first_new - HORIZON, 0) : first_new].any(axis=1)
    is_new = history.latest(timed) & (history.last >= first_new)
    beginning = np.flatnonzero(is_new & ~recent & history.has_direction).tolist()
    versions = defaultdict(list)
    for row, series in enumerate(history.series if beginning else ()):
        versions[unversioned(series)].append(row)
    findings = []
    for row in beginning:
        series, first = history.series[row], first_new + int(timed[row, first_new:].argmax())
        ours = (each for each in watched if unversioned(each.series) == unversioned(series))
        starts = (history.column(each.last_good) + 1 or first for each in ours)
        end = min(first, max(first_new, 1), *starts)
        earlier = np.fmin.reduce(history.value[versions[unversioned(series)], :end])
        columns = np.flatnonzero(np.isfinite(earlier))
        good = history.point(columns[-1]) if columns.size else elsewhere
        if good and good.commit_sha != history.runs[first].commit_sha:
            value, bigger = float(history.value[row, first]), bool(history.bigger_is_better[row])
            # The old series says how much is at stake, in case no rerun can.
            changes = (
                Change(before=before, after=value, bigger_is_better=bigger)
                for before in earlier[columns[-2:]].tolist() or [value]
            )
            change = min(changes, key=lambda each: each.size)
            findings.append(
                Finding(
                    kind=Kind.SLOWER,
                    origin=Origin.NEW_SERIES,
                    series=series,
                    first_bad=history.point(first),
                    last_good=good,
                    change=change if change.size >= MODERATE else replace(change, before=value),
                )
            )
    return findings


def after_an_edit(history: History, first_new: int) -> list[Finding]:
    """Suspects for the series that got better when the suite's files changed under the same names.

    The edit may have gained more than that, and so hide a slowdown. Only a rerun can tell.
    """
    findings: list[Finding] = []
    for first in range(max(first_new, 1), len(history.runs)):
        # Each series is compared with the last run that did not leave it out.
        previous, new = history.until(first - 1).last, history.runs[first]
        for good in np.unique(previous).tolist():
            old = history.runs[good]
            if old.commit_sha != new.commit_sha and between(old, new).suite_changed:
                findings += _gains(history, previous == good, good, first)
    return findings


def _gains(history: History, rows: NDArray[np.bool_], good: int, first: int) -> Iterator[Finding]:
    values = history.value[:, [good, first]]
    is_timed = np.isfinite(values).all(axis=1) & history.has_direction
    for row in np.flatnonzero(rows & is_timed).tolist():
        (before, after), bigger = values[row].tolist(), bool(history.bigger_is_better[row])
        change = Change(before=before, after=after, bigger_is_better=bigger)
        if change.size <= -MODERATE:
            yield Finding(
                kind=Kind.SLOWER,
                origin=Origin.NEW_SERIES,
                series=history.series[row],
                first_bad=history.point(first),
                last_good=history.point(good),
                change=replace(change, before=after),
            )


def unversioned(series: Series) -> Series:
    return replace(series, version="")


def carried_over(history: History, finding: Finding, series: Series) -> Finding:
    """A reported change in the next version of its case, whose level may be another."""
    old, new = (
        history.values_of(replace(finding, series=each)) for each in (finding.series, series)
    )
    old, new = old[np.isfinite(old)], new[np.isfinite(new)]
    if not (old.size and new.size):
        return replace(finding, series=series)
    change = finding.change
    last, first = change.scale.cost([old[-1], new[0]]).tolist()
    # Unless it has dropped by just this change, which is then fixed.
    is_fixed = abs(last - change.size - first) < change.size / 4
    before = change.scale.worsened(change.levels[0], 0 if is_fixed else first - last)
    return replace(finding, series=series, change=change.sized(change.size, before))
