"""All the checks together, on one suite and device: for a replay, and for tonight."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from nightbench.checks import correctness, latency
from nightbench.checks.context import with_context
from nightbench.checks.precision import error_jumps
from nightbench.config import Detection
from nightbench.records.findings import FIGURES, Finding, Kind, Point, Series
from nightbench.records.history import ABSENT, History
from nightbench.records.runs import PIPELINE

# A suspect gets a rerun on its first night, and another if that one settles nothing.
SUSPECT_RUNS = 2
# A change that was raised longer ago than this is old, whoever missed it.
NEWS_RUNS = 7


def replay(history: History, policy: Detection) -> list[Finding]:
    """Everything that history alone would have raised."""
    failures = correctness.failures(history, correctness.statuses(history))
    return with_context(history, latency.changes(history, policy) + error_jumps(history) + failures)


def tonight(
    history: History, policy: Detection, told: Sequence[Finding], first_new: int
) -> tuple[list[Finding], list[Finding]]:
    """The findings that are new, and `told` brought up to date. Tonight starts at `first_new`."""
    status = correctness.statuses(history)
    failing = [f for f in correctness.failures(history, status) if _stands(history, status, f)]
    standing = {(finding.kind, finding.series) for finding in failing}
    told = _with_later_steps(history, [_updated(history, status, standing, f) for f in told])
    open_now = {(f.kind, f.series) for f in told if not f.returned}
    seen = {(f.kind, f.series, f.first_bad.run_id) for f in told}

    def is_new_failure(finding: Finding) -> bool:
        first = history.columns[finding.first_bad.run_id]
        brief = len(history.runs) - first < correctness.BROKEN_RUNS
        flaky = brief and (Kind.FLAKY, finding.series) in open_now
        return (finding.kind, finding.series) not in open_now and not flaky

    def is_new_change(finding: Finding) -> bool:
        column = history.columns[(finding.raised or finding.first_bad).run_id]
        return (
            history.runs[column].source == PIPELINE
            and column >= min(first_new, len(history.runs) - NEWS_RUNS)
            and (finding.kind, finding.series, finding.first_bad.run_id) not in seen
            and status[history.rows[finding.series], -1] != ABSENT
            and latency.return_column(history, finding) is None
            and not (finding.kind == Kind.FASTER and _undoes(finding, told))
        )

    changes = latency.changes(history, policy, told, first_new + 1 - SUSPECT_RUNS)
    changes = list(filter(is_new_change, changes + error_jumps(history)))
    news = [latency.charted(history, f) for f in changes] + list(filter(is_new_failure, failing))
    return [replace(f, worker=_worker(history, f)) for f in with_context(history, news)], told


def _stands(history: History, status: correctness.Statuses, finding: Finding) -> bool:
    """A failure counts while the pipeline's latest run shows it."""
    measured = status[history.rows[finding.series], -1] != ABSENT
    return bool(measured) and not finding.returned


def _updated(
    history: History,
    status: correctness.Statuses,
    standing: set[tuple[Kind, Series]],
    finding: Finding,
) -> Finding:
    row = history.rows.get(finding.series)
    if row is None:
        return finding
    finding = replace(finding, series=history.series[row])
    if finding.returned:
        return finding
    returned: Point | None = None
    if status[row, -1] == ABSENT:
        # Absence proves nothing after a crash. Otherwise the case goes on under a new version.
        returned = None if history.runs[-1].failure else history.point(-1)
    elif finding.kind in FIGURES:
        column = latency.return_column(history, finding)
        returned = None if column is None else history.point(column)
    elif finding.kind == Kind.FLAKY:
        first = history.columns.get(finding.first_bad.run_id, 0)
        returned = correctness.steady_from(history, status[row], first)
    elif (finding.kind, finding.series) not in standing:
        returned = history.point(-1)
    return replace(finding, returned=returned)


def _with_later_steps(history: History, told: Sequence[Finding]) -> list[Finding]:
    """A series that is back below its first step is below those that came on top of it too."""
    returns = {(f.kind, f.series): f.returned for f in told if f.returned and f.kind in FIGURES}

    def updated(finding: Finding) -> Finding:
        back, place = returns.get((finding.kind, finding.series)), history.columns.get
        later = back and place(back.run_id, -1) > place(finding.first_bad.run_id, len(history.runs))
        return replace(finding, returned=back) if later and not finding.returned else finding

    return list(map(updated, told))


def _undoes(faster: Finding, told: Sequence[Finding]) -> bool:
    """An improvement that ends a slowdown is told as that."""
    return any(
        f.series == faster.series and f.returned and f.returned.run_id in faster.nearby
        for f in told
    )


def _worker(history: History, finding: Finding) -> str | None:
    """A rerun goes back to the card that saw the change."""
    row, first = history.rows[finding.series], history.columns[finding.first_bad.run_id]
    columns = first + np.flatnonzero(history.status[row, first:] != ABSENT)
    workers = (history.runs[column].worker for column in columns.tolist())
    return next(filter(None, workers), history.runs[-1].worker)
