"""Writes to the warehouse. Call these functions inside `store.writing`."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from datetime import datetime
from pathlib import Path

import duckdb
import pyarrow as pa

from nightbench.home import Home, encodable
from nightbench.records.runs import Expectation, Rejection
from nightbench.warehouse.batch import Batch, naive_utc
from nightbench.warehouse.store import Connection, statement


def add_batch(db: Connection, batch: Batch, as_of: datetime | None = None) -> int:
    """Add the results that are not there yet, and return how many those are.

    `as_of` is when the batch stated its directions. Without it, no known direction changes.
    """
    db.execute("SET VARIABLE as_of = ?::TIMESTAMP", [as_of and naive_utc(as_of)])
    db.register("batch_runs", batch.runs_table())
    db.register("batch_rows", batch.rows)
    [(added,)] = db.execute(statement("load_batch")).fetchall()
    db.unregister("batch_rows")
    db.execute(statement("follow_directions"))
    return int(added)


@contextmanager
def attempt(db: Connection, home: Home, path: Path | None) -> Iterator[None]:
    """Load one stored run or import. If that fails, it is rolled back, and the cause is recorded.

    Each later load tries it again. A fault of the warehouse itself, such as a full disk, is raised.
    With no `path`, nothing is recorded.
    """
    db.execute("COMMIT; BEGIN")  # of the private copy, which nobody sees until it is whole
    try:
        yield
    except (duckdb.IOException, duckdb.FatalException, duckdb.InterruptException):
        raise
    except Exception as error:
        db.execute("ROLLBACK; BEGIN")
        if path:
            texts = str(path.relative_to(home.root)), str(error) or type(error).__name__
            db.execute("INSERT INTO load_failures VALUES (?, ?)", list(map(encodable, texts)))


def load_failures(db: Connection) -> dict[str, str]:
    """The paths in the home folder that the last load left out, each with the cause."""
    return dict(db.execute("FROM load_failures ORDER BY ALL").fetchall())


def undirected(db: Connection) -> tuple[str, ...]:
    """The units of the last batch's series that have no direction."""
    query = """SELECT DISTINCT unit FROM series SEMI JOIN row_series USING (series_no)
               WHERE bigger_is_better IS NULL ORDER BY unit"""
    return tuple(unit for (unit,) in db.execute(query).fetchall())


def repeated_case(db: Connection, batch: Batch) -> str | None:
    """A case that one of the runs holds twice in one series."""
    db.register("batch_rows", batch.rows)
    found = db.execute(statement("repeated_case")).fetchall()
    return found[0][0] if found else None


def add_validations(
    db: Connection,
    expectations: Mapping[str, Sequence[Expectation]],
    rejections: Mapping[str, Sequence[Rejection]],
) -> None:
    """Both are by run id."""
    for table, by_run in (("validations", expectations), ("rejected_rows", rejections)):
        ids = list(by_run)
        db.execute(f"DELETE FROM {table} WHERE run_id IN (SELECT unnest(?::VARCHAR[]))", [ids])
        insert(db, table, [{"run_id": n, **vars(each)} for n in ids for each in by_run[n]])


def add_left_out(db: Connection, cases: Mapping[str, Sequence[str]]) -> None:
    """They are by run id."""
    rows = ({"run_id": run, "name": encodable(name)} for run in cases for name in cases[run])
    insert(db, "left_out", [dict(row) for row in rows])


def insert(db: Connection, table: str, rows: Sequence[dict[str, object]]) -> None:
    """The keys of each row are in the order of the table's columns."""
    if rows:
        db.register("incoming", pa.Table.from_pylist(rows))
        db.execute(f"INSERT INTO {table} SELECT * FROM incoming")
