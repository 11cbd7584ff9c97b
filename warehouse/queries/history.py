"""What judging reads: the runs of a suite, and their results as matrices."""

import json
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import fields, replace
from datetime import UTC
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from nightbench.records.findings import Series
from nightbench.records.history import ABSENT, History, Matrix, occasion
from nightbench.records.metrics import Metric
from nightbench.records.results import Status
from nightbench.records.runs import Night, Run
from nightbench.warehouse.store import Connection, statement


def run_ids(db: Connection) -> set[str]:
    return {run_id for (run_id,) in db.execute("SELECT run_id FROM runs").fetchall()}


def commit_shas(db: Connection, project: str) -> list[str]:
    """Those that were measured, and those at which a measured branch left the tracked one."""
    query = """SELECT DISTINCT sha FROM (
                   SELECT project, unnest([commit_sha, forked_from]) AS sha FROM runs
               ) WHERE project = ? AND sha IS NOT NULL"""
    return [sha for (sha,) in db.execute(query, [project]).fetchall()]


# A backfill speaks for the last result of each series at its commit, whichever night measured it.
_TONIGHT = """(
    FROM measurements JOIN runs USING (run_no)
    WHERE night_id = $night OR (project = $project AND commit_sha = $commit AND source = 'pipeline')
    QUALIFY $commit IS NULL OR 1 = rank() OVER (PARTITION BY series_no, worker ORDER BY run_no DESC)
)"""


def status_counts(db: Connection, night: Night, backend: str | None = None) -> dict[str, int]:
    query = f"""SELECT status, count(*) FROM {_TONIGHT} JOIN series USING (series_no)
                WHERE backend = coalesce($backend, backend) GROUP BY ALL ORDER BY 2 DESC, 1"""
    return dict(db.execute(query, _tonight(night) | {"backend": backend}).fetchall())


def tainted_count(db: Connection, night: Night) -> int:
    query = f"SELECT count(*) FROM {_TONIGHT} WHERE tainted"
    return int(db.execute(query, _tonight(night)).fetchall()[0][0])


def _tonight(night: Night) -> dict[str, str | None]:
    commit = night.commit_sha if night.purpose == "backfill" else None
    return {"night": night.night_id, "project": night.project, "commit": commit}


def suites(db: Connection) -> list[tuple[str, str]]:
    """Each project's suites."""
    return db.execute("SELECT DISTINCT project, suite FROM runs ORDER BY ALL").fetchall()


def at_head(db: Connection, night: Night) -> bool:
    """Whether the night measured the tracked branch, and no run is of a later commit on it.

    One that has no runs, such as a backfill of the commits before its own, goes by its commit.
    """
    query = """SELECT arg_max(night_id, place) = $night OR (
                   NOT bool_or(night_id = $night) AND arg_max(commit_sha, place) = $commit
               ) FROM timeline WHERE project = $project AND on_branch AND night_id IS NOT NULL"""
    values = {"night": night.night_id, "project": night.project, "commit": night.commit_sha}
    return not night.forked_from and db.execute(query, values).fetchall() == [(True,)]


def suite_runs(
    db: Connection, project: str, suite: str, night_id: str | None, night: Night | None = None
) -> list[Run]:
    """Oldest first, by git ancestry where it is known."""
    parameters = {"project": project, "suite": suite, "night": night_id}
    parameters["commit"] = night.commit_sha if night else None
    parameters["backfill"] = night.cases_of if night and night_id == night.night_id else night_id
    rows = db.sql(statement("history_runs"), params=parameters).to_arrow_table().to_pylist()
    return [as_run(row) for row in rows]


def branch_runs(db: Connection, project: str, branch: str) -> list[Run]:
    """Those of a branch other than the tracked one, in the order in which they were measured."""
    query = """FROM runs WHERE project = ? AND branch = ? AND forked_from IS NOT NULL
               ORDER BY measured_at, run_id"""
    rows = db.sql(query, params=[project, branch]).to_arrow_table().to_pylist()
    return [as_run(row) for row in rows]


def orphaned_runs(db: Connection, project: str, suite: str, recent: int) -> list[Run]:
    """Of the suite's `recent` last runs, those whose commits have left the branch. Oldest first."""
    query = """FROM (
                   FROM timeline
                   WHERE project = ? AND suite = ? AND source = 'pipeline' AND forked_from IS NULL
                   QUALIFY dense_rank() OVER (ORDER BY night_id DESC) <= ?
               ) WHERE NOT on_branch ORDER BY place"""
    rows = db.sql(query, params=[project, suite, recent]).to_arrow_table().to_pylist()
    return [as_run(row) for row in rows]


