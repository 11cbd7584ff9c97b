"""Carrying a renamed case's history over to its new name."""

from collections.abc import Mapping, Sequence

import pyarrow as pa

from nightbench.records.aliases import Alias, covers, current_name, shown_name
from nightbench.warehouse.store import Connection, statement

RENAMED = pa.schema(dict.fromkeys(("project", "suite", "recorded_name", "case_name"), pa.string()))
# By project, suite and recorded name.
ShortNames = Mapping[str, Mapping[str, Mapping[str, str]]]


def projects_with(db: Connection, case: str) -> set[str]:
    query = "SELECT DISTINCT project, unnest([recorded_name, case_name]) FROM series"
    names = db.execute(query).fetchall()
    return {project for project, name in names if covers(case, name)}


def follow_aliases(db: Connection, aliases: Sequence[Alias], short_names: ShortNames) -> None:
    """An alias may be for a case's recorded name, or for its short one."""
    renamed = []
    for project in {alias.project for alias in aliases} | short_names.keys():
        ours = [alias for alias in aliases if alias.project == project]
        query = "SELECT DISTINCT suite, recorded_name FROM series WHERE project = ?"
        for suite, name in db.execute(query, [project]).fetchall():
            short = short_names.get(project, {}).get(suite, {})
            if (current := shown_name(name, ours, short)) != name:
                renamed.append(
                    dict(zip(RENAMED.names, (project, suite, name, current), strict=True))
                )
        for alias in ours:
            current_name(alias.old_name, ours)  # which refuses a circle
    db.register("renamed", pa.Table.from_pylist(renamed, RENAMED))
    db.execute(statement("follow_aliases"))


def overlap(db: Connection) -> str | None:
    """A case that one run measured under two of its names."""
    query = """SELECT case_name FROM results WHERE line_no IN (
                   SELECT line_no FROM series WHERE recorded_name <> case_name
               ) GROUP BY run_no, line_no, case_name HAVING count(*) > 1 LIMIT 1"""
    return next((name for (name,) in db.execute(query).fetchall()), None)
