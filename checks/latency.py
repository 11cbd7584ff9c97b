"""From a history's times, or its peak memory, to findings."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import replace

import numpy as np

from nightbench.checks.levels import LEVEL_RUNS
from nightbench.checks.noise import logs
from nightbench.checks.steps import MIN_HISTORY, QUICK, Step, scan
from nightbench.config import Detection
from nightbench.records.findings import ZERO, Finding, Kind, Series
from nightbench.records.history import History, Matrix

CHART_PAST, CHART_SINCE = 16, 8
NEARBY_RUNS = 2
# A step of so many spreads is over as soon as one run is back at the old level.
CLEAR_SPREADS = 6
# How much of a move in its ratio to the control a time must have made itself.
OWN_SHARE = 0.25


def changes(
    history: History,
    policy: Detection,
    told: Iterable[Finding] = (),
    suspects_from: int | None = None,
) -> list[Finding]:
    """Every change but those already `told`. With `suspects_from`, a column, suspects too."""
    told = [finding for finding in told if finding.kind != Kind.PRECISION]

    def found(kind: Kind, values: Matrix, control: Matrix | None = None) -> list[Finding]:
        if np.isnan(values).all():
            return []
        memory = kind == Kind.MEMORY
        sign = np.where(history.bigger_is_better & (not memory), -1, 1)
        floor = np.log1p([policy.floor(series, memory) for series in history.series])
        ours = (finding for finding in told if (finding.kind == Kind.MEMORY) == memory)
        known = [edge for finding in ours for edge in _edges(history, finding)]
        findings = []
        for step in scan(_logarithm(values) * sign[:, None], floor, known, suspects_from):
            worse = step.after > step.before
            if (worse or not memory) and (step.settled or (worse and suspects_from is not None)):
                finding = _finding(history, step, kind if worse else Kind.FASTER, sign[step.row])
                finding = _with_zeros(finding, values[step.row])
                findings.append(finding if control is None else _scaled(finding, control, step))
        return findings

    plain = found(Kind.SLOWER, history.value)
    relative = []
    if not np.isnan(history.control).all():
        relative = found(Kind.SLOWER, history.value / history.control, history.control)
        relative = [finding for finding in relative if _moved_itself(history, finding)]
    return _distinct([*relative, *plain]) + found(Kind.MEMORY, history.peak_memory)


def _scaled(finding: Finding, control: Matrix, step: Step) -> Finding:
    """From a ratio to the control back to microseconds."""
    past = control[step.row, : step.first_bad]
    usual = float(np.median(past[past > 0][-LEVEL_RUNS:]))
    before, after = finding.levels
    return replace(finding, before=before * usual, after=after * usual, control_us=usual)


def _moved_itself(history: History, finding: Finding) -> bool:
    """A ratio also moves when only the control does, as it will beside work on the GPU."""
    first = history.columns[finding.first_bad.run_id]
    last = history.columns[finding.raised.run_id] if finding.raised else first
    now = np.nanmedian(history.value[history.rows[finding.series], first : last + 1])
    return bool((now / finding.levels[0] - 1) / finding.weight > OWN_SHARE)


def _distinct(findings: Sequence[Finding]) -> list[Finding]:
    """A change that shows in both the time and its ratio to the control is one finding."""
    kept: dict[tuple[Series, Kind], list[Finding]] = defaultdict(list)
    for finding in sorted(findings, key=lambda each: each.raised is None):
        others = kept[finding.series, finding.kind]
        if not any(
            finding.first_bad.run_id in each.nearby
            and bool(each.control_us) != bool(finding.control_us)
            for each in others
        ):
            others.append(finding)
    return [finding for ours in kept.values() for finding in ours]


def too_little_history(history: History) -> int:
    """How many of the last run's series have too few runs before it to be judged alone."""
    timed = np.isfinite(history.value)
    return int((timed[:, -1] & (timed.sum(axis=1) <= MIN_HISTORY)).sum())


def _stand_in(values: Matrix) -> Matrix:
    """A throughput that falls to nothing is a change too, so zero counts as very little."""
    largest = np.fmax.reduce(np.abs(values), axis=-1, keepdims=True)
    little: Matrix = np.fmax(ZERO * largest, 1e-300)
    return little


def _logarithm(values: Matrix) -> Matrix:
    result: Matrix = np.log(np.where(values <= 0, _stand_in(values), values))
    return result


