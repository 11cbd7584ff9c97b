"""The past of one suite on one device, as the checks see it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from nightbench.records.findings import Finding, Kind, Point, Series
from nightbench.records.results import Status
from nightbench.records.runs import Run

Matrix = NDArray[np.float64]

CODE = {status: code for code, status in enumerate(Status)}
ABSENT = -1


@dataclass(frozen=True, kw_only=True)
class History:
    """Each matrix has a row for each series and a column for each run, oldest first."""

    series: Sequence[Series]
    rows: Mapping[Series, int]  # also under the names that aliases replaced
    runs: Sequence[Run]
    columns: Mapping[str, int]  # by run id. Runs of one occasion share a column
    origins: NDArray[np.object_] | None = None  # where suites are sharded: each result's own Run
    status: NDArray[np.int8]  # CODE of each status, or ABSENT
    value: Matrix  # NaN unless the result is ok and untainted
    error_ratio: Matrix
    peak_memory: Matrix
    control: Matrix
    bigger_is_better: NDArray[np.bool_]  # by series
    reasons: Sequence[str]  # by series: the latest one given

    def point(self, column: int) -> Point:
        return Point.of(self.runs[column])

    def run_of(self, row: int, column: int) -> Run:
        shard: Run | None = None if self.origins is None else self.origins[row, column]
        return shard or self.runs[column]

    def metric(self, kind: Kind) -> Matrix:
        """The figures that a kind of finding is about."""
        return {Kind.MEMORY: self.peak_memory, Kind.PRECISION: self.error_ratio}.get(
            kind, self.value
        )

    def figures(self, finding: Finding) -> Matrix:
        """The row that a finding was made on."""
        row = self.rows[finding.series]
        values: Matrix = self.metric(finding.kind)[row]
        return values / self.control[row] * finding.control_us if finding.control_us else values
