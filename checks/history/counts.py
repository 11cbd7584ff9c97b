"""Suspects from what a call does: its counts, and the time of each of its kernels.

These show a change on its first night even where the total time is too noisy to. They only ask for
a rerun, which decides by time.
"""

import itertools
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from nightbench.checks.history.changepoint.detector import QUICK, SUSPECT_SPREADS
from nightbench.checks.history.changepoint.noise import deviation
from nightbench.config import Detection
from nightbench.records.findings import Change, Finding, Origin, Series, State
from nightbench.records.history import CountHistory, Counts, History, case_key
from nightbench.records.kinds import Kind
from nightbench.records.packages import package_changes
from nightbench.records.results import COUNTS
from nightbench.records.runs import PIPELINE

# A count's noise is taken from so many runs.
PAST_RUNS = 20
# The least rise that matters, as a share and as a number. For other counts, one more matters.
LEAST_RISE = {
    "python_calls": (0.05, 3),
    "c_calls": (0.05, 3),
    "bytes_to_host": (0.1, 1),
    "bytes_from_host": (0.1, 1),
}
# What a kernel's time is taken to vary by, until it has a history.
ASSUMED_NOISE = 0.02
MAX_NAME = 100


def with_counts(
    history: History,
    counts: CountHistory,
    detection: Detection,
    first_new: int,
    findings: Sequence[Finding],
    fixed_too: bool,
) -> tuple[list[Finding], list[Finding]]:
    """`findings`, each slowdown with the counts that rose, and the suspects that are new.

    `findings` must be final, since a rise that one of them covers gets no suspect of its own.
    """
    # Only a slowdown that has lasted is rerun between wider ends, which take in its nearby runs.
    covered = {
        (f.series, run)
        for f in findings
        if f.kind == Kind.SLOWER and f.metric.spec.timed and f.state != State.DISMISSED
        for run in (f.first_bad.run_id, *(f.change.nearby if f.runs > 1 else ()))
    }
    risen: dict[tuple[Series, str], tuple[str, ...]] = {}
    suspects = []
    for row, series in enumerate(history.series if counts else ()):
        if series.unit != "us":  # A case may also report a rate, which a count says nothing about.
            continue
        ours, threshold = counts.get(case_key(series), {}), detection.threshold(series)
        timed = [column for column in sorted(ours) if np.isfinite(history.value[row, column])]
        for n, (good, column) in enumerate(itertools.pairwise(timed), 1):
            if column < first_new or math.isinf(threshold):
                continue
            past = [ours[each] for each in timed[max(n - PAST_RUNS, 0) : n]]
            time_us, wall = float(history.value[row, good]), series.clock == "wall"
            rose = partial(rises, threshold=threshold, wall=wall, time_us=time_us)
            if not (reasons := rose(past, ours[column])):
                continue
            old, new = history.runs[good], history.runs[column]
            risen[series, new.run_id] = reasons
            is_new_code = (old.commit_sha, old.pins) != (new.commit_sha, new.pins) or bool(
                package_changes(old.environment, new.environment)
            )
            if is_new_code and new.source == PIPELINE and (series, new.run_id) not in covered:
                fallen = _runs_fallen(rose, past, [ours[each] for each in timed[n:]])
                back = history.point(timed[-fallen]) if fallen else None
                if fixed_too or not back:
                    suspects.append(replace(_suspect(history, row, good, column), returned=back))

    def explained(finding: Finding) -> Finding:
        reasons = risen.get((finding.series, finding.first_bad.run_id))
        if not (reasons and finding.is_watched):
            return finding
        return replace(finding, context=replace(finding.context, counts=reasons))

    return list(map(explained, findings)), list(map(explained, suspects))


def _runs_fallen(
    rose: Callable[[Sequence[Counts], Counts], tuple[str, ...]],
    past: Sequence[Counts],
    since: Sequence[Counts],
) -> int:
    """How many of the last runs are back at the `past`, and clearly below the first of `since`."""
    risen, *later = since
    fallen = (not rose(past, each) and rose([each], risen) for each in reversed(later))
    return len(list(itertools.takewhile(bool, fallen)))


def is_still_raised(history: History, counts: CountHistory, finding: Finding) -> bool:
    """For a slowdown that a count led to, in a series too noisy to show whether it has ended."""
    change, ours = finding.change, counts.get(case_key(finding.series), {})
    if finding.origin != Origin.COUNT or change.size > 3 * change.spread:
        return False
    good = ours.get(history.column(finding.last_good))
    latest = int(history.last[history.rows[finding.series]])
    if good is None or latest not in ours:
        return False
    wall = finding.series.clock == "wall"
    return bool(rises([good], ours[latest], change.size / 2, wall, change.before or 0))


def rises(
    past: Sequence[Counts], now: Counts, threshold: float, wall: bool, time_us: float
) -> tuple[str, ...]:
    """What rose beyond its own history by enough to matter to a series whose time is `time_us`.

    The host matters only on the `wall`.
    """
    found = []
    for name, value in now.totals.items():
        earlier = [each.totals[name] for each in past if name in each.totals]
        if earlier and (wall or name not in ("python_calls", "c_calls")):
            share, least = LEAST_RISE.get(name, (0, 1))
            if _has_risen(earlier, value, max(share * earlier[-1], least), 0):
                found.append(f"{COUNTS[name]}: {earlier[-1]:,.0f} → {value:,.0f}")
    traced = [each.kernels for each in past if each.kernels]
    # A CPU's operators are far noisier than is assumed, which one run cannot show.
    if len(traced) >= (2 if wall else 1):
        found += _slower_kernels(traced, now.kernels, threshold * time_us)
    return tuple(found)


def _slower_kernels(
    past: Sequence[Mapping[str, float]], now: Mapping[str, float], least_us: float
) -> list[str]:
    """Those that add at least `least_us`, the worst first."""
    found = []
    for name, time in sorted(now.items(), key=lambda each: past[-1].get(each[0], 0) - each[1]):
        earlier = [each.get(name, 0) for each in past]
        if _has_risen(earlier, time, least_us, ASSUMED_NOISE * earlier[-1]):
            before = f"{earlier[-1]:.4g} µs" if earlier[-1] else "not run"
            found.append(f"{name[:MAX_NAME]}: {before} → {time:.4g} µs")
    return found


def _has_risen(earlier: Sequence[float], value: float, least: float, assumed_noise: float) -> bool:
    rise = value - max(earlier[-1], float(np.median(earlier[-QUICK:])))
    if rise < least or rise <= 0:
        return False
    noise = deviation(np.array(earlier, float)) if len(earlier) > QUICK else assumed_noise
    return rise >= SUSPECT_SPREADS * noise


def _suspect(history: History, row: int, good: int, column: int) -> Finding:
    past = history.value[row, :column]
    past = past[past > 0][-PAST_RUNS:]
    level = float(np.median(past[-2 * QUICK :]))
    return Finding(
        kind=Kind.SLOWER,
        origin=Origin.COUNT,
        series=history.series[row],
        first_bad=history.point(column),
        last_good=history.point(good),
        change=Change(before=level, after=level, spread=np.fmax(deviation(np.log(past)), 0).item()),
    )
