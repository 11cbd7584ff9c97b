"""Slowdowns that no rerun has traced to a commit, and when one has lasted enough to be reported."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from nightbench.checks.history import metrics as latency
from nightbench.checks.history.changepoint.detector import MIN_HISTORY
from nightbench.checks.history.changepoint.noise import TO_DEVIATION, Array
from nightbench.checks.history.changepoint.segments import LEVEL_RUNS
from nightbench.checks.history.statuses import GONE_RUNS
from nightbench.checks.incidents.recovery import is_ignored
from nightbench.config import Detection
from nightbench.records.findings import ZERO, Finding
from nightbench.records.history import History
from nightbench.records.kinds import Kind
from nightbench.records.reruns import Verdict

# A slowdown of this size is reported once it has lasted so many runs.
REPORTED = ((0.20, 2), (0.05, 5))
# Noise may make it look smaller than it is, by up to this share.
ALLOWANCE = 0.2
# One that the rerun does not show at both commits may be a spell of noise, and must last longer.
UNEXPLAINED_RUNS = 7
# The old level must rest on so many runs, or it may have been luck.
LEAST_BASELINE_RUNS = 2
# The rise must be so many times the noise, both before it and since.
BEYOND_SPREADS = 3
# Or so many, where the old level rests on too few runs for the detector.
YOUNG_SPREADS = 10
# This share of the runs since it began may be near the old level, and vice versa.
STRAYS = 0.1
# An old level that held for so many runs is real, wherever the series was before it.
SETTLED_RUNS = 12


def reconciled(
    history: History,
    policy: Detection,
    changes: Sequence[Finding],
    watched: Sequence[Finding],
    known: Sequence[Finding],
) -> tuple[list[Finding], list[Finding]]:
    """The changes that need a rerun tonight, and the `watched` shifts that last and need none."""
    others = defaultdict(list)
    for finding in known:
        others[finding.key].append(finding)
    renamed = (replace(each, series=history.series[history.rows[each.series]]) for each in watched)
    lasting = defaultdict(list)
    for shift in (each for each in renamed if _lasts(history, policy, each, others[each.key])):
        lasting[shift.key].append(shift)
    new = []
    for finding in changes:
        ours = lasting[finding.key]
        if finding.raised and finding.kind != Kind.FASTER:
            if any(_is_the_same(shift, finding) for shift in ours if shift.raised):
                continue  # it has had its rerun
            ours[:] = [s for s in ours if s.first_bad.run_id not in finding.change.nearby]
        new.append(measured(history, finding, others[finding.key]))
    quiet = []
    for shift in (each for ours in lasting.values() for each in ours):
        gradual = replace(shift, raised=history.point(-1))
        gradual = latency.with_drift(history, gradual, policy)
        if gradual.change.drift:  # only the detector may say that it is beyond the noise
            shift = replace(gradual, raised=shift.raised and gradual.raised)
        shift = measured(history, shift, others[shift.key])
        unsettled = shift.raised and shift.verdict == Verdict.INCONCLUSIVE
        if shift.change.overdue or (
            unsettled and shift.runs == UNEXPLAINED_RUNS and _has_held(history, shift)
        ):
            # A commit may have had a part in it since.
            new.append(shift.to_test(shift.investigation.bracket))
        else:
            quiet.append(shift)
    return new, quiet


def _is_the_same(shift: Finding, new: Finding) -> bool:
    return shift.first_bad == new.first_bad or (shift.change.drift and new.change.drift)


def _lasts(history: History, policy: Detection, shift: Finding, known: Sequence[Finding]) -> bool:
    points = [shift.first_bad, shift.last_good]
    return (
        all(point and point.run_id in history.columns for point in points)
        and not any(old.first_bad.run_id == shift.first_bad.run_id for old in known)
        and not is_ignored(policy, shift)
        and latency.return_column(history, shift, policy) is None
        and bool(np.isfinite(history.values_of(shift)[-GONE_RUNS:]).any())
    )


def measured(history: History, shift: Finding, known: Sequence[Finding]) -> Finding:
    """With its present size, and `overdue` set if it should be reported without a culprit."""
    shift = latency.detailed(history, shift)
    if shift.kind == Kind.FASTER:
        return shift
    past, since = _rises(history, shift, known)
    if len(since) < 2:
        return shift
    if shift.rerun:  # an earlier night's, so that its size may have changed since
        sign = -1 if shift.change.bigger_is_better else 1
        after = shift.change.levels[0] * float(np.exp(sign * _present(since)))
        shift = replace(shift, change=replace(shift.change, after=after, interval=None))
    overdue = _is_large(since, shift) and _is_beyond_noise(past, since, shift)
    return replace(shift, change=replace(shift.change, overdue=overdue))


def is_worth_watching(dismissed: Finding) -> bool:
    """A suspect of one night gets its second look from the detector."""
    return dismissed.runs > 1 or dismissed.raised is not None


def _rises(history: History, shift: Finding, known: Sequence[Finding]) -> tuple[Array, Array]:
    """The logarithm of the cost over the old level, for the runs before the shift and since.

    Later slowdowns among the `known` findings have their own incidents, and are taken out.
    """
    first = history.columns[shift.first_bad.run_id]
    good = history.columns[shift.last_good.run_id] if shift.last_good else first - 1
    values = np.maximum(history.values_of(shift), ZERO * max(shift.change.levels))
    for later in known:
        column = history.columns.get(later.first_bad.run_id, -1)
        if column > first and later.kind != Kind.FASTER and not later.is_over:
            values[column:] /= 1 + later.change.size
    rises = np.log(values / shift.change.levels[0]) * (-1 if shift.change.bigger_is_better else 1)
    past, since = (part[np.isfinite(part)] for part in (rises[: good + 1], rises[first:]))
    return past[-LEVEL_RUNS:], since


def _present(since: Array) -> float:
    return float(np.median(since[-REPORTED[-1][1] :]))


def _is_large(since: Array, shift: Finding) -> bool:
    """Whether its last runs are large enough, and nearly all since it began show some of that.

    Otherwise the series comes and goes, and a spell of noise has made it look large.
    """
    shown = since[-UNEXPLAINED_RUNS:] if shift.change.drift else since
    for size, runs in REPORTED:
        least, last = np.log1p(size), since[-runs:]
        allowed = min(2 * shift.change.spread / np.sqrt(runs), ALLOWANCE * least)
        rise = np.median(last)
        large = len(last) == runs and rise >= least - allowed and last.min() >= least / 2
        if large and np.mean(shown < 0.4 * rise) <= STRAYS:
            return True
    return False


def _has_held(history: History, shift: Finding) -> bool:
    return bool(np.mean(_rises(history, shift, [])[1] < shift.change.log_size / 2) <= STRAYS)


def _is_beyond_noise(past: Array, since: Array, shift: Finding) -> bool:
    if len(past) < LEAST_BASELINE_RUNS:
        return False
    rise = _present(since)
    noise = max(shift.change.spread, TO_DEVIATION * float(np.median(np.abs(np.diff(since)))))
    # The end of a lucky spell is no slowdown.
    before = past[-SETTLED_RUNS:] if shift.raised and not shift.change.drift else past
    unheard_of = np.mean(np.abs(before - rise) < rise / 2) <= STRAYS
    spreads = YOUNG_SPREADS if len(past) < MIN_HISTORY else BEYOND_SPREADS
    return bool(unheard_of and rise >= spreads * noise)
