"""Opening the warehouse.

Any process that holds a DuckDB file, even read-only, locks every writer out. So nobody ever writes
history.duckdb: the loader writes a private copy and renames it into place. Readers never block a
load, never see half of one, and a loader that dies leaves the file as it was.
"""

import shutil
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from importlib.resources import files
from pathlib import Path

import duckdb

from nightbench.home import Home, copy_whole, encodable, publish
from nightbench.records import NightbenchError
from nightbench.warehouse import schema

Connection = duckdb.DuckDBPyConnection

# The file format that DuckDB 1.x clients open, and later ones.
STORAGE_VERSION = "v1.0.0"
# A load that needs more spills to the disk.
LOAD_MEMORY = "1GB"


class DamagedWarehouse(NightbenchError):
    pass


def statement(name: str) -> str:
    return (files("nightbench.warehouse") / "sql" / f"{name}.sql").read_text(encoding="utf-8")


def literal(text: str | Path) -> str:
    """For the few statements that take no parameters."""
    return "'" + str(text).replace("'", "''") + "'"


def _start_engine() -> Connection:
    return duckdb.connect(config={"autoinstall_known_extensions": False})


@contextmanager
def _attached(path: Path, options: str) -> Iterator[Connection]:
    # ATTACH, because a second connect(path) in one process would see the copy it saw first.
    try:
        with _start_engine() as db:
            db.execute("SET TimeZone = 'UTC'; SET enable_progress_bar = false")
            db.execute(f"ATTACH {literal(path)} AS history ({options}); USE history")
            yield db
    except duckdb.Error as error:
        raise NightbenchError(str(error)) from error


@contextmanager
def opened(home: Home, path: Path) -> Iterator[tuple[Connection, int]]:
    """The warehouse or a copy of it, read-only, and its schema's version."""
    with ExitStack() as stack:
        try:
            db = stack.enter_context(_attached(path, "READ_ONLY"))
            [(version,)] = db.execute("SELECT max(version) FROM schema_version").fetchall()
        except (NightbenchError, duckdb.Error) as error:
            raise DamagedWarehouse(
                f"cannot open {home.warehouse}: {error}\n"
                "If no program holds it open for writing, `nightbench rebuild` restores it."
            ) from None
        if version > len(schema.migrations()):
            raise NightbenchError(
                f"{home.warehouse} has schema {version}, from a newer nightbench, and this one "
                f"knows {len(schema.migrations())}: upgrade nightbench. The file is left as it is."
            )
        yield db, version


@contextmanager
def reading(home: Home) -> Iterator[Connection]:
    if not home.warehouse.exists():
        raise NightbenchError(
            f"there is no history in {home.root} yet: "
            "`nightbench run` or `nightbench import` starts one"
        )
    with opened(home, home.warehouse) as (db, version):
        if schema.is_current(db, version):
            yield db
            return
    with writing(home):
        pass  # which updates its schema
    with _attached(home.warehouse, "READ_ONLY") as db:
        yield db


@contextmanager
def writing(home: Home, anew: bool = False) -> Iterator[Connection]:
    """One transaction, published when the block ends without an error. Writers queue."""
    scratch = home.cache / "loading"
    draft = scratch / home.warehouse.name
    with home.lock("warehouse"):
        shutil.rmtree(scratch, ignore_errors=True)  # left by a loader that was killed
        scratch.mkdir(parents=True)
        try:
            is_new = anew or not home.warehouse.exists()
            version = _start_anew(home, draft) if is_new else _copy_warehouse(home, draft)
            with _attached(draft, f"STORAGE_VERSION {literal(STORAGE_VERSION)}") as db:
                db.execute(f"SET memory_limit = {literal(LOAD_MEMORY)}")
                db.execute(f"SET temp_directory = {literal(scratch / 'spill')}")
                db.execute("SET preserve_insertion_order = false; BEGIN")
                schema.update(db, version)
                if is_new and home.converted.exists():
                    ids = (each.stem for each in home.imports.glob("*.json"))
                    keep_only(db, (each.name for each in home.runs.glob("*")), ids)
                yield db
                db.execute("COMMIT; CHECKPOINT history")
            draft.chmod(0o444)
            # A client that wrote to the old file may have left a log, which breaks a new one.
            home.warehouse.with_suffix(".duckdb.wal").unlink(missing_ok=True)
            publish(draft, home.warehouse)
        finally:
            shutil.rmtree(scratch, ignore_errors=True)


def keep_only(db: Connection, run_ids: Iterable[str], import_ids: Iterable[str]) -> None:
    """Delete all but these runs of the pipeline and these imports."""
    for name, ids in (("kept_runs", run_ids), ("kept_imports", import_ids)):
        query = f"CREATE OR REPLACE TEMP TABLE {name} AS SELECT unnest(?::VARCHAR[]) AS id"
        db.execute(query, [list(map(encodable, ids))])
    db.execute(statement("keep_only"))


def _copy_warehouse(home: Home, draft: Path) -> int:
    """The draft's schema version. What is about to be migrated is backed up first."""
    shutil.copyfile(home.warehouse, draft)
    with opened(home, draft) as (_, version):
        if version < len(schema.migrations()):
            copy_whole(draft, home.backups / f"schema-{version}.duckdb")
    return version


def _start_anew(home: Home, draft: Path) -> int:
    """The draft's schema version. What is about to be replaced is backed up first."""
    if home.warehouse.exists():
        shutil.copyfile(home.warehouse, draft)
        with suppress(DamagedWarehouse), opened(home, draft):
            pass  # which refuses a newer one
        publish(draft, home.backups / "before-rebuild.duckdb")
    if not home.converted.exists():
        return 0
    shutil.copyfile(home.converted, draft)
    try:
        with opened(home, draft) as (db, version):
            read_every_row(db)
    except DamagedWarehouse:
        raise NightbenchError(
            f"{home.converted} is damaged: restore it from a backup, or delete it to have the "
            "runs and imports of release 0.1.0 read again by today's rules"
        ) from None
    return version


def read_every_row(db: Connection) -> None:
    """Raise DamagedWarehouse if a block fails its checksum, which opening a file does not show."""
    query = "SELECT table_name FROM duckdb_tables() WHERE database_name = current_database()"
    try:
        for (table,) in db.execute(query).fetchall():
            db.execute(f'SELECT max(hash(COLUMNS(*))) FROM "{table}"').fetchall()
    except duckdb.Error as error:
        raise DamagedWarehouse(str(error)) from None
