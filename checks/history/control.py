"""Telling slow code from a slow machine, by the control that is timed beside a case."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from nightbench.checks.history.changepoint.segments import LEVEL_RUNS
from nightbench.records.findings import Finding, Series
from nightbench.records.history import History
from nightbench.records.kinds import Kind
from nightbench.records.metrics import Metric
from nightbench.records.results import FIXED_CONTROL

# How much of a move in its ratio to the control a time must have made itself.
OWN_SHARE = 0.25


def merged(
    history: History, plain: Sequence[Finding], relative: Sequence[Finding]
) -> list[Finding]:
    """One finding for each change of a time, of its ratio to the control, or of both."""
    scaled = (_in_microseconds(history, each) for each in relative)
    findings = [each for each in scaled if _moved_itself(history, each)]
    findings += [each for each in plain if each.detected or not is_the_machines(history, each)]
    kept: dict[tuple[Series, Kind], list[Finding]] = defaultdict(list)
    for finding in sorted(findings, key=lambda each: each.detected is None):
        others = kept[finding.series, finding.kind]
        if not any(
            finding.first_bad.run_id in each.change.nearby
            and bool(each.change.control_us) != bool(finding.change.control_us)
            for each in others
        ):
            others.append(finding)
    return [finding for ours in kept.values() for finding in ours]


def _in_microseconds(history: History, finding: Finding) -> Finding:
    past = history.control[history.rows[finding.series], : history.column(finding.first_bad)]
    usual = float(np.median(past[past > 0][-LEVEL_RUNS:]))
    before, after = finding.change.levels
    change = replace(finding.change, before=before * usual, after=after * usual, control_us=usual)
    return replace(finding, change=change)


def _moved_itself(history: History, finding: Finding) -> bool:
    """A ratio also moves when only the control does, as it will beside work on the GPU."""
    first, last = map(history.column, (finding.first_bad, finding.detected or finding.first_bad))
    now = np.nanmedian(history.value[history.rows[finding.series], first : last + 1])
    before, after = finding.change.levels
    return bool((now - before) / (after - before) > OWN_SHARE)


def is_the_machines(history: History, finding: Finding) -> bool:
    """Whether a time has only followed a control that no commit can change, as it usually does."""
    first = history.column(finding.first_bad)
    has_fixed_control = FIXED_CONTROL in history.runs[first].environment.items()
    is_plain_time = finding.metric == Metric.VALUE and not finding.change.control_us
    if not (has_fixed_control and is_plain_time and finding.series.clock == "wall"):
        return False
    row = history.rows[finding.series]
    columns = np.flatnonzero((history.value[row] > 0) & (history.control[row] > 0))
    if first not in columns[1:]:
        return False
    times, controls = (
        np.diff(np.log(each[row, columns])) for each in (history.value, history.control)
    )
    step = np.searchsorted(columns, first) - 1
    follows = np.abs(times - controls).mean() < np.abs(times).mean()
    return bool(follows and abs(times[step] - controls[step]) < abs(times[step]) / 2)
