"""Recognises the files that were imported in format 1, whose results the upgrade converted.

Today's importers may give those results another suite or clock, and they would then look new.
"""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass

from nightbench.home import Home, load
from nightbench.records import NightbenchError
from nightbench.warehouse.importing.stored import StoredImport
from nightbench.warehouse.parsing.source import Options, Source
from nightbench.warehouse.store import Connection


@dataclass(frozen=True)
class ConvertedImport:
    stored: StoredImport
    format: str
    results: int


def converted_imports(db: Connection, home: Home, options: Options) -> list[ConvertedImport]:
    """Those that the warehouse has, and that were given these options."""
    found = []
    for name, kind, results in db.execute(
        "SELECT import_id, format, results FROM imports"
    ).fetchall():
        with suppress(NightbenchError, OSError):  # which a rebuild reports
            stored = load(home.imports / f"{name}.json", StoredImport)
            if stored.format_version == 1 and stored.options == options:
                found.append(ConvertedImport(stored, kind, results))
    return found


def repeated_import(source: Source, known: Sequence[ConvertedImport]) -> ConvertedImport | None:
    """The import of the same file, with the same companions. `source` must have been read."""
    with suppress(NightbenchError):  # which reading it has reported
        for each in known:
            contents = each.stored.contents
            if contents.get(each.stored.file) == source.digest and all(
                Source(path, source.options).digest in contents.values() for path in source.used
            ):
                return each
    return None
