"""The measure stage: run one suite on one worker, into an immutable run folder."""

import logging
import shutil
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from datetime import UTC, datetime
from pathlib import Path

from nightbench.config import Config
from nightbench.home import Home, load, load_readable, publish, save
from nightbench.records.runs import ABSENT_ENDING, Night, Run, why_nothing
from nightbench.tasks.execution.log_follower import following, now_and_then
from nightbench.tasks.execution.output_limits import trim_run
from nightbench.tasks.execution.suite_runner import SuiteRunner, draft_folder
from nightbench.tasks.execution.suites import kind_of
from nightbench.warehouse.result_file import MANIFEST_NAME, RESULTS_NAME, read_results

log = logging.getLogger(__name__)

# Called with the number of cells that are done, and the number planned so far.
Progress = Callable[[int, int], None]

PROGRESS_EVERY_S = 1
NEVER_RETURNED = "missing: the worker did not return this suite"


def run_suite(runner: SuiteRunner, suite: str, progress: Progress | None = None) -> Run:
    """Measure, unless this night already did. A failed build or suite is stored like any run."""
    run = _blank(runner.config, runner.night, runner.worker, suite)
    if (stored := runner.home.runs / run.run_id / MANIFEST_NAME).exists():
        log.info("This night has measured %s on %s already", suite, runner.worker)
        return load(stored, Run)
    built = runner.build(suite, runner.night.pins)
    with draft_folder(runner.home) as folder:
        with suppress(FileNotFoundError):  # No build starts without its packages.
            shutil.copy(built.log, folder)
        shard = runner.config.shard_of(runner.worker, suite)
        with following(folder / "suite.log") as copy_output:

            def show_progress() -> None:
                if progress:
                    so_far = read_results(folder / RESULTS_NAME)
                    progress(len(so_far.results), len(so_far.header.planned))

            def tick() -> None:
                copy_output()
                now_and_then_show()

            now_and_then_show = now_and_then(show_progress, PROGRESS_EVERY_S)
            failure = built.failure or runner.run(suite, built, folder, shard=shard, tick=tick)
        lost = trim_run(folder / RESULTS_NAME, folder / "suite.log")
        failure, found = failure or lost, read_results(folder / RESULTS_NAME)
        idle = shard and kind_of(runner.config.suites[suite]).may_be_empty(shard)
        # A shard may happen to get only cases that are skipped.
        if not (failure or idle or (shard and found.results)):
            failure = why_nothing(found.results, found.header)
        if built.note:
            log.info("%s", built.note)
        run = replace(
            run,
            device=found.header.device or run.device,
            environment={
                **found.header.environment,
                **runner.runtime.environment,
                **runner.fingerprint(suite),
            },
            failure=failure,
            note=built.note,
        )
        statuses = Counter(result.status for result in found.results).most_common()
        gave = [f"{count:,} {status}" for status, count in statuses] + failure.splitlines()[:1]
        log.info("Measured %s on %s: %s", suite, runner.worker, ", ".join(gave) or "nothing")
        return _store(runner.home, folder, run)


def record_absence(
    config: Config, home: Home, night: Night, worker: str, suite: str, cause: str
) -> Run:
    """Store a placeholder for a run that did not come back. The real one may still arrive."""
    run = _blank(config, night, worker, suite)
    run = replace(
        run, run_id=run.run_id + ABSENT_ENDING, failure=f"{NEVER_RETURNED}\n{cause}".strip()
    )
    with draft_folder(home) as folder:
        return _store(home, folder, run)


def run_notes(home: Home, night_id: str) -> list[str]:
    runs = load_readable(sorted(home.runs.glob(f"{night_id}.*/{MANIFEST_NAME}")), Run)
    return list(dict.fromkeys(run.note for run in runs if run.note))


def _blank(config: Config, night: Night, worker: str, suite: str) -> Run:
    sharded = suite in config.suites and config.suites[suite].shard and worker in config.workers
    return Run(
        run_id=night.run_id(worker, suite),
        project=night.project,
        suite=suite,
        commit_sha=night.commit_sha,
        night_id=night.night_id,
        worker=worker,
        shard=config.workers[worker].model if sharded else None,
        branch=night.branch if night.forked_from else night.tracked_branch,
        forked_from=night.forked_from,
        pins=night.pins,
    )


def _store(home: Home, folder: Path, run: Run) -> Run:
    save(folder / MANIFEST_NAME, replace(run, measured_at=datetime.now(UTC)))
    target = home.runs / run.run_id
    with home.lock("runs"):
        if not target.exists():  # of two attempts at one run, the first to finish counts
            publish(folder, target)
    return load(target / MANIFEST_NAME, Run)
