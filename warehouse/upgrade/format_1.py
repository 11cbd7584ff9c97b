"""Keeps the results of format 1 as they were loaded, since no reader knows its rules any more.

They are copied from the warehouse into `home.converted`. The files that they came from stay.
"""

import logging
import shutil
from pathlib import Path

from nightbench.home import Home, publish
from nightbench.warehouse.result_file import MANIFEST_NAME
from nightbench.warehouse.store import (
    DamagedWarehouse,
    keep_only,
    literal,
    opened,
    read_every_row,
    writing,
)
from nightbench.warehouse.upgrade.files import format_of

log = logging.getLogger(__name__)

# The other tables mirror the state, or have nothing from format 1.
TABLES = ("runs", "series", "measurements", "validations", "rejected_rows", "imports")


def convert_results(home: Home) -> None:
    runs = {p.parent.name for p in home.runs.glob(f"[!.]*/{MANIFEST_NAME}") if format_of(p) == 1}
    imports = {p.stem for p in home.imports.glob("*.json") if format_of(p) == 1}
    if not (wanted := runs | imports):
        return
    if not home.converted.exists() and (source := _best_source(home, wanted)):
        if source != home.warehouse:
            log.warning("The results of release 0.1.0 are taken from %s", source)
        _convert(home, source, runs, imports)
    if lacking := wanted - _ids_in(home, home.converted):
        log.warning(
            "No readable warehouse holds %d of the %d runs and imports of release 0.1.0, such as "
            "%s. Their files are kept, and the next load or `nightbench rebuild` reads them by "
            "today's rules, which may give a series another suite, clock or direction.",
            len(lacking),
            len(wanted),
            min(lacking),
        )


def _best_source(home: Home, wanted: set[str]) -> Path | None:
    """The warehouse, or else the backup of it that holds the most of these runs and imports."""
    best, most = None, 0
    for path in (home.warehouse, *sorted(home.backups.glob("*.duckdb"))):
        if most < len(wanted) and (held := len(wanted & _ids_in(home, path))) > most:
            best, most = path, held
    return best


def _ids_in(home: Home, path: Path) -> set[str]:
    """A warehouse's runs and imports. One that is missing or damaged has none."""
    if not path.exists():
        return set()
    with home.scratch() as scratch:
        copy = shutil.copyfile(path, scratch / path.name)  # A client may have locked the file.
        try:
            with opened(home, copy) as (db, _):
                read_every_row(db)
                query = "SELECT run_id FROM runs UNION ALL SELECT import_id FROM imports"
                return {each for (each,) in db.execute(query).fetchall()}
        except DamagedWarehouse:
            log.warning("%s is damaged", path)
            return set()


def _convert(home: Home, source: Path, runs: set[str], imports: set[str]) -> None:
    with home.scratch() as scratch:
        old, new = Home(scratch), Home(scratch / "new")
        shutil.copyfile(source, old.warehouse)
        with writing(old) as db:  # which migrates it
            keep_only(db, runs, imports)
        with writing(new) as db:  # A file does not shrink when rows are deleted.
            db.execute(f"ATTACH {literal(old.warehouse)} AS old (READ_ONLY)")
            for table in TABLES:
                db.execute(f"INSERT INTO {table} BY NAME FROM old.{table}")
            db.execute("COMMIT; DETACH old; BEGIN")
        publish(new.warehouse, home.converted)
