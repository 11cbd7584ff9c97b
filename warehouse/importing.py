"""Importing files: each is read whole, loaded, and kept under imports/ for a rebuild."""

import hashlib
import os
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc

from nightbench.home import Home, adapter, copy_whole, load, save
from nightbench.records import FORMAT_VERSION
from nightbench.records.results import UNKNOWN, Cell
from nightbench.records.runs import Run
from nightbench.warehouse import state
from nightbench.warehouse.batch import Batch, naive_utc
from nightbench.warehouse.importers import formats, recognise
from nightbench.warehouse.importers.source import BadFile, Options, Source
from nightbench.warehouse.loader import add_batch, insert, repeated_case
from nightbench.warehouse.store import Connection, statement, writing


@dataclass(frozen=True, kw_only=True)
class Kept:
    """What it takes to import a file again. The contents lie in imports/files, by their hash."""

    file: str
    # The file and its companions. Names keep two folders, from which some formats read a label.
    contents: Mapping[str, str]
    options: Options
    imported_at: datetime
    format_version: int = FORMAT_VERSION


@dataclass(frozen=True, kw_only=True)
class Imported:
    path: Path
    format: str
    results: int
    added: int
    notes: tuple[str, ...]


@dataclass(frozen=True)
class Skipped:
    """A file in a folder that is in no known format."""

    path: Path


class _NothingAdded(Exception):
    """Leaves the warehouse as it is, or absent."""


def import_paths(
    home: Home, paths: Sequence[Path], options: Options
) -> list[Imported | Skipped | BadFile]:
    """One transaction. A bad file stores nothing of itself, and the others load."""
    outcomes: list[Imported | Skipped | BadFile] = []
    try:
        with writing(home) as db:
            for path in paths:
                outcomes += _import_path(db, home, path, options)
            if not any(isinstance(each, Imported) and each.added for each in outcomes):
                raise _NothingAdded
            db.execute(statement("kernelbench_speedups"))
            state.write_aliases(db, home, state.read_aliases(home))
    except _NothingAdded:
        pass
    return outcomes


def walk(folder: Path, skip: Path | None = None) -> Iterator[Path]:
    """The files below a folder, in order, but for hidden ones."""
    for parent, folders, names in os.walk(folder):
        folders[:] = sorted(
            name for name in folders if name[0] != "." and Path(parent, name).resolve() != skip
        )
        files = (Path(parent, name) for name in sorted(names) if name[0] != ".")
        yield from filter(Path.is_file, files)


def _import_path(
    db: Connection, home: Home, path: Path, options: Options
) -> list[Imported | Skipped | BadFile]:
    outcomes: list[Imported | Skipped | BadFile] = []
    for file in walk(path, skip=home.root) if path.is_dir() else [path]:
        source = Source(Path(os.path.abspath(file)), options, shown=file)  # noqa: PTH100
        try:
            found = read_file(source)
            if found is None and file == path:
                raise unknown_format(source)
            outcomes.append(_add(db, home, source, *found) if found else Skipped(file))
        except BadFile as error:
            outcomes.append(error)
    if all(
        isinstance(each, Skipped) or (isinstance(each, Imported) and not each.results)
        for each in outcomes
    ):
        cause = "holds no results" + (
            " in a known format" if path.is_dir() else " of its own: import the folder around it"
        )
        return [BadFile(path, cause)]
    return outcomes


def read_file(source: Source) -> tuple[str, Batch] | None:
    """The format's name and the file's runs, or None if it is in no known format."""
    try:
        reader = recognise(source)
        return (reader.NAME, reader.read(source)) if reader else None
    except OSError as error:
        raise source.bad(f"cannot be read: {error.strerror or error}") from None
    except (OverflowError, UnicodeEncodeError, pa.ArrowException) as error:
        raise source.bad(f"holds a value that cannot be stored: {error}") from None


def unknown_format(source: Source) -> BadFile:
    if not source.head.strip():
        return source.bad("is empty")
    known = ", ".join(dict.fromkeys(each.NAME for each in formats()))
    return source.bad(f"is in no known format, or is cut short. Known: {known}")


def _add(db: Connection, home: Home, source: Source, name: str, batch: Batch) -> Imported:
    if (case := repeated_case(db, batch)) is not None:
        raise source.bad(f"one run holds the case {case!r} twice")
    root = source.path.parent.parent.parent
    hashes = {path: _hash(path) for path in sorted(source.used)}
    kept = Kept(
        file=os.path.relpath(source.path, root),
        contents={os.path.relpath(path, root): content for path, content in hashes.items()},
        options=source.options,
        imported_at=datetime.now(UTC),
    )
    identity = adapter(Kept).dump_json(kept, exclude={"imported_at"})
    import_id = hashlib.sha256(identity).hexdigest()[:16]
    if added := add_batch(db, _completed(batch, name, import_id, source.options)):
        for path, content in hashes.items():
            if not (home.imports / "files" / content).exists():
                copy_whole(path, home.imports / "files" / content)
        save(home.imports / f"{import_id}.json", kept)
        _record(db, import_id, kept, name, added)
    notes = tuple(dict.fromkeys(run.note for run in batch.runs if run.note))
    return Imported(
        path=source.shown, format=name, results=len(batch.rows), added=added, notes=notes
    )


def _hash(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _completed(batch: Batch, name: str, import_id: str, options: Options) -> Batch:
    """The options fill in what the file left unknown, and override nothing."""

    def known(*choices: str | None) -> str:
        return next((each for each in choices if each and each != UNKNOWN), UNKNOWN)

    def complete(index: int, run: Run) -> Run:
        return replace(
            run,
            run_id=f"{import_id}.{index:06}",
            source=name,
            project=known(run.project, options.project),
            suite=known(run.suite, options.suite, name),
            device=known(run.device, options.device),
            commit_sha=run.commit_sha or options.commit,
            measured_at=run.measured_at or options.date,
        )

    rows = batch.rows
    if options.backend:
        given = rows["backend"].cast(pa.string())
        backends = pc.if_else(pc.equal(given, Cell.backend), options.backend, given)
        rows = rows.set_column(rows.column_names.index("backend"), "backend", backends)
    return Batch([complete(index, run) for index, run in enumerate(batch.runs)], rows)


def _record(db: Connection, import_id: str, kept: Kept, name: str, added: int) -> None:
    when = naive_utc(kept.imported_at)
    row = {"id": import_id, "file": kept.file, "format": name, "at": when, "results": added}
    insert(db, "imports", [row])


def load_kept(db: Connection, home: Home) -> int:
    """Load the kept imports that the warehouse lacks, in the order in which they were made."""
    loaded = {each for (each,) in db.execute("SELECT import_id FROM imports").fetchall()}
    waiting = {p.stem: load(p, Kept) for p in home.imports.glob("*.json") if p.stem not in loaded}
    total = 0
    for import_id, kept in sorted(waiting.items(), key=lambda pair: pair[1].imported_at):
        with tempfile.TemporaryDirectory() as scratch:
            for name, content in kept.contents.items():
                Path(scratch, name).parent.mkdir(parents=True, exist_ok=True)
                Path(scratch, name).symlink_to(home.imports / "files" / content)
            stored = home.imports / "files" / kept.contents[kept.file]
            source = Source(Path(scratch, kept.file), kept.options, shown=stored)
            found = read_file(source)
            if found is None:
                raise unknown_format(source)
        added = add_batch(db, _completed(found[1], found[0], import_id, kept.options))
        _record(db, import_id, kept, found[0], added)
        total += added
    if waiting:
        db.execute(statement("kernelbench_speedups"))
    return total
