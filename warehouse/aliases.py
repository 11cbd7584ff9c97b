"""Carrying a renamed case's history over to its new name."""

from collections.abc import Sequence

import pyarrow as pa

from nightbench.records.aliases import Alias, covers, current_name
from nightbench.warehouse.store import Connection, statement

RENAMED = pa.schema(dict.fromkeys(("project", "recorded_name", "case_name"), pa.string()))


def projects_with(db: Connection, case: str) -> set[str]:
    names = db.execute("SELECT DISTINCT project, recorded_name FROM series").fetchall()
    return {project for project, name in names if covers(case, name)}


def follow_aliases(db: Connection, aliases: Sequence[Alias]) -> None:
    renamed = []
    for project in {alias.project for alias in aliases}:
        ours = [alias for alias in aliases if alias.project == project]
        query = "SELECT DISTINCT recorded_name FROM series WHERE project = ?"
        names = {name for (name,) in db.execute(query, [project]).fetchall()}
        renamed += [
            {"project": project, "recorded_name": name, "case_name": current}
            for name in names | {alias.old_name for alias in ours}
            if (current := current_name(name, ours)) != name
        ]
    db.register("renamed", pa.Table.from_pylist(renamed, RENAMED))
    db.execute(statement("follow_aliases"))


def overlap(db: Connection) -> str | None:
    """A case that one run measured under two of its names."""
    query = """SELECT case_name FROM results WHERE line_no IN (
                   SELECT line_no FROM series WHERE recorded_name <> case_name
               ) GROUP BY run_no, line_no, case_name HAVING count(*) > 1 LIMIT 1"""
    return next((name for (name,) in db.execute(query).fetchall()), None)
