"""The detector: numbers in, changes out. docs/detection.md explains the method.

It goes through the runs once, all series at a time, and at each run sees only the past. So
a night's verdict and a replay of the whole history come from one computation.
"""

from collections.abc import Iterable
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from nightbench.checks.history.changepoint import noise as stats
from nightbench.checks.history.changepoint.noise import Array, median, quantile
from nightbench.checks.history.changepoint.segments import NOISE_RUNS, REFRESH_RUNS, Rows, Segments

MIN_HISTORY = 5
# No test looks further back than this, so a night need not scan more.
HORIZON = 128
# A slowdown must last three runs. A faint one, or one with the look of shared noise, needs a longer
# window. So does an improvement, which is never urgent and whose end would look like a slowdown.
QUICK = 3
LONGER = (6, 12)
# A run counts towards a step when it lies at least this share of the way there.
HELD = 0.5
# A move within so many deviations is hardly ever a step, and not testing it halves a scan's time.
LEAST_DEVIATIONS = 2
# Error rates for e-Benjamini-Hochberg. Real noise is stickier than the likelihood assumes, so they
# are nominal: docs/benchmarks.md gives the rate that they come to.
TOGETHER_RATE = 0.2
ALONE_RATE = 0.05
LONGER_RATE = 0.001
# A move is shared noise when correlated series account for this much of it.
SHARED = 0.09
# Correlated series are sought among so many rows on either side, in the order of their names.
NEIGHBOURS = 150
# So many unrelated series stepping at once have one cause, and vouch for the others.
BREADTH, MIN_BREADTH = 0.05, 3
# Drift is the distance between a level's first runs and its last, in thresholds and in spreads.
DRIFT_RUNS = 15
DRIFT_THRESHOLDS = 2
DRIFT_SPREADS = 2
# One run is a suspect when it lies this many spreads out. A wrong guess costs only a rerun.
SUSPECT_SPREADS = 4
# Fewer will do for a series this steady. In noisier ones, that costs many reruns that find nothing.
STEADY_SPREAD, STEADY_SUSPECT_SPREADS = 0.005, 2
# However noisy the series, so is a run that is a fifth slower than its worst.
SUSPECT_RECORD = np.log(1.2)
CHUNK = 1000  # rows tested at a time, to bound the memory


@dataclass(frozen=True, kw_only=True)
class ChangePoint:
    """A change in one row. Runs are given as columns, and levels as logarithms of the cost."""

    row: int
    last_good: int
    first_bad: int
    detected: int
    before: float
    after: float
    spread: float
    # The standard error of `after - before`.
    error: float
    drift: bool = False
    # False for a suspect, which only a rerun can settle.
    settled: bool = True


def scan(
    cost: Array,
    threshold: Array,
    known: Iterable[tuple[int, int]] = (),
    suspects_from: int | None = None,
) -> list[ChangePoint]:
    """`cost` is the logarithm of what should be small, or NaN. `threshold` is each row's least.

    `known` gives the row and column of changes that are established, and are not reported again.
    With `suspects_from`, a column, the scan is a night's: it adds suspects, and skips the old past.
    """
    if skipped := max((suspects_from or 0) - HORIZON, 0):
        cost = np.where(np.arange(cost.shape[1]) < skipped, np.nan, cost)
    detector = _Detector(Segments(cost), threshold)
    established: dict[int, set[int]] = {}
    for row, column in known:
        established.setdefault(column, set()).add(row)
    for column in range(skipped, cost.shape[1]):
        rows = np.flatnonzero(np.isfinite(cost[:, column]))
        detector.levels.advance(rows)
        for row in established.get(column, ()):
            if np.isfinite(cost[row, column]) and detector.levels.seen[row] > 1:
                detector.levels.begin(row, int(detector.levels.seen[row]) - 1, may_be_return=False)
        runs = column + 1 - skipped  # no row has more
        if runs >= MIN_HISTORY + QUICK:
            detector.quick_steps(rows)
        for window in LONGER:
            if runs >= MIN_HISTORY + window:
                detector.slow_steps(rows, window)
        if runs >= 2 * DRIFT_RUNS:
            detector.drift(rows)
        if suspects_from is not None and column >= suspects_from:
            detector.suspects(rows)
    return list(detector.found.values())


