"""The warehouse's schema: migrations/ changes its tables, and views/ has its views and macros."""

import hashlib
from importlib.resources import files

from duckdb import DuckDBPyConnection as Connection

DEFINED = """
    SELECT 'VIEW', view_name FROM duckdb_views()
    WHERE database_name = current_database() AND NOT internal
    UNION
    SELECT if(function_type = 'macro', 'MACRO', 'MACRO TABLE'), function_name
    FROM duckdb_functions() WHERE database_name = current_database() AND NOT internal
"""


def migrations() -> list[str]:
    return _scripts("migrations")


def views() -> str:
    return "\n".join(_scripts("views"))


def is_current(db: Connection, version: int) -> bool:
    """Whether a warehouse whose schema has this version needs no `update`."""
    if version < len(migrations()):
        return False
    return db.execute("FROM views_version").fetchall() == [(_views_digest(),)]


def update(db: Connection, version: int) -> None:
    """Apply the migrations after `version`, which see only tables, and make the views again."""
    if is_current(db, version):
        return
    for kind, name in db.execute(DEFINED).fetchall():
        db.execute(f'DROP {kind} "{name}"')
    db.execute("CREATE TABLE IF NOT EXISTS schema_version (version INTEGER NOT NULL)")
    for number, script in enumerate(migrations()[version:], version + 1):
        db.execute(script)
        db.execute("INSERT INTO schema_version VALUES (?)", [number])
    db.execute(views())
    db.execute("DELETE FROM views_version; INSERT INTO views_version VALUES (?)", [_views_digest()])


def _views_digest() -> str:
    return hashlib.sha256(views().encode()).hexdigest()


def _scripts(folder: str) -> list[str]:
    found = sorted((files("nightbench.warehouse") / folder).iterdir(), key=lambda each: each.name)
    return [each.read_text(encoding="utf-8") for each in found if each.name.endswith(".sql")]
