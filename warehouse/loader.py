"""Writing into the warehouse, inside `store.writing`."""

from collections.abc import Sequence

import pyarrow as pa

from nightbench.records.runs import Expectation, Rejection
from nightbench.warehouse.batch import Batch
from nightbench.warehouse.store import Connection, statement


def add_batch(db: Connection, batch: Batch) -> int:
    """Add the results that are not there yet, and return how many those are."""
    db.register("batch_runs", batch.runs_table())
    db.register("batch_rows", batch.rows)
    [(added,)] = db.execute(statement("load_batch")).fetchall()
    db.unregister("batch_rows")
    return int(added)


def repeated_case(db: Connection, batch: Batch) -> str | None:
    """A case that one of the runs holds twice in one series."""
    db.register("batch_rows", batch.rows)
    found = db.execute(statement("repeated_case")).fetchall()
    return found[0][0] if found else None


def add_validation(
    db: Connection, run_id: str, outcome: Sequence[Expectation], rejected: Sequence[Rejection]
) -> None:
    for table, records in (("validations", outcome), ("rejected_rows", rejected)):
        db.execute(f"DELETE FROM {table} WHERE run_id = ?", [run_id])
        insert(db, table, [{"run_id": run_id, **vars(record)} for record in records])


def insert(db: Connection, table: str, rows: Sequence[dict[str, object]]) -> None:
    """The keys of each row are in the order of the table's columns."""
    if rows:
        db.register("incoming", pa.Table.from_pylist(rows))
        db.execute(f"INSERT INTO {table} SELECT * FROM incoming")