class _Detector:
    def __init__(self, levels: Segments, threshold: Array) -> None:
        self.levels = levels
        self.threshold = threshold
        self.found: dict[tuple[int, int], ChangePoint] = {}  # by row and first bad column

    def quick_steps(self, rows: Rows) -> None:
        """Find rises that have lasted `QUICK` runs. When only a few series rose, ask for more."""
        tested = rows[self.levels.seen[rows] >= MIN_HISTORY + QUICK]
        moved, size = self._moved(tested, QUICK)
        moved, size = moved[size > 0], size[size > 0]
        if not moved.size:
            return
        evidence = self._evidence(moved, size, QUICK)
        found = stats.discoveries(evidence, len(tested), TOGETHER_RATE)
        moved, evidence = moved[found], evidence[found]
        if 0 < len(moved) < len(tested) / 2:
            own = self._shared_part(tested, moved) < SHARED
            if own.sum() < max(MIN_BREADTH, BREADTH * len(tested)):
                moved = moved[own & (evidence > np.log(len(tested) / ALONE_RATE))]
        self._step(moved, QUICK)

    def slow_steps(self, rows: Rows, window: int) -> None:
        """Find rises and falls that have lasted `window` runs."""
        tested = rows[self.levels.seen[rows] >= MIN_HISTORY + window]
        moved, size = self._moved(tested, window)
        if not moved.size:
            return
        # Neighbouring runs are not independent, so a long window counts for less than its length.
        evidence = self._evidence(moved, size, window) * np.sqrt(QUICK / window)
        self._step(moved[stats.discoveries(evidence, len(tested), LONGER_RATE)], window)

    def _moved(self, rows: Rows, window: int) -> tuple[Rows, Array]:
        """The rows that have stayed away from their level by enough to matter, and how far."""
        levels = self.levels
        least = np.maximum(self.threshold[rows], LEAST_DEVIATIONS * levels.deviation[rows])
        end = levels.seen[rows] - window
        last = levels.latest[rows] - levels.level[rows, end - 1]
        possible = (np.abs(last) >= HELD * least) & (end - levels.start[rows] >= QUICK)
        rows, least = rows[possible], least[possible]
        if not rows.size:
            return rows, least
        recent = levels.recent(rows, window)
        size = median(recent)
        away = np.sign(size)[:, None] * recent
        # Every run of a short window, and three quarters of a long one with its last.
        held = np.minimum(np.sort(away)[:, window // 4], away[:, -1])
        enough = (np.abs(size) >= least) & (held >= HELD * np.abs(size))
        return rows[enough], size[enough]

    def _evidence(self, rows: Rows, size: Array, window: int) -> Array:
        evidence = np.zeros(len(rows))
        for first in range(0, len(rows), CHUNK):
            part = slice(first, first + CHUNK)
            end = self.levels.seen[rows[part]] - window
            noise = self.levels.noise(rows[part], end)
            recent = self.levels.recent(rows[part], window)
            evidence[part] = stats.evidence(recent, size[part], noise)
            if window < LONGER[-1]:
                evidence[part][stats.is_rounding(size[part], noise)] = -np.inf
        return evidence

    def _shared_part(self, tested: Rows, rows: Rows) -> Array:
        places = np.searchsorted(tested, rows)
        near = np.convolve(np.bincount(places, minlength=len(tested)), np.ones(2 * NEIGHBOURS + 1))
        tested = tested[near[NEIGHBOURS:-NEIGHBOURS] > 0]
        noise = self.levels.noise(tested, self.levels.seen[tested] - QUICK)
        size = median(self.levels.recent(tested, QUICK))
        return stats.shared_part(noise, size, np.searchsorted(tested, rows))

    def _step(self, rows: Rows, window: int) -> None:
        levels = self.levels
        for row in rows.tolist():
            seen = levels.seen[row]
            first = max(seen - 2 * window - 1, levels.start[row] + 1)
            after = float(np.median(levels.values[row, seen - window : seen]))
            before = float(levels.level[row, seen - window - 1])
            onset = int(first + _split(levels.values[row, first:seen], before, after))
            step = self._describe(row, onset)
            # A series that has been at this level twice, and left it again, is bimodal.
            familiar = levels.visits(row, after, abs(after - before) / 3) >= 2
            self.found[row, step.first_bad] = replace(step, settled=not familiar)
            levels.begin(row, onset)

    def drift(self, rows: Rows) -> None:
        """Find segments whose last runs lie far from their first, with no step between."""
        levels = self.levels
        rows = rows[levels.seen[rows] % REFRESH_RUNS == 0]
        rows = rows[levels.seen[rows] - levels.start[rows] >= 2 * DRIFT_RUNS]
        first = levels.level[rows, self._drift_start(rows) + DRIFT_RUNS - 1]
        moved = np.abs(levels.level[rows, levels.seen[rows] - 1] - first) >= self.threshold[rows]
        rows, first = rows[moved], first[moved]
        distance = levels.before(rows, levels.seen[rows], DRIFT_RUNS) - first[:, None]
        far = np.abs(median(distance)) >= DRIFT_THRESHOLDS * self.threshold[rows]
        rows, first, distance = rows[far], first[far], distance[far]
        # Differences between neighbours measure the noise without the drift. Their median, which
        # `deviation` takes, would miss the flips of a series that has two levels.
        moves = np.diff(levels.before(rows, levels.seen[rows], NOISE_RUNS, levels.start[rows]))
        spread = stats.spread(moves, 0.8) / np.sqrt(2)
        held = np.maximum(quantile(distance, 0.2), -quantile(distance, 0.8))
        drifted = held >= DRIFT_SPREADS * spread
        for row, before in zip(rows[drifted].tolist(), first[drifted].tolist(), strict=True):
            start, seen = self._drift_start(np.array([row]))[0], int(levels.seen[row])
            values = levels.values[row, start + 1 : seen]
            after = float(np.median(values[-DRIFT_RUNS // 3 :]))
            onset = int(start + 1 + _split(values, before, after))
            step = replace(self._describe(row, onset), before=before, after=after, drift=True)
            good = int(levels.columns[row, min(start + DRIFT_RUNS // 2, onset - 1)])
            self.found[row, step.first_bad] = replace(step, last_good=good)
            levels.begin(row, seen - QUICK, may_be_return=False)

    def _drift_start(self, rows: Rows) -> Rows:
        return np.maximum(self.levels.start[rows], self.levels.seen[rows] - HORIZON + DRIFT_RUNS)

    def suspects(self, rows: Rows) -> None:
        levels = self.levels
        rows = rows[levels.seen[rows] - levels.start[rows] >= 2]
        end = levels.seen[rows] - 1
        # A gain that is too young to be a level can be lost again, too.
        base = np.fmin(levels.level[rows, end - 1], levels.before(rows, end, QUICK).max(axis=1))
        rise = levels.latest[rows] - base
        sudden = levels.values[rows, end] - levels.values[rows, end - 1] > rise / 2
        large = sudden & (rise >= self.threshold[rows])
        rows, rise, end = rows[large], rise[large], end[large]
        if not rows.size:
            return
        noise = levels.noise(rows, end)
        spread = stats.spread(noise)
        spreads = np.where(spread <= STEADY_SPREAD, STEADY_SUSPECT_SPREADS, SUSPECT_SPREADS)
        # History alone will never detect a step this early, so its noise gets no benefit of doubt.
        bar = np.where(end < MIN_HISTORY, SUSPECT_SPREADS * median(np.abs(noise)), spreads * spread)
        bar = np.minimum(bar, quantile(noise, 1) + SUSPECT_RECORD)
        for row, size in zip(rows[rise >= bar].tolist(), rise[rise >= bar].tolist(), strict=True):
            step = self._describe(row, int(levels.seen[row]) - 1)
            self.found[row, step.first_bad] = replace(step, before=step.after - size, settled=False)

    def _describe(self, row: int, onset: int) -> ChangePoint:
        levels, seen = self.levels, int(self.levels.seen[row])
        spread = float(stats.spread(levels.noise(np.array([row]), np.array([onset])))[0])
        runs = np.array([onset - levels.start[row], seen - onset])
        return ChangePoint(
            row=row,
            last_good=int(levels.columns[row, onset - 1]),
            first_bad=int(levels.columns[row, onset]),
            detected=int(levels.columns[row, seen - 1]),
            before=float(levels.level[row, onset - 1]),
            after=float(np.median(levels.values[row, onset:seen])),
            spread=spread,
            error=float(np.sqrt(np.pi / 2 * (1 / runs).sum()) * spread),  # of two medians
        )


def _split(values: NDArray[np.float32], before: float, after: float) -> int:
    """Where `after` begins, with the least absolute error, leaving it at least three runs."""
    gain = np.cumsum((np.abs(values - before) - np.abs(values - after))[::-1])[::-1]
    return int(np.argmax(gain[: len(gain) - QUICK + 1]))
