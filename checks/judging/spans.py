"""Between which runs a finding is to be rerun."""

from collections.abc import Sequence

import numpy as np

from nightbench.checks.history import levels, statuses
from nightbench.records.findings import Finding, Origin
from nightbench.records.history import History
from nightbench.records.kinds import Kind
from nightbench.records.runs import Point


def spans_of(
    history: History, finding: Finding, others: Sequence[Finding]
) -> tuple[tuple[Point, Point], ...]:
    """Its own two runs and, since noise may have misplaced its start, a wider pair.

    `others` are the changes of its series.
    """
    good, bad = finding.last_good, finding.first_bad
    is_good_news = finding.kind == Kind.FASTER and finding.detected
    if not good or is_good_news or finding.failure.loss == statuses.LOSSES[statuses.TAINTED]:
        return ()
    if finding.origin in (Origin.DRIFT, Origin.RELAPSE):
        return ((good, history.point(-1)),)
    if (
        finding.runs < 2
        or finding.returned
        or finding.kind == Kind.FASTER
        or finding.origin in (Origin.COUNT, Origin.NEW_SERIES)
    ):
        return ((good, bad),)
    if finding.is_failing_test:
        return ((good, history.point(-1)),)
    if finding.kind.is_failure:  # its first failure may have been chance
        return (good, bad), (good, history.point(-1))
    before, since = _up_to_other_changes(history, finding, others)
    wider = (
        history.point(before[-2:][0]) if before.size else good,
        history.point(since[-1]) if since.size else bad,
    )
    is_wider = [end.pins for end in wider] != [good.pins, bad.pins]
    return ((good, bad), wider) if is_wider else ((good, bad),)


def _up_to_other_changes(
    history: History, finding: Finding, others: Sequence[Finding]
) -> tuple[np.ndarray, np.ndarray]:
    """The columns with values since the change before it, and those up to the change after it.

    A wider rerun would only find those changes again.
    """
    first = history.column(finding.first_bad)
    columns = np.flatnonzero(np.isfinite(history.values_of(finding)))
    real = (f for f in others if f.is_reported or f.change.size >= levels.MODERATE)
    edges = [history.column(point) for f in real for point in (f.first_bad, f.returned)]
    low = max((edge for edge in edges if edge < first), default=0)
    high = min((edge for edge in edges if edge > first), default=len(history.runs))
    return columns[(low <= columns) & (columns < first)], columns[columns < high]
