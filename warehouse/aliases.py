"""Carrying a renamed case's history over to its new name."""

from collections.abc import Sequence

import pyarrow as pa

from nightbench.records import NightbenchError
from nightbench.records.runs import Alias
from nightbench.warehouse.store import Connection, statement

# What starts a case's parameters: "sum[n=8]", "sum(8)", "sum/8".
PARAMETERS = ("[", "(", "/")
RENAMED = pa.schema(dict.fromkeys(("project", "recorded_name", "case_name"), pa.string()))


def current_name(name: str, aliases: Sequence[Alias]) -> str:
    """An alias covers a case with all of its parameters, and may lead to another alias."""
    unused = sorted(aliases, key=lambda alias: -len(alias.old_name))
    seen = {name}
    while alias := next((each for each in unused if _covers(each.old_name, name)), None):
        unused.remove(alias)
        name = alias.new_name + name.removeprefix(alias.old_name)
        if name in seen:
            raise NightbenchError(f"the aliases of {name!r} lead back to itself")
        seen.add(name)
    return name


def _covers(old: str, name: str) -> bool:
    return name == old or (name.startswith(old) and name[len(old) :].startswith(PARAMETERS))


def projects_with(db: Connection, case: str) -> set[str]:
    names = db.execute("SELECT DISTINCT project, recorded_name FROM series").fetchall()
    return {project for project, name in names if _covers(case, name)}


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