def as_run(row: dict[str, Any]) -> Run:
    row |= {key: json.loads(row[key]) for key in ("pins", "environment")}
    row["measured_at"] = row["measured_at"] and row["measured_at"].replace(tzinfo=UTC)
    return Run(**{f.name: row[f.name] for f in fields(Run) if row.get(f.name) is not None})


def _selected(metric: Metric) -> str:
    trusted = "NOT tainted" if metric.spec.timed else "true"
    return f"CASE WHEN {trusted} THEN ({metric.spec.sql})::DOUBLE END AS {metric}"


def read_history(db: Connection, runs: Sequence[Run]) -> History:
    occasions = defaultdict(list)
    for run in runs:
        occasions[occasion(run)].append(run)
    groups = list(occasions.values())
    columns = {run.run_id: column for column, group in enumerate(groups) for run in group}
    ids = [run.run_id for run in runs]
    places = {
        "col": np.array([columns[each] for each in ids], "i4"),
        "run_index": np.arange(len(ids), dtype="i4"),
    }
    db.register("columns", pa.table({"run_id": pa.array(ids, pa.string()), **places}))
    db.execute(
        "CREATE OR REPLACE TEMP TABLE wanted AS "
        "SELECT run_no, col, run_index FROM runs JOIN columns USING (run_id)"
    )
    described = db.sql(statement("history_series")).to_arrow_table()
    statuses = {"statuses": [str(status) for status in Status]}
    query = statement("history_cells").format(metrics=", ".join(map(_selected, Metric)))
    if len(groups) < len(runs):
        merged = (f"{'median' if m.spec.change_points else 'max'}({m}) AS {m}" for m in Metric)
        query = statement("history_merged").format(cells=query, metrics=", ".join(merged))
    cells = db.sql(query, params=statuses).to_arrow_table()
    numbers = described["series_no"].to_numpy()
    row_of = np.zeros(numbers.max(initial=0) + 1, np.int32)
    row_of[numbers] = np.arange(len(numbers))
    rows = row_of[cells["line_no"].to_numpy()]
    where, shape = (rows, cells["col"].to_numpy()), (len(described), len(groups))

    def matrix(name: str) -> Matrix:
        if cells[name].null_count == len(cells):
            return np.broadcast_to(np.nan, shape)  # takes no memory
        values = np.full(shape, np.nan)
        values[where] = cells[name].to_numpy()
        return values

    status = np.full(shape, ABSENT, np.int8)
    status[where] = cells["status"].to_numpy()
    origins = None
    if any(run.shard for run in runs):
        origins = np.full(shape, None, object)
        origins[where] = np.array(runs, object)[cells["run_index"].to_numpy()]
    keys = described.drop_columns(["series_no", "bigger_is_better", "reason", "former"]).to_pylist()
    earlier = [names or () for names in described["former"].to_pylist()]
    series = [
        Series(**key, recorded=tuple(sorted({name["case"] for name in names})))
        for key, names in zip(keys, earlier, strict=True)
    ]
    former = {
        replace(series[row], **name): row for row, names in enumerate(earlier) for name in names
    }
    return History(
        series=series,
        rows=former | {each: row for row, each in enumerate(series)},
        runs=[max(group, key=lambda run: bool(run.failure)) for group in groups],
        columns=columns,
        origins=origins,
        status=status,
        unasked=_unasked(db, groups, numbers, row_of),
        metrics={metric: matrix(metric.value) for metric in Metric},
        control=matrix("control"),
        bigger_is_better=np.array(described["bigger_is_better"].fill_null(False), dtype=bool),
        has_direction=np.array(described["bigger_is_better"].is_valid(), dtype=bool),
        reasons=described["reason"].to_pylist(),
    )


def _unasked(
    db: Connection, groups: Sequence[Sequence[Run]], numbers: NDArray[Any], row_of: NDArray[Any]
) -> NDArray[np.bool_] | None:
    """`numbers` are those of the history's series, and `row_of` gives the row of each."""
    partial = [any(run.partial for run in group) for group in groups]
    named = db.sql(statement("history_left_out")).to_arrow_table()
    if not (len(named) or any(partial)):
        return None
    unasked = np.tile(partial, (len(numbers), 1))
    lines, columns = named["line_no"].to_numpy(), named["col"].to_numpy()
    is_ours = np.isin(lines, numbers)
    unasked[row_of[lines[is_ours]], columns[is_ours]] = True
    return unasked