def _with_zeros(finding: Finding, values: Matrix) -> Finding:
    """The measured figure, where a level is only what stood in for it."""
    zeros = values[values <= 0]
    if not zeros.size:
        return finding
    levels = np.array(finding.levels)
    stood_in = np.isclose(levels, _stand_in(values), rtol=1e-4, atol=0)
    before, after = np.where(stood_in, np.median(zeros), levels).tolist()
    interval = None if stood_in.any() else finding.interval
    return replace(finding, before=before, after=after, interval=interval)


def _finding(history: History, step: Step, kind: Kind, sign: int) -> Finding:
    ends = np.exp(sign * (step.after - step.before) + np.array([-2, 2]) * step.error)
    nearby = history.runs[max(step.first_bad - NEARBY_RUNS, 0) : step.first_bad + NEARBY_RUNS + 1]
    return Finding(
        kind=kind,
        series=history.series[step.row],
        first_bad=history.point(step.first_bad),
        last_good=history.point(step.last_good),
        raised=history.point(step.raised) if step.settled else None,
        before=float(np.exp(sign * step.before)),
        after=float(np.exp(sign * step.after)),
        interval=(float(ends[0]), float(ends[1])),
        bigger_is_better=bool(sign < 0),
        spread=step.spread,
        drift=step.drift,
        nearby=tuple(run.run_id for run in nearby),
    )


def detailed(history: History, finding: Finding) -> Finding:
    """With its chart and, once it has lasted, its bracket."""
    values, first = history.figures(finding), history.columns[finding.first_bad.run_id]
    past, since = np.split(np.flatnonzero(np.isfinite(values)), [np.isfinite(values[:first]).sum()])
    ends = history.point(past[-2:][0]), history.point(since[-1])
    return replace(
        finding,
        past=tuple(values[past[-CHART_PAST:]].tolist()),
        since=tuple(values[since[-CHART_SINCE:]].tolist()),
        bracket=ends if len(since) > 1 and not finding.drift else None,
    )


def _progress(history: History, finding: Finding) -> Matrix:
    """Where each run lies between the old level, 0, and the new one, 1."""
    (before, after), values = finding.levels, history.figures(finding)
    values = np.where(values <= 0, ZERO * max(before, after), values)
    progress: Matrix = np.log(values / before) / np.log(after / before)
    return progress


def _edges(history: History, finding: Finding) -> list[tuple[int, int]]:
    """Where a finding that was told begins and ends, as rows and columns."""
    first = history.columns.get(finding.first_bad.run_id)
    if finding.series not in history.rows or first is None or finding.before is None:
        return []
    # A backfill may have put runs between the two that the finding names.
    good = history.columns.get(finding.last_good.run_id) if finding.last_good else None
    progress = _progress(history, finding)
    while not finding.drift and good is not None and first > good + 1 and progress[first - 1] > 0.5:
        first -= 1
    # A drift has no one start, so its new level counts from when it was seen.
    points = [finding.raised if finding.drift else None, finding.returned]
    columns = [history.columns.get(point.run_id) for point in points if point]
    columns += [] if finding.drift else [first]
    return [(history.rows[finding.series], column) for column in columns if column is not None]


def return_column(history: History, finding: Finding, policy: Detection) -> int | None:
    """Where the figures went back to what they were, if they have stayed there."""
    gap = abs(np.log1p(finding.weight))
    rerun = np.std(logs(finding.rerun.good)[0]) if finding.rerun and finding.rerun.ratio else 0
    spread = np.fmax(finding.spread, rerun)
    floor = policy.floor(finding.series, finding.kind == Kind.MEMORY)
    # As a share of the change. Half a fix is none, but an error ratio is only roughly repeatable.
    near = 0.5 if finding.kind == Kind.PRECISION else min(max(floor, 3 * spread) / gap, 0.5)
    progress = _progress(history, finding)
    first = history.columns.get(finding.first_bad.run_id, -1)
    columns = first + 1 + np.flatnonzero(np.isfinite(progress[first + 1 :]))
    away = np.flatnonzero(progress[columns] > near)
    back = columns[away[-1] + 1 :] if away.size else columns
    # One lucky run must not end an incident, unless luck could hardly have hit the old level.
    exact = back.size and gap > CLEAR_SPREADS * spread and abs(progress[back[-1]]) <= near
    return int(back[0]) if exact or back.size >= QUICK else None


def has_lasted(history: History, finding: Finding) -> bool:
    """Whether the latest run, and most since it began, are nearer the new level."""
    progress = _progress(history, finding)[history.columns[finding.first_bad.run_id] :]
    return bool(progress[-1] > 0.5 and np.nanmedian(progress) > 0.5)


def has_passed(history: History, finding: Finding) -> bool:
    """Whether the latest run is nearer the old level than the new one."""
    return bool(_progress(history, finding)[-1] < 0.5)
