"""The detector's memory: every series as a sequence of segments, as far as the scan has come.

A segment is a stretch of runs with one level.

Values are logarithms of a cost. A place counts a series' own runs, so a gap is simply not there.
"""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from nightbench.checks.history.changepoint.noise import Array, deviations, median

Rows = NDArray[np.intp]

LEVEL_RUNS = 30  # a level is the median of so many runs
NOISE_RUNS = 90
# A young level is estimated at every run. An older one hardly moves with one more, so less often.
YOUNG_RUNS, REFRESH_RUNS = 15, 4
# A level that is left again within so many runs, for the one before it, was an excursion.
EXCURSION_RUNS = 6


class Segments:
    def __init__(self, cost: Array) -> None:
        count, runs = cost.shape
        self.columns = np.argsort(~np.isfinite(cost), axis=1, kind="stable").astype(np.int32)
        # NaN stands in front of each row, so that a window may reach back before its first run.
        padded = np.full((2, count, NOISE_RUNS + runs), np.nan, np.float32)
        # Distances are from the level, for segments that have ended.
        self.values, self._distances = padded[:, :, NOISE_RUNS:]
        self._values_before, self._distances_before = sliding_window_view(padded, NOISE_RUNS, 2)
        self.values[:] = np.take_along_axis(cost, self.columns, axis=1)
        self.seen = np.zeros(count, np.intp)
        self.latest = np.zeros(count, np.float32)
        self.start = np.zeros(count, np.intp)  # of the present level
        self.level = np.zeros((count, runs), np.float32, order="F")  # as known at each place
        self.deviation = np.zeros(count, np.float32)  # of the last `LEVEL_RUNS` runs
        self._ended: dict[int, list[tuple[int, float]]] = {}  # by row: each one's start and value

    def advance(self, rows: Rows) -> None:
        place = self.seen[rows]
        self.seen[rows] = seen = place + 1
        self.latest[rows] = self.values[rows, place]
        self.level[rows, place] = self.level[rows, place - 1]
        due = rows[(seen - self.start[rows] <= YOUNG_RUNS) | (seen % REFRESH_RUNS == 0)]
        if due.size:
            end = self.seen[due]
            self.level[due, end - 1] = median(self.before(due, end, LEVEL_RUNS, self.start[due]))
        due = rows[seen % (2 * REFRESH_RUNS) == 0]
        if due.size:
            self.deviation[due] = deviations(self.before(due, self.seen[due], LEVEL_RUNS))

    def before(self, rows: Rows, end: Rows, count: int, start: Rows | None = None) -> Array:
        """The `count` values before `end`, with NaN for those before `start`."""
        values: Array = self._values_before[rows, end, -count:]
        if start is not None and start.any():
            young = np.flatnonzero(end - start < count)
            early = np.arange(-count, 0) < (start - end)[young, None]
            values[young] = np.where(early, np.nan, values[young])
        return values

    def recent(self, rows: Rows, count: int) -> Array:
        """How far the last `count` values lie from the level before them."""
        seen = self.seen[rows]
        distances: Array = self.before(rows, seen, count) - self.level[rows, seen - count - 1, None]
        return distances

    def noise(self, rows: Rows, end: Rows) -> Array:
        """Distances from the level of the time, so that a known step does not count as noise."""
        count = int(min(NOISE_RUNS, end.max(initial=1)))
        noise: Array = self.before(rows, end, count) - self.level[rows, end - 1, None]
        changed = np.flatnonzero(self.start[rows] > np.maximum(end - count, 0))
        early = np.arange(-count, 0) < (self.start[rows] - end)[changed, None]
        older = self._distances_before[rows[changed], end[changed], -count:]
        noise[changed] = np.where(early, older, noise[changed])
        return noise

    def visits(self, row: int, value: float, within: float) -> int:
        """How many of a row's earlier segments lay near a value."""
        return sum(abs(level - value) < within for _, level in self._ended.get(row, ()))

    def begin(self, row: int, onset: int, may_be_return: bool = True) -> None:
        """Start a new segment at a place."""
        seen, start = self.seen[row], int(self.start[row])
        old, new = float(self.level[row, onset - 1]), float(np.median(self.values[row, onset:seen]))
        ended = self._ended.setdefault(row, [])
        back = may_be_return and ended and abs(new - ended[-1][1]) < abs(new - old) / 3
        if back and onset - start < EXCURSION_RUNS:
            # The earlier level goes on, and counts the excursion among its noise.
            self.start[row], self.level[row, start:seen] = ended.pop()
            return
        ended.append((start, old))
        self._distances[row, start:onset] = self.values[row, start:onset] - old
        self.level[row, onset:seen] = new
        self.start[row] = onset
