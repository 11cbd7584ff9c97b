"""All the checks together, on one suite and device: for a replay, and for tonight."""

import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from nightbench.checks import correctness, latency
from nightbench.checks.context import with_context
from nightbench.checks.precision import error_jumps
from nightbench.config import Detection
from nightbench.records.findings import FIGURES, Finding, Kind, Point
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
    told = _with_later_steps(history, [_updated(history, policy, status, f) for f in told])
    open_now = {(f.kind, f.series) for f in told if not f.returned}
    seen = {(f.kind, f.series, f.first_bad.run_id) for f in told}
    orphans = defaultdict(list)
    for old in (f for f in told if not f.returned and f.first_bad.run_id not in history.columns):
        orphans[old.kind, old.series].append(old)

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
            and not latency.has_passed(history, finding)
            and not any(_rewritten(old, finding) for old in orphans[finding.kind, finding.series])
            and not (finding.kind == Kind.FASTER and _undoes(finding, told))
        )

    changes = latency.changes(history, policy, told, first_new + 1 - SUSPECT_RUNS)
    changes = list(filter(is_new_change, changes + error_jumps(history)))
    changes += _revived(history, told, changes)
    news = [latency.detailed(history, f) for f in changes] + list(filter(is_new_failure, failing))
    return [replace(f, worker=_worker(history, f)) for f in with_context(history, news)], told


def _revived(
    history: History, told: Sequence[Finding], changes: Sequence[Finding]
) -> list[Finding]:
    """Slowdowns that were closed unfixed, or whose fix this commit lacks. They are rerun at it."""
    explained = {(f.kind, f.series) for f in changes}
    latest = {(f.kind, f.series, f.first_bad.run_id): f for f in told}
    return [
        replace(
            old,
            returned=None,
            retired=False,
            rerun=None,
            bisection=None,
            tested=(old.last_good, history.point(-1)),
        )
        for old in latest.values()
        if old.kind in (Kind.SLOWER, Kind.MEMORY)
        and old.returned
        and old.last_good
        and (old.kind, old.series) not in explained
        and (first := history.columns.get(old.first_bad.run_id)) is not None
        and (old.retired or history.columns.get(old.returned.run_id, -1) < first)
        and latency.has_lasted(history, old)
    ]


def _stands(history: History, status: correctness.Statuses, finding: Finding) -> bool:
    """A failure counts while the pipeline's latest run shows it."""
    measured = status[history.rows[finding.series], -1] != ABSENT
    return bool(measured) and not finding.returned


def _rewritten(old: Finding, new: Finding) -> bool:
    """The same change again, after a rebase or a merge has given its commit another SHA."""
    return abs(math.log(new.levels[1] / old.levels[1])) < abs(math.log1p(old.weight)) / 2


def _updated(
    history: History, policy: Detection, status: correctness.Statuses, finding: Finding
) -> Finding:
    row = history.rows[finding.series]
    finding = replace(finding, series=history.series[row])
    latest = status[row, -1]
    if finding.returned or (latest == ABSENT and history.runs[-1].failure):
        return finding  # after a crash, absence proves nothing
    if latest == ABSENT or (latest == correctness.VANISHED and finding.kind != Kind.MISSING):
        return replace(finding, returned=history.point(-1), retired=True)
    returned: Point | None = None
    if finding.kind in FIGURES:
        column = latency.return_column(history, finding, policy)
        returned = None if column is None else history.point(column)
    elif finding.kind == Kind.FLAKY:
        first = history.columns.get(finding.first_bad.run_id, 0)
        returned = correctness.steady_from(history, status[row], first)
    elif latest in correctness.GOOD:
        returned = history.point(-1)
    elsewhere = finding.first_bad.run_id not in history.columns
    return replace(finding, returned=returned, retired=bool(returned) and elsewhere)


def _with_later_steps(history: History, told: Sequence[Finding]) -> list[Finding]:
    """A series that is back below one step is below those that came on top of it too."""
    spans = defaultdict(list)
    for over in (f for f in told if f.kind in FIGURES):
        if over.returned:
            start, end = (
                history.columns.get(p.run_id, -1) for p in (over.first_bad, over.returned)
            )
            spans[over.kind, over.series].append((start, end, over.returned))

    def updated(finding: Finding) -> Finding:
        first = history.columns.get(finding.first_bad.run_id, -1)
        ends = (back for a, b, back in spans[finding.kind, finding.series] if 0 <= a < first < b)
        return finding if finding.returned else replace(finding, returned=next(ends, None))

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
    workers = (history.run_of(row, column).worker for column in columns.tolist())
    return next(filter(None, workers), history.runs[-1].worker)
