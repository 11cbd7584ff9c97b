"""The load stage: validate the raw runs, and load them into the warehouse in one transaction."""

import logging
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path

from nightbench.artifacts import problems, read_nights
from nightbench.config import Config
from nightbench.config.suites import ScriptSuite
from nightbench.home import Home, load
from nightbench.records import NightbenchError
from nightbench.records.results import WHOLE_SUITE, Result, Status
from nightbench.records.runs import Night, Ref, Run
from nightbench.report.wording import plural
from nightbench.tasks.execution.branches import Branches
from nightbench.tasks.execution.mirror import Mirror
from nightbench.tasks.measure import record_absence, record_idle_shard
from nightbench.tasks.transfer.storage import Storage
from nightbench.warehouse import queries, state
from nightbench.warehouse.batch import Batch
from nightbench.warehouse.importing.stored import load_stored_imports
from nightbench.warehouse.loader import (
    add_batch,
    add_left_out,
    add_validations,
    attempt,
    load_failures,
    undirected,
)
from nightbench.warehouse.result_file import MANIFEST_NAME, RESULTS_NAME, read_results
from nightbench.warehouse.store import Connection, writing

log = logging.getLogger(__name__)

# Runs are validated and loaded together, until their result files add up to this.
BATCH_BYTES = 32 << 20
DAMAGED = "Its upload failed the checksum. The worker sends it again with its next measurement."


def load_night(config: Config, home: Home, night: Night) -> None:
    """Load the night, with a `missing` run for each suite that did not come back."""
    causes, damaged = problems(home, night.night_id), Storage(config, home).fetch_runs()
    for worker, suite in night.assignments:
        if not (home.runs / night.run_id(worker, suite)).exists():
            why = [cause for task, cause in causes.items() if task.startswith(f"{worker}.")]
            if night.run_id(worker, suite) in damaged:
                why.append(DAMAGED)
            record_absence(config, home, night, worker, suite, "\n".join(why))
    for each in night.plan.left_out:
        if (
            each.suite in config.suites
            and config.suites[each.suite].shard
            and any(s == each.suite for _, s in night.assignments)
        ):
            record_idle_shard(config, home, night, each.worker, each.suite)
    with writing(home) as db:
        loaded = load_runs(db, home) + load_stored_imports(db, home)
        failures = load_failures(db)
        for worker, suite in night.assignments:
            if cause := failures.get(f"{home.runs.name}/{night.run_id(worker, suite)}"):
                cause = f"Its run cannot be loaded: {cause}"
                absence = record_absence(config, home, night, worker, suite, cause)
                if absence.run_id not in queries.run_ids(db):
                    loaded += _load(db, [home.runs / absence.run_id])
        log.info("Loaded %s", plural(loaded, "result"))
        log_failures(db, home)
        state.name_cases(db, home, night.project, _passed_over(config, home, night))
        state.write_aliases(db, home, state.with_config_aliases(config, home))
        if tip := tracked_tip(home, night):
            place_commits(db, config, home, tip)
            store_refs(db, config, home, tip, night.tracked_branch)


def _passed_over(config: Config, home: Home, night: Night) -> dict[str, list[str]]:
    """For each script suite, the cases that the night was not asked for."""
    found: dict[str, list[str]] = {}
    for worker, suite in night.assignments:
        if isinstance(config.suites.get(suite), ScriptSuite):
            names = found.setdefault(suite, [])
            with suppress(OSError):  # A run that did not come back has no file.
                file = home.runs / night.run_id(worker, suite) / RESULTS_NAME
                header = read_results(file).header
                names += (*header.passed_over, *header.left_out)
    for each in (
        night.plan.left_out if night.backfill else ()
    ):  # An earlier commit may have new ones.
        if isinstance(config.suites.get(each.suite), ScriptSuite):
            found.setdefault(each.suite, []).extend(each.cases)
    return found


def log_failures(db: Connection, home: Home) -> None:
    for path, cause in load_failures(db).items():
        log.error("Left out %s, until it is repaired or deleted: %s", home.root / path, cause)


