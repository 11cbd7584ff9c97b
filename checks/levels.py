"""The detector's memory: every series as a run of levels, as far as the scan has come.

Values are logarithms of a cost. A place counts a series' own runs, so a gap is simply not there.
"""

import numpy as np
from numpy.typing import NDArray

from nightbench.checks.noise import Array, quantile

Rows = NDArray[np.intp]

LEVEL_RUNS = 30  # a level is the median of so many runs
NOISE_RUNS = 90
# A level that is left again within so many runs, for the one before it, was an excursion.
EXCURSION_RUNS = 6


class Levels:
    def __init__(self, cost: Array) -> None:
        self.columns = np.argsort(~np.isfinite(cost), axis=1, kind="stable").astype(np.int32)
        self.values = np.take_along_axis(cost, self.columns, axis=1).astype(np.float32)
        self.seen = np.zeros(len(cost), np.intp)
        self.start = np.zeros(len(cost), np.intp)  # of the present level
        # The level as it was known at each place. Once a level has ended, its last estimate.
        self.level = np.zeros_like(self.values)
        self._ended: dict[int, list[tuple[int, float]]] = {}  # by row: each one's start and value

    def advance(self, rows: Rows) -> None:
        self.seen[rows] += 1
        values = self.before(rows, self.seen[rows], LEVEL_RUNS, self.start[rows])
        self.level[rows, self.seen[rows] - 1] = quantile(values, 0.5)

    def before(self, rows: Rows, end: Rows, count: int, start: Rows | int = 0) -> Array:
        """The `count` values before `end`, with NaN for those before `start`."""
        places = end[:, None] + np.arange(-count, 0)
        inside = places >= np.reshape(start, (-1, 1))
        return np.where(inside, self.values[rows[:, None], np.maximum(places, 0)], np.nan)

    def recent(self, rows: Rows, count: int) -> Array:
        """How far the last `count` values lie from the level before them."""
        seen = self.seen[rows]
        distances: Array = self.before(rows, seen, count) - self.level[rows, seen - count - 1, None]
        return distances

    def noise(self, rows: Rows, end: Rows) -> Array:
        """Distances from the level of the time, so that a known step does not count as noise."""
        count = int(min(NOISE_RUNS, end.max(initial=1)))
        places = end[:, None] + np.arange(-count, 0)
        places = np.where(places >= self.start[rows, None], end[:, None] - 1, places.clip(0))
        noise: Array = self.before(rows, end, count) - self.level[rows[:, None], places]
        return noise

    def raised(self, rows: Rows) -> NDArray[np.bool_]:
        """Whether the present level began with a rise."""
        start = self.start[rows]
        return (start > 0) & (self.level[rows, start] > self.level[rows, start - 1])

    def visits(self, row: int, value: float, within: float) -> int:
        return sum(abs(level - value) < within for _, level in self._ended.get(row, ()))

    def begin(self, row: int, onset: int, may_be_return: bool = True) -> None:
        """Start a new level at a place."""
        seen, start = self.seen[row], int(self.start[row])
        old, new = float(self.level[row, onset - 1]), float(np.median(self.values[row, onset:seen]))
        ended = self._ended.setdefault(row, [])
        back = may_be_return and ended and abs(new - ended[-1][1]) < abs(new - old) / 3
        if back and onset - start < EXCURSION_RUNS:
            # The earlier level goes on, and counts the excursion among its noise.
            self.start[row], self.level[row, start:seen] = ended.pop()
            return
        ended.append((start, old))
        self.level[row, start:onset] = old
        self.level[row, onset:seen] = new
        self.start[row] = onset
