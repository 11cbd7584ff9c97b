"""Where a series stands against a finding's levels: how large it is now, and how sure."""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from nightbench.checks.history.changepoint.detector import MIN_HISTORY, QUICK
from nightbench.checks.history.changepoint.noise import LEAST_NOISE, Array, deviation, spread
from nightbench.checks.history.changepoint.segments import LEVEL_RUNS
from nightbench.config.detection import MIN_CHANGE
from nightbench.records.findings import Chart, Finding, Origin, State, Strength
from nightbench.records.history import History
from nightbench.records.kinds import Kind
from nightbench.records.metrics import Metric

LARGE, MODERATE = math.log(1.2), math.log(1.05)
# A change of each size is reported without a culprit once it has lasted so many runs.
RUNS_TO_REPORT = {LARGE: 2, MODERATE: 5}
# One that no rerun shows may be a spell of noise, and must last so many.
PERSISTENT_RUNS = 7
# It must be so many times the noise, or so many where too few runs have shown the noise.
BEYOND_NOISE, BEYOND_EARLY_NOISE = 3, 10
# This share of the runs since it began may be near the old level, and vice versa.
STRAYS = 0.1
# Noise may make a change look this much of its size.
ALMOST = 0.8
CHART_PAST, CHART_SINCE = 16, 8


def rises(history: History, finding: Finding, others: Sequence[Finding] = ()) -> Array:
    """How far each run lies from its old level, towards its new one.

    Sizes add up, so what the series' `others` account for is taken out, for as long as each lasts.
    """
    scale, first = finding.change.scale, first_column(history, finding) if others else 0
    found = scale.cost(history.values_of(finding)) - scale.cost(finding.change.levels[0])
    for other in (each for each in others if each.id != finding.id and _has_its_own_size(each)):
        start = first_column(history, other)
        end = history.column(other.returned) if other.returned else len(found)
        # An earlier finding was carried over to a new series at that one's level.
        if 0 <= start < end and not (other.origin == Origin.NEW_SERIES and start > first):
            found[start:end] -= other.change.size
            is_beneath = start < first or (start == first and _leads_to(other, finding))
            found += other.change.size * (is_beneath and first <= end)  # it is in the old level
    return -found if finding.kind == Kind.FASTER else found


def _leads_to(other: Finding, finding: Finding) -> bool:
    """Of two that began together: whether the finding's old level is the other's new one."""
    gap = replace(other.change, before=finding.change.before).size
    return abs(gap) < abs(other.change.size) / 2


def _has_its_own_size(finding: Finding) -> bool:
    """Small shifts are left in each other's sizes, so that they can add up to a report."""
    if finding.origin == Origin.DRIFT or finding.state in (State.DISMISSED, State.RETIRED):
        return False
    return finding.is_reported or finding.change.size >= MODERATE


def first_column(history: History, finding: Finding) -> int:
    """Where it begins. A backfill may have put runs between the two that it names."""
    good, first = history.column(finding.last_good), history.column(finding.first_bad)
    if 0 <= good < first - 1 and finding.origin != Origin.DRIFT:
        is_bad = rises(history, finding) > abs(finding.change.size) / 2
        while first > good + 1 and is_bad[first - 1]:
            first -= 1
    return first


def on_top_of(history: History, finding: Finding, others: Sequence[Finding]) -> Finding:
    """A new step, measured from the level that the latest of the `others` brought the series to.

    The detector knows nothing of those that are still suspects.
    """
    first = history.column(finding.first_bad)
    starts = (history.column(f.first_bad) for f in others if f.is_watched and _has_its_own_size(f))
    start = max((each for each in starts if each < first), default=-1)
    values = history.values_of(finding)[start:first]
    if (
        start < 0
        or finding.origin != Origin.STEP
        or finding.kind == Kind.FASTER
        or np.isnan(values).all()
    ):
        return finding
    change = replace(finding.change, before=float(np.nanmedian(values)), interval=None)
    # Two parts of which neither is large would hide that the whole is.
    parts = change.size, finding.change.size - change.size
    return (
        replace(finding, change=change)
        if min(parts) >= MODERATE and max(parts) >= LARGE
        else finding
    )


def back_since(history: History, finding: Finding) -> int | None:
    """The column from which every run is nearer its old level than its new one, if any is."""
    own, first = rises(history, finding), history.column(finding.first_bad)
    return trailing(own, first, own < min(abs(finding.change.size), LARGE) / 2)


def trailing(values: Array, first: int, wanted: np.ndarray) -> int | None:
    """The column after `first` from which every run that has a value is a `wanted` one."""
    columns = first + 1 + np.flatnonzero(np.isfinite(values[first + 1 :]))
    others = np.flatnonzero(~wanted[columns])
    tail = columns[others[-1] + 1 :] if others.size else columns
    return int(tail[0]) if tail.size else None


def charted(history: History, finding: Finding) -> Finding:
    values, first = history.values_of(finding), history.column(finding.first_bad)
    past, since = (part[np.isfinite(part)].tolist() for part in (values[:first], values[first:]))
    chart = Chart(past=tuple(past[-CHART_PAST:]), since=tuple(since[-CHART_SINCE:]))
    return replace(finding, runs=len(since), chart=chart)


