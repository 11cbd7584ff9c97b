"""Groups the rows of a history file into runs, independently of their order.

A window query in DuckDB or pandas does the same, but is far slower on millions of rows.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd
import pyarrow as pa

from nightbench.warehouse.importers.table.columns import Array


@dataclass(frozen=True)
class Grouping:
    rows: Array  # Row numbers without duplicates, in the order in which they are stored.
    run_index: Array  # The run of each of those rows.
    example: Array  # One row of each run.
    started: Array  # Each run's earliest time, or NaT.
    repeated: Array  # The rows whose series occurred before in their batch.


def rank(*keys: Array) -> Array:
    """Numbers the distinct combinations of integer keys, in their sorted order."""
    ranks: Array = np.zeros(len(keys[0]), np.int32)
    for key in keys:
        if key.min() != key.max():
            inner, distinct = pd.factorize(key, sort=True)
            if ranks.any():
                inner, _ = pd.factorize(ranks * np.int64(len(distinct)) + inner, sort=True)
            ranks = inner.astype(np.int32)
    return ranks


def group(batch: Array, series: Array, times: Array, contents: Sequence[Array]) -> Grouping:
    """Within a `batch` of rows, the n-th occurrence of a series goes to the n-th run.

    Rows of one series and time are ordered by their `contents`, and count once if those are equal.
    """
    slot = batch * np.int64(series.max() + 1) + series
    rows = slot.argsort(kind="stable").astype(np.int32)
    repeats = _same_as_previous(slot[rows])
    if repeats.any():
        rows, repeats = _order_repeats(rows, repeats, [slot, times.view(np.int64), *contents])
    del slot
    position = np.arange(len(rows), dtype=np.int32)
    occurrence = position - np.maximum.accumulate(np.where(repeats, 0, position))
    run_index = rank(batch[rows], occurrence)
    members = pa.table({"run": run_index, "row": rows, "time": times[rows]})
    runs = members.group_by("run").aggregate([("row", "max"), ("time", "min")]).sort_by("run")
    example, started = runs["row_max"].to_numpy(), runs["time_min"].to_numpy()
    return Grouping(rows, run_index, example, started, rows[repeats])


def _order_repeats(rows: Array, repeats: Array, keys: Sequence[Array]) -> tuple[Array, Array]:
    """Sorting by every key is slow, so only the rows that share a slot go through it."""
    shared = np.flatnonzero(repeats | np.roll(repeats, -1))
    keys = [keys[0], *(key for key in keys[1:] if key.min() != key.max())]
    among = rows[shared]
    among = among[np.lexsort([key[among] for key in reversed(keys)])]
    rows[shared] = among
    equal = np.logical_and.reduce([_same_as_previous(key[among]) for key in keys])
    return np.delete(rows, shared[equal]), np.delete(repeats, shared[equal])


def _same_as_previous(key: Array) -> Array:
    return np.concatenate([[False], key[1:] == key[:-1]])
