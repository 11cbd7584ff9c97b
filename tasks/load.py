"""Validating raw runs and loading them, in one transaction."""

import logging
from pathlib import Path

from nightbench.checks.quality import validate
from nightbench.config import Config
from nightbench.home import Home, load
from nightbench.records.results import WHOLE_SUITE, Result, Status
from nightbench.records.runs import Night, Run
from nightbench.tasks.checkout import Mirror
from nightbench.tasks.problems import problems
from nightbench.tasks.run import record_absence
from nightbench.warehouse import queries, state
from nightbench.warehouse.batch import Batch
from nightbench.warehouse.loader import add_batch, add_validation
from nightbench.warehouse.result_file import MANIFEST_NAME, RESULTS_NAME, read_results
from nightbench.warehouse.store import Connection, writing

log = logging.getLogger(__name__)


def load_night(config: Config, home: Home, night: Night) -> None:
    """Load the night, with a `missing` run for each suite that did not come back."""
    for worker, suite in night.assignments:
        if not (home.runs / night.run_id(worker, suite)).exists():
            causes = problems(home, night.night_id)
            cause = "\n".join(
                text for step, text in causes.items() if step.startswith(f"{worker}.")
            )
            record_absence(home, night, worker, suite, cause)
    with writing(home) as db:
        log.info("Loaded %d results", load_runs(db, home))
        if night.branch_tip:
            place_commits(db, config, home, night.branch_tip)


def load_runs(db: Connection, home: Home) -> int:
    """Load every stored run that is not loaded yet, those of interrupted nights included."""
    loaded = queries.run_ids(db)
    folders = sorted(path.parent for path in home.runs.glob(f"*/{MANIFEST_NAME}"))
    return sum(_load_run(db, folder) for folder in folders if folder.name not in loaded)


def _load_run(db: Connection, folder: Path) -> int:
    run = load(folder / MANIFEST_NAME, Run)
    found = read_results(folder / RESULTS_NAME)
    checked = validate(found.results, found.header.planned, len(found.unreadable))
    results = checked.results
    if run.failure:
        status = Status.MISSING if run.failure.startswith(Status.MISSING) else Status.ERROR
        results = [*results, Result(case=WHOLE_SUITE, status=status, reason=run.failure)]
    add_validation(db, run.run_id, checked.expectations, found.unreadable + checked.rejected)
    return add_batch(db, Batch.of([(run, results)]))


def place_commits(db: Connection, config: Config, home: Home, tip: str) -> None:
    """Place every measured commit against the tracked ref, which may have been force-pushed."""
    mirror = Mirror.of(config, home)
    mirror.require(tip)
    ours = mirror.place(config.project, queries.commit_shas(db, config.project), tip)
    others = [p for p in state.read_placements(home) if p.project != config.project]
    state.write_placements(db, home, [*others, *ours])
