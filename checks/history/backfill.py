"""What only a backfill looks for: improvements, and what went wrong and was fixed again."""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from nightbench.checks.history import metrics as latency
from nightbench.checks.history import statuses as correctness
from nightbench.checks.history.changepoint.noise import TO_DEVIATION
from nightbench.checks.history.context import with_context
from nightbench.checks.history.precision import error_jumps
from nightbench.config import Detection
from nightbench.records.findings import Finding, Investigation
from nightbench.records.history import History, Matrix
from nightbench.records.kinds import Kind
from nightbench.records.metrics import Metric

# With so many runs in all, a suspect must lie so many standard errors from the runs before it.
HINDSIGHT_RUNS, HINDSIGHT_ERRORS = 7, 3.5
LEVEL_RUNS, MAX_POOLED = 5, 200


def every_change(
    history: History,
    policy: Detection,
    start: int,
    tonight: Sequence[Finding],
    known: Sequence[Finding],
) -> list[Finding]:
    """The findings of `tonight`, and the other changes after the column `start`.

    Each is a suspect between two neighbouring runs, and is listed only if a rerun confirms it.
    """
    kept = [f for f in tonight if f.kind != Kind.FASTER or f.change.drift]
    seen = {(f.kind, f.key, f.first_bad.run_id) for f in (*kept, *known)}
    fixed = _fixed_changes(history, policy, start, known)
    faster = [
        each
        for each in _improvements(history, policy, start)
        if not any(_is_fix(each, slowdown) for slowdown in (*fixed, *known))
    ]
    failures = correctness.failures(history, correctness.statuses(history))
    more = [
        replace(f, investigation=Investigation())
        for f in (*fixed, *faster, *(each for each in failures if each.is_over))
        if history.columns[f.first_bad.run_id] > start
        and (f.kind, f.key, f.first_bad.run_id) not in seen
        and (f.kind.is_failure or not latency.is_the_machines(history, f))
    ]
    found = kept + with_context(history, [_on_its_worker(history, each) for each in more])
    return [each for each in found if not _is_noise_in_hindsight(history, each)]


def _is_noise_in_hindsight(history: History, finding: Finding) -> bool:
    """A suspect was judged by the runs before it, which may be few. Now the later ones count."""
    change = finding.change
    if finding.raised or not (change.size and finding.metric.spec.timed):
        return False
    values = history.values_of(finding)
    columns = np.flatnonzero(values > 0)
    if len(columns) < HINDSIGHT_RUNS:
        return False
    own = _noise(values)
    alike = np.array([each.clock == finding.series.clock for each in history.series])
    others = history.value / history.control if change.control_us else history.value
    typical = np.nanmedian([own, *map(_noise, others[alike][:MAX_POOLED])])
    # Among many series, some look steadier than they are.
    noise = max(own, math.sqrt(own * typical))
    at = int(np.searchsorted(columns, history.columns[finding.first_bad.run_id]))
    logs = np.log(values[columns]) * np.sign(change.size)
    before = logs[max(at - LEVEL_RUNS, 0) : at]
    afters = (logs[at : at + runs] for runs in range(1, LEVEL_RUNS + 1))
    return all(
        after.mean() - np.median(before)
        < HINDSIGHT_ERRORS * noise * math.sqrt(1 / len(before) + 1 / len(after))
        for after in afters
    )


def _noise(values: Matrix) -> float:
    steps = np.abs(np.diff(np.log(values[values > 0])))
    return float(TO_DEVIATION * np.median(steps)) if steps.size else math.nan


def _fixed_changes(
    history: History, policy: Detection, start: int, known: Sequence[Finding]
) -> list[Finding]:
    changes = latency.changes(history, policy, known, start + 1) + error_jumps(history)
    return [
        latency.detailed(history, each).over_at(history.point(latency.passed_at(history, each)))
        for each in changes
        if each.kind != Kind.FASTER and latency.has_passed(history, each)
    ]


def _improvements(history: History, policy: Detection, start: int) -> list[Finding]:
    """They are the slowdowns of a history in which better and worse have changed places."""
    mirrored = replace(history, bigger_is_better=~history.bigger_is_better)
    return [
        replace(
            latency.detailed(history, each),
            kind=Kind.FASTER,
            raised=None,
            change=replace(each.change, bigger_is_better=not each.change.bigger_is_better),
        )
        for each in latency.changes(mirrored, policy, (), start + 1)
        if (each.kind, each.metric) == (Kind.SLOWER, Metric.VALUE) and not each.change.drift
    ]


def _is_fix(faster: Finding, slowdown: Finding) -> bool:
    """Whether the improvement only takes the series back to where it was before the slowdown."""
    if (slowdown.key, slowdown.recovery.returned) != (faster.key, faster.first_bad):
        return False
    return not slowdown.kind.is_failure and (
        abs(math.log(faster.change.levels[1] / slowdown.change.levels[0]))
        < slowdown.change.log_size / 2
    )


def _on_its_worker(history: History, finding: Finding) -> Finding:
    run = history.run_of(history.rows[finding.series], history.columns[finding.first_bad.run_id])
    return replace(finding, worker=run.worker or history.runs[-1].worker)
