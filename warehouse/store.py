"""Opening the warehouse.

Any process that holds a DuckDB file, even read-only, locks every writer out. So nobody ever writes
history.duckdb: the loader writes a private copy and renames it into place. Readers never block a
load, never see half of one, and a loader that dies leaves the file as it was.
"""

import shutil
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from importlib.resources import files
from pathlib import Path

import duckdb

from nightbench.home import Home, copy_whole, publish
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
def _opened(home: Home, path: Path) -> Iterator[tuple[Connection, int]]:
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
    with _opened(home, home.warehouse) as (db, version):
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
            version = _start_draft(home, draft, anew) if home.warehouse.exists() else 0
            with _attached(draft, f"STORAGE_VERSION {literal(STORAGE_VERSION)}") as db:
                db.execute(f"SET memory_limit = {literal(LOAD_MEMORY)}")
                db.execute(f"SET temp_directory = {literal(scratch / 'spill')}")
                db.execute("SET preserve_insertion_order = false; BEGIN")
                schema.update(db, version)
                yield db
                db.execute("COMMIT; CHECKPOINT history")
            draft.chmod(0o444)
            # A client that wrote to the old file may have left a log, which breaks a new one.
            home.warehouse.with_suffix(".duckdb.wal").unlink(missing_ok=True)
            publish(draft, home.warehouse)
        finally:
            shutil.rmtree(scratch, ignore_errors=True)


def _start_draft(home: Home, draft: Path, anew: bool) -> int:
    """The draft's schema version. What is about to be migrated or replaced is backed up first."""
    shutil.copyfile(home.warehouse, draft)
    if anew:
        with suppress(DamagedWarehouse), _opened(home, draft):
            pass  # which refuses a newer one
        publish(draft, home.backups / "before-rebuild.duckdb")
        return 0
    with _opened(home, draft) as (_, version):
        if version < len(schema.migrations()):
            copy_whole(draft, home.backups / f"schema-{version}.duckdb")
    return version
