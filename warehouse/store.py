"""Opening the warehouse.

Any process that holds a DuckDB file, even read-only, locks every writer out. So nobody ever writes
history.duckdb: the loader writes a private copy and renames it into place. Readers never block a
load, never see half of one, and a loader that dies leaves the file as it was.
"""

import shutil
from collections.abc import Iterator
from contextlib import closing, contextmanager
from importlib.resources import files
from pathlib import Path

import duckdb

from nightbench.home import Home, publish
from nightbench.records import NightbenchError

Connection = duckdb.DuckDBPyConnection

# The newest file format that DuckDB 1.x clients open.
STORAGE_VERSION = "v1.5.0"


def statement(name: str) -> str:
    return (files("nightbench.warehouse") / "sql" / f"{name}.sql").read_text(encoding="utf-8")


def _migrations() -> list[str]:
    scripts = (files("nightbench.warehouse") / "migrations").iterdir()
    return [s.read_text(encoding="utf-8") for s in sorted(scripts, key=lambda s: s.name)]


def literal(text: str | Path) -> str:
    """For the few statements that take no parameters."""
    return "'" + str(text).replace("'", "''") + "'"


def _attach(path: Path, options: str) -> Connection:
    # ATTACH, because a second connect(path) in one process would see the copy it saw first.
    db = duckdb.connect(config={"autoinstall_known_extensions": False})
    db.execute("SET TimeZone = 'UTC'; SET enable_progress_bar = false")
    db.execute(f"ATTACH {literal(path)} AS history ({options}); USE history")
    return db


@contextmanager
def reading(home: Home) -> Iterator[Connection]:
    if not home.warehouse.exists():
        raise NightbenchError(
            f"there is no history in {home.root} yet: `nightbench run` starts one"
        )
    with closing(_attach(home.warehouse, "READ_ONLY")) as db:
        yield db


@contextmanager
def writing(home: Home) -> Iterator[Connection]:
    """One transaction, published when the block ends without an error. Writers queue."""
    scratch = home.cache / "loading"
    draft = scratch / home.warehouse.name
    with home.lock("warehouse"):
        shutil.rmtree(scratch, ignore_errors=True)  # left by a loader that was killed
        scratch.mkdir(parents=True)
        try:
            if home.warehouse.exists():
                shutil.copyfile(home.warehouse, draft)
            with closing(_attach(draft, f"STORAGE_VERSION {literal(STORAGE_VERSION)}")) as db:
                db.execute("BEGIN")
                _migrate(db)
                yield db
                db.execute("COMMIT; CHECKPOINT history")
            draft.chmod(0o444)
            publish(draft, home.warehouse)
        finally:
            shutil.rmtree(scratch, ignore_errors=True)


def _migrate(db: Connection) -> None:
    db.execute("CREATE TABLE IF NOT EXISTS schema_version (version INTEGER NOT NULL)")
    [(version,)] = db.execute("SELECT coalesce(max(version), 0) FROM schema_version").fetchall()
    for number, script in enumerate(_migrations()[version:], version + 1):
        db.execute(script)
        db.execute("INSERT INTO schema_version VALUES (?)", [number])