def measured(history: History, finding: Finding, others: Sequence[Finding] = ()) -> Finding:
    """A change that is not reported yet, with its present size and strength."""
    finding = charted(history, finding)
    if finding.kind == Kind.FASTER or finding.change.size <= 0:
        return replace(
            finding, strength=_least_strength(finding) if finding.detected else Strength.ONE_RUN
        )
    own = rises(history, finding, others)
    good, first = history.column(finding.last_good), history.column(finding.first_bad)
    end = history.column(finding.returned)  # The runs after its end say nothing of its size.
    lasting = own[first : end if end > first else None]
    past, since = (part[np.isfinite(part)] for part in (own[: good + 1], lasting))
    if len(past := past[-LEVEL_RUNS:]) > 1:  # The detector took the other changes for noise.
        is_early = len(past) < MIN_HISTORY
        own_noise = deviation(past) if is_early else spread(past[None] - np.median(past))[0]
        noise = min(finding.change.spread or np.inf, max(own_noise, LEAST_NOISE))
        finding = replace(finding, change=replace(finding.change, spread=float(noise)))
    if len(since) > 1 and (present := _present(since)) > 0:
        finding = replace(finding, change=finding.change.sized(present))
    # A change point that the series has since left and regained is no longer one.
    later = own[history.column(finding.detected) :]
    has_wavered = finding.origin == Origin.STEP and (later < finding.change.size / 2).any()
    judged = replace(finding, detected=None) if has_wavered else finding
    return replace(finding, strength=_strength(judged, past, since))


def _present(since: Array) -> float:
    """The lower median of the last runs, so that one spike among two adds nothing."""
    last = np.sort(since[-RUNS_TO_REPORT[MODERATE] :])
    return float(last[(len(last) - 1) // 2])


def strength_of_part(finding: Finding, size: float) -> Strength:
    """Of a part of a change that a rerun has shown to be beyond the noise."""
    if finding.runs == 1 and finding.strength < Strength.LARGE:
        return Strength.ONE_RUN
    return Strength.LARGE if size >= LARGE and not _needs_confirming(finding) else Strength.REPEATED


def _least_strength(finding: Finding) -> Strength:
    if finding.detected and not _needs_confirming(finding):
        return Strength.CHANGE_POINT
    return Strength.REPEATED if finding.runs > 1 else Strength.ONE_RUN


def _strength(finding: Finding, past: Array, since: Array) -> Strength:
    if _needs_confirming(finding) or not (
        _is_large(finding, since) and _is_beyond_noise(finding, past, since)
    ):
        return _least_strength(finding)
    return Strength.PERSISTENT if finding.runs >= PERSISTENT_RUNS else Strength.LARGE


def _needs_confirming(finding: Finding) -> bool:
    """Whether history alone is too little to report it on."""
    on_device = finding.series.clock == "device" and finding.metric == Metric.VALUE
    # Another GPU of the same model could explain so small a change.
    is_small = on_device and abs(finding.change.size) < math.log1p(MIN_CHANGE)
    return is_small or finding.metric.spec.needs_confirming


def _is_large(finding: Finding, since: Array) -> bool:
    """Whether its last runs are large enough, and nearly all since it began show some of that.

    Otherwise the series comes and goes, and a spell of noise has made it look large.
    """
    shown = since[-PERSISTENT_RUNS:] if finding.origin == Origin.DRIFT else since
    for least, runs in RUNS_TO_REPORT.items():
        last = since[-runs:]
        enough = max(
            least - BEYOND_NOISE * finding.change.spread * math.sqrt(2 / runs), ALMOST * least
        )
        large = len(last) == runs and _present(last) >= enough
        if large and last.min() >= least / 2 and np.mean(shown < last.min() / 2) <= STRAYS:
            return True
    return False


def _is_beyond_noise(finding: Finding, past: Array, since: Array) -> bool:
    change, size = finding.change, finding.change.size
    rerun = change.scale.cost(finding.rerun.good if finding.rerun else ())
    noises = [deviation(each) for each in (since, rerun) if len(each) >= MIN_HISTORY - 1]
    # A short baseline gives only a rough figure, until a rerun or the later runs give another.
    is_short = len(past) < MIN_HISTORY
    pooled = math.hypot(change.spread, deviation(since)) / math.sqrt(2)
    noise = max(noises or [min(change.spread, pooled)] if is_short else [*noises, change.spread])
    is_early = len(past) < (QUICK if len(since) >= MIN_HISTORY else MIN_HISTORY)
    # The end of a lucky spell, or one more of a series' usual spikes, is no slowdown.
    was_lucky = len(past) < 2 and size < ALMOST * LARGE
    is_familiar = np.count_nonzero(np.abs(past - size) < size / 2) > STRAYS * len(past)
    least = noise * (BEYOND_EARLY_NOISE if is_early else BEYOND_NOISE)
    return not (was_lucky or is_familiar) and size >= least
