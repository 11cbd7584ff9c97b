"""The noise of a real history, without its changes."""

from pathlib import Path

import numpy as np
import pandas as pd

MEDIAN_RADIUS = 7
LEAST_COVERAGE = 0.9


def noise_of(path: str | Path) -> np.ndarray:
    """Each value's distance from the median of its neighbours, as a logarithm. A row is a run.

    The file has the columns series, value and commit. Without a column time, the runs are in order.
    """
    rows = pd.read_csv(path, dtype={"commit": str})
    if "time" in rows:
        rows = rows.sort_values("time", kind="stable")
    table = rows.pivot_table(index="commit", columns="series", values="value", sort=False)
    table = table.where(table > 0)
    logs = np.log(table.loc[:, table.notna().mean() >= LEAST_COVERAGE].dropna().to_numpy())
    neighbours = (
        np.delete(logs[max(n - MEDIAN_RADIUS, 0) : n + MEDIAN_RADIUS + 1], min(n, MEDIAN_RADIUS), 0)
        for n in range(len(logs))
    )
    return logs - [np.median(each, axis=0) for each in neighbours]
