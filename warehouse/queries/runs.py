"""Queries for whole runs, which the report shows."""

import json
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import pyarrow as pa

from nightbench.records.results import Result, Status
from nightbench.records.runs import Expectation, Rejection, Run
from nightbench.warehouse.queries.history import as_run
from nightbench.warehouse.store import Connection, statement

Row = dict[str, Any]


@dataclass(frozen=True)
class Listed:
    """A run, with what is known of its commit, and its number of results by status."""

    run: Run
    on_branch: bool
    place: int
    subject: str
    author: str
    counts: Mapping[str, int]


@dataclass(frozen=True)
class Contents:
    results: list[Result] = field(default_factory=list)
    expectations: list[Expectation] = field(default_factory=list)
    rejections: list[Rejection] = field(default_factory=list)


def rows(db: Connection, query: str) -> list[Row]:
    found: list[Row] = db.sql(query).to_arrow_table().to_pylist()
    return found


def listed_runs(db: Connection) -> list[Listed]:
    """Newest first."""
    return [
        Listed(
            as_run(r),
            r["on_branch"],
            r["place"],
            r["subject"],
            r["author"],
            dict(r["counts"] or ()),
        )
        for r in rows(db, statement("listed_runs"))
    ]


def contents(db: Connection, run_ids: Sequence[str]) -> Mapping[str, Contents]:
    """By run id. In place of its samples, a result has their number in `details`."""
    db.register("shown", pa.table({"run_id": pa.array(run_ids, pa.string())}))
    found: dict[str, Contents] = defaultdict(Contents)
    for row in rows(db, statement("run_results")):
        counted = {"samples": samples} if (samples := row.pop("samples")) else {}
        row["details"] = json.loads(row["details"] or "{}") | counted
        row["status"] = Status(row["status"])
        found[row.pop("run_id")].results.append(Result(**row))
    for row in rows(db, "FROM validations SEMI JOIN shown USING (run_id) ORDER BY ALL"):
        found[row.pop("run_id")].expectations.append(
            Expectation(name=row.pop("expectation"), **row)
        )
    for row in rows(db, "FROM rejected_rows SEMI JOIN shown USING (run_id) ORDER BY ALL"):
        found[row.pop("run_id")].rejections.append(Rejection(**row))
    return found


def runs_beside(db: Connection, run_ids: Sequence[str]) -> dict[str, list[str]]:
    return dict(db.execute(statement("runs_beside"), [run_ids]).fetchall())


def params_of(db: Connection, run_ids: Sequence[str]) -> dict[str, dict[str, object]]:
    """The parameters of the runs' cases, by case."""
    query = """SELECT DISTINCT case_name, params::VARCHAR FROM results
               WHERE run_id IN (SELECT unnest(?::VARCHAR[])) AND json_type(params) = 'OBJECT'"""
    return {case: json.loads(text) for case, text in db.execute(query, [run_ids]).fetchall()}


def latest_coverage(db: Connection) -> list[Row]:
    return rows(db, statement("latest_coverage"))


def latest_kernels(db: Connection) -> list[Row]:
    return rows(db, statement("kernelbench_latest"))


def kernel_scores(db: Connection) -> list[Row]:
    """The KernelBench scores of every run, oldest first."""
    return rows(db, statement("kernelbench_over_time"))


def count_results(db: Connection) -> int:
    [(results,)] = db.execute("SELECT count(*) FROM measurements").fetchall()
    return int(results)
