"""Imports files: reads each one, loads it, and stores a copy under imports/ for a rebuild."""

import os
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import groupby
from pathlib import Path

from nightbench.home import Home, encodable
from nightbench.warehouse import state
from nightbench.warehouse.batch import Batch
from nightbench.warehouse.importers import read_file, unknown_format
from nightbench.warehouse.importing.converted import (
    ConvertedImport,
    converted_imports,
    repeated_import,
)
from nightbench.warehouse.importing.split import Assignment, assign_suites
from nightbench.warehouse.importing.stored import (
    StoredImport,
    add_import,
    record_import,
    store_import,
    with_options,
)
from nightbench.warehouse.importing.suites import Origin
from nightbench.warehouse.loader import repeated_case
from nightbench.warehouse.parsing.source import BadFile, Options, Source
from nightbench.warehouse.store import Connection, statement, writing


@dataclass(frozen=True, kw_only=True)
class Imported:
    """A file that was imported. `added` counts those of its `results` that were new."""

    path: Path
    format: str
    results: int
    added: int
    notes: tuple[str, ...]
    # How many existing series had their direction changed.
    redirected: int = 0
    # The units of its series whose direction is unknown.
    undirected: tuple[str, ...] = ()
    # Whether a copy was stored, which happens if the file changed the warehouse.
    stored: bool = False


@dataclass(frozen=True)
class Skipped:
    """A file in a folder that is in no known format."""

    path: Path


Outcome = Imported | Skipped | BadFile


@dataclass(frozen=True)
class _ParsedFile:
    source: Source
    format: str
    batch: Batch

    @cached_property
    def is_history(self) -> bool:
        return len({run.commit_sha for run in self.batch.runs}) > 1

    @property
    def host(self) -> str:
        return next((run.environment.get("host", "") for run in self.batch.runs), "")


class _NothingAdded(Exception):
    """Abandons the write, so that the warehouse is neither changed nor created."""


def import_paths(home: Home, paths: Sequence[Path], options: Options) -> list[Outcome]:
    """Import files and folders in one transaction, and return an outcome for each file.

    A bad file is returned as a BadFile and stores nothing. The other files still load.
    """
    outcomes: list[Outcome] = []
    given = tuple(map(_absolute, paths))
    try:
        with writing(home) as db:
            found = _read_paths(db, home, paths, options)
            for _, group in groupby(found, _folder):
                ours = list(group)
                outcomes += [each for each in ours if not isinstance(each, _ParsedFile)]
                parsed = [each for each in ours if isinstance(each, _ParsedFile)]
                for origin, files in _by_origin(parsed, given):
                    outcomes += _add_all(db, home, files, origin, options.merge)
            if not any(isinstance(each, Imported) and each.stored for each in outcomes):
                raise _NothingAdded
            db.execute(statement("kernelbench_speedups"))
            state.write_aliases(db, home, state.read_aliases(home))
    except _NothingAdded:
        pass
    return outcomes


def walk(folder: Path, skip: Path | None = None) -> Iterator[Path]:
    """The files below a folder, sorted, without hidden ones and those under `skip`."""
    for parent, folders, names in os.walk(folder):
        folders[:] = sorted(
            name for name in folders if name[0] != "." and Path(parent, name).resolve() != skip
        )
        files = (Path(parent, name) for name in sorted(names) if name[0] != ".")
        yield from filter(Path.is_file, files)


def _absolute(path: Path) -> Path:
    return Path(os.path.abspath(path))  # noqa: PTH100


def _read_paths(
    db: Connection, home: Home, paths: Sequence[Path], options: Options
) -> Iterator[_ParsedFile | Outcome]:
    converted = converted_imports(db, home, options)
    for path in paths:
        skipped, empty = [], True
        for file in walk(path, skip=home.root) if path.is_dir() else [path]:
            source = Source(_absolute(file), options, shown=file)
            found = _read(source, converted)
            if found is None and file != path:
                skipped.append(Skipped(file))
            elif not isinstance(found, _ParsedFile) or len(found.batch.rows):
                empty = False
                yield found or unknown_format(source)
        if empty:
            where = (
                "in a known format" if path.is_dir() else "of its own: import the folder around it"
            )
            yield BadFile(path, f"holds no results {where}")
        else:
            yield from skipped


def _read(
    source: Source, converted: Sequence[ConvertedImport]
) -> _ParsedFile | Imported | BadFile | None:
    try:
        found: tuple[str, Batch] | BadFile | None = read_file(source)
    except BadFile as error:
        found = error
    if source.path.is_file() and (same := repeated_import(source, converted)):
        return Imported(
            path=source.shown, format=same.format, results=same.results, added=0, notes=()
        )
    if not isinstance(found, tuple):
        return found
    return _ParsedFile(source, found[0], with_options(found[1], found[0], source.options))


def _folder(found: _ParsedFile | Outcome) -> Path | None:
    """The key for grouping files. A history is a group by itself, so few are in memory at once."""
    if not isinstance(found, _ParsedFile):
        return None
    return found.source.path if found.is_history else found.source.path.parent


def _by_origin(
    files: Sequence[_ParsedFile], given: tuple[Path, ...]
) -> Iterator[tuple[Origin, list[_ParsedFile]]]:
    """Group a folder's files by host. Names that occur once, as in CI jobs, form one group."""
    hosts = Counter(each.host for each in files)
    origins = defaultdict(list)
    for each in files:
        path = Path(encodable(str(_folder(each))))
        host = each.host if len(hosts) == 1 or hosts[each.host] > 1 else ""
        shared = bool(host) and len(hosts) > 1
        origins[Origin(path, not each.is_history, host, shared, given)].append(each)
    yield from sorted(origins.items(), key=lambda pair: pair[0].host)


def _add_all(
    db: Connection, home: Home, files: Sequence[_ParsedFile], origin: Origin, merge: bool
) -> list[Imported | BadFile]:
    if merge:
        return [_add(db, home, each, origin, []) for each in files]
    assigned = zip(files, assign_suites(db, origin, [each.batch for each in files]), strict=True)
    return [_add(db, home, each, origin, by_run) for each, by_run in assigned]


def _add(
    db: Connection,
    home: Home,
    found: _ParsedFile,
    origin: Origin,
    by_run: Sequence[Assignment],
) -> Imported | BadFile:
    source, batch = found.source, found.batch
    if (case := repeated_case(db, batch)) is not None:
        return source.bad(f"one run holds the case {case!r} twice")
    moved = {n: each for n, each in enumerate(by_run) if each.reason}
    stored = StoredImport.of(source, str(origin.path), {n: each.suite for n, each in moved.items()})
    added = add_import(db, stored.id, stored, batch)
    if added.anything:
        store_import(home, source, stored)
        record_import(db, stored.id, stored, found.format, added.results)
    notes = [*source.notes, *(run.note for run in batch.runs if run.note)]
    notes += [
        f"Stored as the separate suite {each.suite!r}, since {each.reason}. --merge prevents that."
        for each in moved.values()
    ]
    notes += [
        f"Stored in the same series as {each.mixed_with}. If that is of another device or set-up, "
        "undo the import, and give each folder its own --device or --suite."
        for each in by_run
        if each.mixed_with and added.results
    ]
    return Imported(
        path=source.shown,
        format=found.format,
        results=len(batch.rows),
        added=added.results,
        notes=tuple(dict.fromkeys(notes)),
        redirected=added.redirected,
        undirected=added.undirected,
        stored=added.anything,
    )
