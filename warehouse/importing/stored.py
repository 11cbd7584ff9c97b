"""The copies of imported files under imports/, and loading them on import and in a rebuild."""

import hashlib
import os
import tempfile
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc

from nightbench import __version__
from nightbench.home import Home, adapter, copy_whole, encodable, load, save
from nightbench.records import FORMAT_VERSION
from nightbench.records.results import UNKNOWN, Cell
from nightbench.records.runs import Run
from nightbench.warehouse.batch import Batch, naive_utc
from nightbench.warehouse.importers import read_file, unknown_format
from nightbench.warehouse.loader import add_batch, attempt, insert, undirected
from nightbench.warehouse.parsing.source import Options, Source
from nightbench.warehouse.store import Connection, statement


@dataclass(frozen=True, kw_only=True)
class StoredImport:
    """imports/ID.json: all that is needed to repeat an import. Files are in imports/files/HASH."""

    file: str
    # The hash of the file and of each companion, by name. A name includes two parent folders,
    # because some formats read a label from them.
    contents: Mapping[str, str]
    options: Options
    imported_at: datetime
    origin: str | None = None
    # The suite of each run that was given a separate one, by the run's index in the file.
    suites: Mapping[int, str] = field(default_factory=dict)
    # The release that imported it. Those that did not record this called themselves 0.1.0.
    nightbench_version: str = "0.1.0"
    format_version: int = FORMAT_VERSION

    @classmethod
    def of(cls, source: Source, origin: str, suites: Mapping[int, str]) -> "StoredImport":
        root = source.path.parent.parent.parent
        names = {path: encodable(os.path.relpath(path, root)) for path in sorted(source.used)}
        return cls(
            file=names[source.path],
            contents={name: Source(path, source.options).digest for path, name in names.items()},
            options=source.options,
            imported_at=datetime.now(UTC),
            origin=origin,
            suites=suites,
            nightbench_version=__version__,
        )

    @property
    def id(self) -> str:
        # A direction may be given, changed and given again, and each time counts.
        giving = self.options.bigger_is_better or self.options.smaller_is_better
        ignored = {"origin", "nightbench_version", *(() if giving else ["imported_at"])}
        # Hashed as in format 2, so that a file keeps its id from one release to the next.
        content = adapter(StoredImport).dump_json(replace(self, format_version=2), exclude=ignored)
        return hashlib.sha256(content).hexdigest()[:16]


@dataclass(frozen=True)
class Added:
    results: int
    redirected: int
    undirected: tuple[str, ...]
    anything: bool


def store_import(home: Home, source: Source, stored: StoredImport) -> None:
    for path, content in zip(sorted(source.used), stored.contents.values(), strict=True):
        if not (home.imports / "files" / content).exists():
            copy_whole(path, home.imports / "files" / content)
    save(home.imports / f"{stored.id}.json", stored)


def with_options(batch: Batch, name: str, options: Options) -> Batch:
    """Fill in from `options` what the file left unknown. `name` is the format's name."""

    def known(*choices: str | None) -> str:
        return next((each for each in choices if each and each != UNKNOWN), UNKNOWN)

    def complete(run: Run) -> Run:
        return replace(
            run,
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
    return Batch([complete(run) for run in batch.runs], rows)


def add_import(db: Connection, import_id: str, stored: StoredImport, batch: Batch) -> Added:
    """Load a batch from `with_options`, and the directions that were given with the import."""
    runs = [
        replace(
            run,
            run_id=f"{import_id}.{index:06}",
            suite=stored.suites.get(index, run.suite),
            nightbench_version=stored.nightbench_version,
        )
        for index, run in enumerate(batch.runs)
    ]
    options, when = stored.options, naive_utc(stored.imported_at)
    given = dict.fromkeys(options.bigger_is_better, True)
    given |= dict.fromkeys(options.smaller_is_better, False)
    insert(
        db,
        "directions",
        [
            {"project": project, "suite": suite, "name": name, "bigger": bigger, "at": when}
            for project, suite in sorted({(run.project, run.suite) for run in runs})
            for name, bigger in given.items()
        ],
    )
    db.execute("CREATE OR REPLACE TEMP TABLE earlier AS FROM series WHERE unit <> 'us'")
    results = add_batch(db, Batch(runs, batch.rows), stored.imported_at)
    query = """SELECT count(*) FROM series JOIN earlier USING (series_no)
               WHERE series.bigger_is_better IS DISTINCT FROM earlier.bigger_is_better"""
    [(redirected,)] = db.execute(query).fetchall()
    return Added(results, redirected, undirected(db), bool(results or redirected or given))


def record_import(
    db: Connection, import_id: str, stored: StoredImport, name: str, added: int
) -> None:
    when = naive_utc(stored.imported_at)
    row = [import_id, stored.file, name, when, added, stored.origin]
    db.execute("INSERT INTO imports VALUES (?, ?, ?, ?, ?, ?)", row)


def load_stored_imports(db: Connection, home: Home) -> int:
    """Load the imports that the warehouse lacks, oldest first. Returns the number of results."""
    loaded = {each for (each,) in db.execute("SELECT import_id FROM imports").fetchall()}
    db.execute("DELETE FROM load_failures WHERE starts_with(path, ?)", [home.imports.name])
    waiting = []
    for path in home.imports.glob("*.json"):
        if path.stem not in loaded:
            with attempt(db, home, path):
                stored = load(path, StoredImport)
                waiting.append((naive_utc(stored.imported_at), path, stored))
    total = 0
    for _, path, stored in sorted(waiting):
        with attempt(db, home, path):
            total += _load_again(db, home, path.stem, stored)
    if waiting:
        db.execute(statement("kernelbench_speedups"))
    return total


def reload_imports(db: Connection, home: Home, imports: Mapping[str, StoredImport]) -> None:
    """Replace their results, oldest first. One that can no longer be read keeps those it has."""
    for import_id in sorted(imports, key=lambda each: naive_utc(imports[each].imported_at)):
        with attempt(db, home, None):
            db.execute("SET VARIABLE import_id = ?", [import_id])
            db.execute(statement("unload_import"))
            _load_again(db, home, import_id, imports[import_id])
    db.execute("DELETE FROM series WHERE series_no NOT IN (SELECT series_no FROM measurements)")
    db.execute(statement("kernelbench_speedups"))


def _load_again(db: Connection, home: Home, import_id: str, stored: StoredImport) -> int:
    name, batch = _read_again(home, stored)
    added = add_import(db, import_id, stored, with_options(batch, name, stored.options)).results
    record_import(db, import_id, stored, name, added)
    return added


def _read_again(home: Home, stored: StoredImport) -> tuple[str, Batch]:
    with tempfile.TemporaryDirectory() as scratch:
        for name, content in stored.contents.items():
            copy = Source(home.imports / "files" / content, stored.options)
            if copy.digest != content:
                raise copy.bad(f"is no longer the copy of {name} that was imported")
            Path(scratch, name).parent.mkdir(parents=True, exist_ok=True)
            Path(scratch, name).symlink_to(copy.path)
        shown = home.imports / "files" / stored.contents[stored.file]
        source = Source(Path(scratch, stored.file), stored.options, shown=shown)
        found = read_file(source)
        if found is None:
            raise unknown_format(source)
        return found
