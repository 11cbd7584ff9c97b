"""Runs and their rows in columns: the one shape that the loader takes."""

import json
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, fields
from datetime import UTC, datetime
from typing import Any

import pyarrow as pa

from nightbench.records.results import COUNTS, Kernel, Result, Status
from nightbench.records.runs import Run
from nightbench.warehouse.parsing.json import without_surrogates

KERNEL = pa.struct(
    {
        "name": pa.string(),
        "time_us": pa.float64(),
        "launches": pa.int64(),
        "grid": pa.list_(pa.int64()),
        "block": pa.list_(pa.int64()),
        "registers": pa.int64(),
        "shared_memory_bytes": pa.int64(),
        "local_memory_bytes": pa.int64(),
        "spills": pa.int64(),
        "config": pa.string(),
    }
)

ROWS = pa.schema(
    {
        "run_index": pa.int32(),
        "measured_at": pa.timestamp("us"),  # UTC. Only where it differs from the run's.
        "case_name": pa.string(),
        "case_version": pa.string(),
        "backend": pa.string(),
        "clock": pa.string(),
        "cache": pa.string(),
        "unit": pa.string(),
        "bigger_is_better": pa.bool_(),
        "status": pa.string(),
        "reason": pa.string(),
        "tainted": pa.bool_(),
        "value": pa.float64(),
        "iqr_us": pa.float64(),
        "error_ratio": pa.float64(),
        "speedup": pa.float64(),
        "peak_memory_bytes": pa.int64(),
        "control_us": pa.float64(),
        "samples_us": pa.list_(pa.float64()),
        "details": pa.string(),
        "compile_us": pa.float64(),
        "duration_us": pa.float64(),
        "relative_error": pa.float64(),
        **dict.fromkeys(COUNTS, pa.int64()),
        "kernels": pa.list_(KERNEL),
    }
)

RUNS = pa.schema(
    {field.name: pa.string() for field in fields(Run) if field.name != "format_version"}
    | {"run_index": pa.int32(), "measured_at": pa.timestamp("us")}
    | {"partial": pa.bool_(), "seconds": pa.float64()}
)


@dataclass(frozen=True)
class Batch:
    runs: Sequence[Run]
    # Has the columns of ROWS. To save memory, strings may be dictionary-encoded and a column of
    # nothing may have the null type. `run_index` counts along `runs`.
    rows: pa.Table

    @classmethod
    def of(cls, runs: Iterable[tuple[Run, Sequence[Result]]]) -> "Batch":
        pairs = list(runs)
        rows = [_row(n, result) for n, (_, results) in enumerate(pairs) for result in results]
        return cls([run for run, _ in pairs], pa.Table.from_pylist(rows, ROWS))

    def results(self) -> list[Result]:
        """The rows of every run, as records again."""
        return [_result(row) for row in self.rows.to_pylist()]

    def runs_table(self) -> pa.Table:
        return pa.Table.from_pylist([_run(n, run) for n, run in enumerate(self.runs)], RUNS)


def _row(run_index: int, result: Result) -> dict[str, object]:
    return vars(result) | {
        "run_index": run_index,
        "case_name": result.case,
        "case_version": result.version,
        "value": result.median_us if result.value is None else result.value,
        "samples_us": result.samples_us or None,
        "kernels": list(map(vars, result.kernels)) or None,
        "details": without_surrogates(json.dumps(result.details)) if result.details else None,
    }


def _result(row: dict[str, Any]) -> Result:
    row |= {
        "case": row["case_name"],
        "version": row["case_version"],
        "kernels": tuple(Kernel(**each) for each in row.get("kernels") or ()),
        "status": Status(row["status"]),
        "details": json.loads(row["details"] or "{}"),
    }
    given = {f.name: row[f.name] for f in fields(Result) if row.get(f.name) is not None}
    return Result(**given | {"bigger_is_better": row["bigger_is_better"]})


def _run(run_index: int, run: Run) -> dict[str, object]:
    return vars(run) | {
        "run_index": run_index,
        "measured_at": run.measured_at and naive_utc(run.measured_at),
        "pins": json.dumps(run.pins),
        "environment": without_surrogates(json.dumps(run.environment)),
        "failure": run.failure or None,
        "note": run.note or None,
    }


def naive_utc(moment: datetime) -> datetime:
    """A time with no zone is taken as UTC, never as this machine's local time."""
    return moment.astimezone(UTC).replace(tzinfo=None) if moment.tzinfo else moment
