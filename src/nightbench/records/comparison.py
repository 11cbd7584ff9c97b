"""The answer to "is B worse than A?"."""

import math
import statistics
from dataclasses import dataclass

from nightbench.records.findings import Rerun, Series
from nightbench.records.runs import Commit

WORSE = ("incorrect", "error", "missing", "unsupported", "slower")
VERDICTS = (*WORSE, "inconclusive", "fixed", "faster", "new", "unchanged", "not compared")


@dataclass(frozen=True, kw_only=True)
class Row:
    series: Series
    verdict: str  # one of VERDICTS
    reason: str = ""
    rerun: Rerun | None = None


@dataclass(frozen=True, kw_only=True)
class Comparison:
    a: Commit
    b: Commit
    rows: tuple[Row, ...]
    failures: tuple[str, ...]  # suites that broke at B

    @property
    def ratios(self) -> list[float]:
        """Of the times that both commits have."""
        reruns = (row.rerun for row in self.rows if row.series.unit == "us")
        return [rerun.ratio for rerun in reruns if rerun and rerun.ratio]

    @property
    def geomean(self) -> float:
        return statistics.geometric_mean(self.ratios) if self.ratios else math.nan

    @property
    def empty(self) -> bool:
        return not any(row.rerun and row.rerun.ratio for row in self.rows)

    @property
    def passed(self) -> bool:
        """A comparison of nothing is no pass."""
        return not (self.empty or self.failures or any(row.verdict in WORSE for row in self.rows))