def load_runs(db: Connection, home: Home) -> int:
    """Load each stored run that is not loaded yet, of any night. Returns the results added."""
    loaded = queries.run_ids(db)
    db.execute("DELETE FROM load_failures WHERE starts_with(path, ?)", [home.runs.name])
    folders = [each for each in sorted(home.runs.glob("[!.]*/")) if each.name not in loaded]
    total = 0
    for batch in _batches(folders):
        added = None
        if len(batch) > 1:
            with attempt(db, home, None):
                added = _load(db, batch)
        total += added or 0
        for folder in batch if added is None else ():  # one bad run must not keep out the others
            with attempt(db, home, folder):
                total += _load(db, [folder])
    return total


def _batches(folders: Sequence[Path]) -> Iterator[list[Path]]:
    batch: list[Path] = []
    size = 0
    for folder in folders:
        if batch and size > BATCH_BYTES:
            yield batch
            batch, size = [], 0
        batch.append(folder)
        with suppress(OSError):  # Loading it will say what is wrong.
            size += (folder / RESULTS_NAME).stat().st_size
    if batch:
        yield batch


def _load(db: Connection, folders: Sequence[Path]) -> int:
    from nightbench.checks.quality import Returned, validate  # pandas takes a second to import

    runs = [load(folder / MANIFEST_NAME, Run) for folder in folders]
    if len({run.run_id for run in runs}) < len(runs):
        raise NightbenchError("two folders hold one run")  # Loaded one by one, the first counts.
    files = [read_results(folder / RESULTS_NAME) for folder in folders]
    checked = validate([Returned(f.results, f.header.planned, len(f.unreadable)) for f in files])
    by_suite: dict[object, list[tuple[Run, list[Result]]]] = defaultdict(list)
    expectations, rejections = {}, {}
    for run, file, each in zip(runs, files, checked, strict=True):
        results = each.results
        if run.failure:
            status = Status.MISSING if run.failure.startswith(Status.MISSING) else Status.ERROR
            results = [*results, Result(case=WHOLE_SUITE, status=status, reason=run.failure)]
        by_suite[run.project, run.suite, run.device].append((run, results))
        expectations[run.run_id] = each.expectations
        rejections[run.run_id] = file.unreadable + each.rejected
    add_validations(db, expectations, rejections)
    add_left_out(db, {r.run_id: f.header.left_out for r, f in zip(runs, files, strict=True)})
    added = 0
    for suite_runs in by_suite.values():
        last, _ = suite_runs[-1]
        added += add_batch(db, Batch.of(suite_runs), last.measured_at)
        for unit in undirected(db):
            log.warning(
                "%s: results in %r are not judged until the suite or its config"
                " gives them `bigger_is_better`",
                last.suite,
                unit,
            )
    return added


def tracked_tip(home: Home, night: Night) -> str | None:
    """A branch's night or a backfill may be overtaken by a night of the tracked branch.

    By their own tip, the commit of that night would be off the branch.
    """
    if night.purpose == "night" and not night.branch:
        return night.branch_tip
    ours = (n for n in read_nights(home) if n.project == night.project and n.purpose != "passing")
    return max([night, *ours], key=lambda each: each.started_at).branch_tip


def store_refs(db: Connection, config: Config, home: Home, tip: str, tracked: str | None) -> None:
    """Store the names of the branches and tags, for SQL, which does not see git."""
    branches, project = Branches(Mirror.of(config, home)), config.project
    ours = [Ref(project=project, name=tracked or "HEAD", kind="tracked", commit_sha=tip)]
    ours += [
        Ref(project=project, name=name, kind="branch", commit_sha=each.sha)
        for name, each in branches.tips.items()
        if name != tracked
    ]
    ours += [
        Ref(project=project, name=name, kind="tag", commit_sha=sha)
        for name, sha in branches.tags.items()
    ]
    others = [each for each in state.read_refs(home) if each.project != project]
    state.write_refs(db, home, [*others, *ours])


def place_commits(db: Connection, config: Config, home: Home, tip: str) -> None:
    """Store each measured commit's position on the tracked ref, which a force-push may change."""
    mirror = Mirror.of(config, home)
    mirror.require(tip)
    # Not from SQL, which runs out of memory on an incident with many thousands of findings.
    incidents = (each for each in state.read_incidents(home) if each.project == config.project)
    culprits = {each.culprit.sha for each in incidents if each.culprit}
    ours = mirror.place(
        config.project, sorted({*queries.commit_shas(db, config.project), *culprits}), tip
    )
    others = [p for p in state.read_placements(home) if p.project != config.project]
    state.write_placements(db, home, [*others, *ours])
