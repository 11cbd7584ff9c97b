"""What the suites that an import could join hold already, beside the values that are coming in."""

import json
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import datetime
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc

from nightbench.warehouse.batch import Batch
from nightbench.warehouse.importing.folders import are_alike
from nightbench.warehouse.parsing.setups import Setup, setup_of
from nightbench.warehouse.store import Connection, statement

COMPARED = ("case_name", "case_version", "backend", "clock", "cache", "unit", "value")

# Batches, each with the indexes of some of its runs.
Parts = Sequence[tuple[Batch, Sequence[int]]]


@dataclass(frozen=True)
class Origin:
    """A file that holds a history, or a folder of files that hold one commit each."""

    path: Path
    is_folder: bool
    host: str = ""  # of all its files, if they name the same
    shared: bool = False  # whether other hosts' files are in the folder too
    given: tuple[Path, ...] = ()  # all paths of the command that imports it

    def is_given_with(self, folder: Path) -> bool:
        return any(
            folder.is_relative_to(each) or (folder == each.parent and each.is_file())
            for each in self.given
        )


@dataclass(frozen=True)
class RunGroup:
    """Runs that agree in these fields go to the same suite."""

    project: str
    suite: str
    device: str
    setup: Setup
    is_unordered: bool  # it has neither a commit nor a time
    # Only for settings, which belong to a workload: one model may need two GPUs, and another one.
    cases: frozenset[str]

    @classmethod
    def of_each(cls, batch: Batch) -> list["RunGroup"]:
        groups = []
        for index, run in enumerate(batch.runs):
            setup, cases = setup_of(run.source, run.environment), []
            if setup.is_complete:
                ours = pc.equal(batch.rows["run_index"], index)
                cases = batch.rows["case_name"].filter(ours).to_pylist()
            is_unordered = not (run.commit_sha or run.measured_at)
            groups.append(
                cls(run.project, run.suite, run.device, setup, is_unordered, frozenset(cases))
            )
        return groups

    @property
    def family(self) -> tuple[str, str, str]:
        return self.project, self.suite, self.device


@dataclass(frozen=True)
class Overlap:
    """Runs of one set-up and origin that share a series with those coming in."""

    setup: Setup
    path: Path | None  # unless they are of format 1, or are not loaded yet
    is_unordered: bool = False
    is_copy: bool = False  # one of them has the very values that are coming in


@dataclass
class Suite:
    setups: set[Setup] = field(default_factory=set)
    # For each import from the same path: whether it was from the same host, and when it was made.
    earlier: list[tuple[bool, datetime]] = field(default_factory=list)
    overlaps: list[Overlap] = field(default_factory=list)
    # Whether it has other values at the same commits, and at how many it has the same.
    conflicts: bool = False
    agreed: int = 0

    def holds(self, origin: Origin) -> bool:
        """Whether it has results from that path, from one like it, or from a copy of it."""
        return bool(self.earlier) or any(
            each.is_copy or (each.path and are_alike(each.path, origin.path))
            for each in self.overlaps
        )


def stored_suites(
    db: Connection, origin: Origin, group: RunGroup, parts: Parts
) -> dict[str, Suite]:
    """The suite that the group names, and those that were split off from it."""
    suites: dict[str, Suite] = defaultdict(Suite)
    given: dict[str, object] = {"project": group.project, "device": group.device}
    named = given | {"suite": group.suite, "origin": str(origin.path)}
    for name, source, text, last in db.execute(statement("imported_setups"), named).fetchall():
        suite, environment = suites[name], json.loads(text)
        suite.setups.add(setup_of(source, environment))
        if last:
            suite.earlier.append((origin.host == environment.get("host"), last))
    if suites:
        db.register("incoming_values", pa.concat_tables(_values(*each) for each in parts))
        _compare(db, origin, suites, given | {"suites": list(suites)})
        db.unregister("incoming_values")
    return dict(suites)


def _compare(
    db: Connection, origin: Origin, suites: dict[str, Suite], given: dict[str, object]
) -> None:
    ours = {
        "folder": str(origin.path) if origin.is_folder else None,
        "host": origin.host if origin.shared else "",
    }
    found = db.execute(statement("conflicting_commits"), given | ours).fetchall()
    for name, conflicts, agreed in found:
        suites[name].conflicts, suites[name].agreed = conflicts, agreed
    if origin.is_folder:
        found = db.execute(statement("imported_overlaps"), given).fetchall()
        for name, source, text, path, is_unordered, is_copy in found:
            setup = setup_of(source, json.loads(text))
            suites[name].overlaps.append(Overlap(setup, path and Path(path), is_unordered, is_copy))


def _values(batch: Batch, indexes: Sequence[int]) -> pa.Table:
    rows = batch.rows.select(["run_index", *COMPARED])
    rows = rows.filter(pc.is_in(rows["run_index"], pa.array(indexes, pa.int32())))
    commits = pa.array([run.commit_sha for run in batch.runs], pa.string()).dictionary_encode()
    texts = {name: rows[name] for name in COMPARED if name != "value"}
    texts["commit_sha"] = commits.take(rows["run_index"])
    coded = pa.dictionary(pa.int32(), pa.string())
    return pa.table(
        {k: pc.dictionary_encode(v).cast(coded) for k, v in texts.items()}
    ).append_column("value", rows["value"].cast(pa.float64()))
