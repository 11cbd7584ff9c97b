"""What else changed when a series did, so that nobody sorts code from hardware by hand."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from nightbench.records.findings import Finding, Kind
from nightbench.records.history import History
from nightbench.records.runs import Run

AROUND_RUNS = 5
EVERYWHERE = 0.75


def environment_changes(old: Run, new: Run) -> tuple[str, ...]:
    """An imported run records other things than ours, so only what both have can differ."""
    return tuple(
        f"{key}: {old.environment[key]} → {value}"
        for key, value in sorted(new.environment.items())
        if old.environment.get(key, value) != value
    )


def with_context(history: History, findings: Sequence[Finding]) -> list[Finding]:
    """Each as it looked when it was raised."""
    siblings = defaultdict(list)
    for row, series in enumerate(history.series):
        siblings[series.case, series.clock, series.cache, series.unit].append(row)
    columns = history.columns
    slower = [columns[f.first_bad.run_id] for f in findings if f.kind == Kind.SLOWER]
    starts = np.bincount(slower, minlength=len(history.runs)) if slower else np.zeros(1)
    timed = np.isfinite(history.value).sum(axis=0)

    def complete(finding: Finding) -> Finding:
        if finding.last_good is None:
            return finding
        first, series = columns[finding.first_bad.run_id], finding.series
        ends = (
            history.run_of(history.rows[series], n)
            for n in (columns[finding.last_good.run_id], first)
        )
        finding = replace(finding, environment=environment_changes(*ends))
        if finding.kind != Kind.SLOWER:
            return finding
        others = siblings[series.case, series.clock, series.cache, series.unit]
        return replace(
            finding,
            controls=_moved_too(history, finding, others),
            everywhere=bool(
                starts[max(first - 1, 0) : first + 2].sum() >= EVERYWHERE * timed[first]
            ),
        )

    return list(map(complete, findings))


def _moved_too(history: History, finding: Finding, rows: Sequence[int]) -> tuple[str, ...]:
    """The same case on other backends, and the control, where they moved at least half as far."""
    first = history.columns[finding.first_bad.run_id]
    last = history.columns[finding.raised.run_id] if finding.raised else len(history.runs)
    controls = {history.series[row].backend: history.value[row] for row in rows}
    del controls[finding.series.backend]
    if not finding.control_us:
        controls["the control operation"] = history.control[history.rows[finding.series]]
    moved = []
    for name, values in controls.items():
        old, new = values[:first], values[first : last + 1]
        old, new = old[old > 0][-AROUND_RUNS:], new[new > 0][:AROUND_RUNS]
        if old.size and new.size:
            change = np.median(new) / np.median(old) - 1
            if change / finding.weight >= 0.5:
                moved.append(f"{name} {change:+.1%}")
    return tuple(moved)
