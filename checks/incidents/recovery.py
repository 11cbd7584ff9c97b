"""Whether the findings that incidents already have are over."""

import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

from nightbench.checks.history import metrics as latency
from nightbench.checks.history import statuses as correctness
from nightbench.config import Detection
from nightbench.records.findings import Finding, Loss, Point
from nightbench.records.history import ABSENT, History
from nightbench.records.kinds import Kind
from nightbench.records.results import BUSY_TIME


def brought_up_to_date(
    history: History, policy: Detection, status: correctness.Statuses, known: Sequence[Finding]
) -> list[Finding]:
    """Each under its series' present name, and with its recovery once it is over."""
    return _with_later_steps(history, [_updated(history, policy, status, f) for f in known])


def is_ignored(policy: Detection, finding: Finding) -> bool:
    """Whether the config, as it now is, asks not to hear of it. Correctness always counts."""
    least = policy.threshold(*finding.key)
    if finding.kind.is_failure:
        return math.isinf(least) and finding.failure.loss in (Loss.UNTIMED, Loss.TAINTED)
    ratios = [1 + finding.change.size, (finding.rerun and finding.rerun.ratio) or 1]
    return max(abs(math.log(ratio)) for ratio in ratios) < math.log1p(least)


def _updated(
    history: History, policy: Detection, status: correctness.Statuses, finding: Finding
) -> Finding:
    row = history.rows[finding.series]
    if finding.kind.is_failure and status[row, -1] == ABSENT:
        # A failure is the same one under the present device clock as under that of format 1.
        successor = replace(finding.series, version=finding.series.version + BUSY_TIME)
        row = history.rows.get(successor, row)
    finding = replace(finding, series=history.series[row])
    latest = status[row, -1]
    if finding.is_over or (latest == ABSENT and history.runs[-1].failure):
        return finding  # after a crash, absence proves nothing
    vanished = latest == correctness.VANISHED and finding.kind != Kind.MISSING
    if latest == ABSENT or vanished or is_ignored(policy, finding):
        return finding.over_at(history.point(-1), retired=True)
    returned: Point | None = None
    if not finding.kind.is_failure:
        column = latency.return_column(history, finding, policy)
        returned = None if column is None else history.point(column)
    elif finding.kind == Kind.FLAKY:
        first = history.columns.get(finding.first_bad.run_id, 0)
        returned = correctness.steady_from(history, status[row], first)
    elif latest in correctness.GOOD or (latest == correctness.UNTIMED and not finding.failure.loss):
        returned = history.point(-1)
    elsewhere = finding.first_bad.run_id not in history.columns
    return finding.over_at(returned, retired=bool(returned) and elsewhere)


def _with_later_steps(history: History, known: Sequence[Finding]) -> list[Finding]:
    """A series that is back below one step is below those that came on top of it too."""
    spans = defaultdict(list)
    for over in (f for f in known if not f.kind.is_failure):
        if over.recovery.returned and not over.recovery.retired:
            start, end = (
                history.columns.get(p.run_id, -1) for p in (over.first_bad, over.recovery.returned)
            )
            spans[over.kind, over.key].append((start, end, over.recovery.returned))

    def updated(finding: Finding) -> Finding:
        first = history.columns.get(finding.first_bad.run_id, -1)
        ends = (back for a, b, back in spans[finding.kind, finding.key] if 0 <= a < first < b)
        return finding if finding.is_over else finding.over_at(next(ends, None))

    return list(map(updated, known))
