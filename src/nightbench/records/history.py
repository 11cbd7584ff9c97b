"""The past of one suite on one device, as the checks see it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, fields, replace
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from nightbench.records.findings import Finding, Series
from nightbench.records.fingerprints import Fingerprint
from nightbench.records.metrics import Metric
from nightbench.records.results import BUSY_TIME, UNKNOWN, Status
from nightbench.records.runs import PIPELINE, Point, Run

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
    # Where a run was not asked for a series, or was stopped before it. None if that is nowhere.
    unasked: NDArray[np.bool_] | None = None
    metrics: Mapping[Metric, Matrix]  # NaN where a result lacks one, or it cannot be trusted
    control: Matrix
    bigger_is_better: NDArray[np.bool_]  # by series
    has_direction: NDArray[np.bool_]  # by series: whether it is known which way is better
    reasons: Sequence[str]  # by series: the latest one given

    def point(self, column: int) -> Point:
        return Point.of(self.runs[column])

    def column(self, point: Point | None) -> int:
        """-1 for a run that it lacks, such as one of a commit that a force-push dropped."""
        return self.columns.get(point.run_id, -1) if point else -1

    @cached_property
    def left_out(self) -> NDArray[np.bool_]:
        """Where a run says nothing of a series. One that has another version of its case does."""
        if self.unasked is None:
            return np.broadcast_to(False, self.status.shape)
        cells: dict[object, int] = {}
        of_row = [cells.setdefault((each.cell, each.unit), len(cells)) for each in self.series]
        present = np.zeros((len(cells), len(self.runs)), bool)
        np.logical_or.at(present, of_row, self.status != ABSENT)
        left_out: NDArray[np.bool_] = self.unasked & ~present[of_row]
        return left_out

    @cached_property
    def last(self) -> NDArray[np.intp]:
        """For each series, the column of the latest run that did not leave it out."""
        last: NDArray[np.intp] = len(self.runs) - 1 - self.left_out[:, ::-1].argmin(axis=1)
        return last

    def latest(self, matrix: NDArray[Any]) -> NDArray[Any]:
        """Each row's entry in its `last` column."""
        entries: NDArray[Any] = matrix[np.arange(len(matrix)), self.last]
        return entries

    def until(self, column: int) -> "History":
        """As it stood after that run."""
        end = column + 1
        return replace(
            self,
            runs=self.runs[:end],
            status=self.status[:, :end],
            unasked=None if self.unasked is None else self.unasked[:, :end],
            metrics={metric: values[:, :end] for metric, values in self.metrics.items()},
            control=self.control[:, :end],
        )

    def only(self, wanted: NDArray[np.bool_]) -> "History":
        """The same runs, for some of the series."""
        kept = {int(row): n for n, row in enumerate(np.flatnonzero(wanted))}
        by_series: dict[str, Any] = {
            each.name: values[wanted]
            for each in fields(self)
            if isinstance(values := getattr(self, each.name), np.ndarray)
        }
        return replace(
            self,
            series=[self.series[row] for row in kept],
            rows={series: kept[row] for series, row in self.rows.items() if row in kept},
            reasons=[self.reasons[row] for row in kept],
            metrics={metric: values[wanted] for metric, values in self.metrics.items()},
            **by_series,
        )

    def run_of(self, row: int, column: int) -> Run:
        shard: Run | None = None if self.origins is None else self.origins[row, column]
        return shard or self.runs[column]

    @property
    def value(self) -> Matrix:
        return self.metrics[Metric.VALUE]

    def values_of(self, finding: Finding) -> Matrix:
        """The row in which a finding was made."""
        row = self.rows[finding.series]
        values: Matrix = self.metrics[finding.metric][row]
        control_us = finding.change.control_us
        return values / self.control[row] * control_us if control_us else values


def occasion(run: Run) -> object:
    """Repeats of one commit at one time say nothing about whether a change lasts."""
    if run.shard:
        return run.night_id, run.shard
    repeated = run.source != PIPELINE and run.commit_sha and run.measured_at
    return (run.commit_sha, run.measured_at) if repeated else run.run_id


def on_device(runs: Sequence[Run], device: str) -> list[Run]:
    """With the shards that failed before they could name it: their cases have not vanished."""
    ours = {occasion(run) for run in runs if run.device == device and run.shard}
    named = {(run.night_id, run.worker) for run in runs if run.device != UNKNOWN}
    return [
        run
        for run in runs
        if run.device == device
        or (occasion(run) in ours and (run.night_id, run.worker) not in named)
    ]


@dataclass(frozen=True, kw_only=True)
class Counts:
    """What one call of a case did in one run, on whichever clocks it was measured."""

    # By the fields of a result in `COUNTS`.
    totals: Mapping[str, float]
    # The time of each kernel, by its name.
    kernels: Mapping[str, float]
    # For a program's loss, its value at each step.
    curve: Sequence[float] = ()
    code: Fingerprint = field(default_factory=Fingerprint)


# A case, its backend and its version without the device clock's ending.
CaseKey = tuple[str, str, str]
# For each case, its counts by the column of their run.
CountHistory = Mapping[CaseKey, Mapping[int, Counts]]


def case_key(series: Series) -> CaseKey:
    return series.case, series.backend, series.version.removesuffix(BUSY_TIME)
