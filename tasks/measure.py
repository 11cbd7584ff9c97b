"""The measure stage: run one suite on one worker, into an immutable run folder."""

import functools
import logging
import math
import re
import shutil
import time
from collections import Counter, deque
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager, suppress
from dataclasses import replace
from datetime import UTC, datetime
from pathlib import Path

from nightbench.config import Config
from nightbench.home import Home, load, load_readable, publish, save
from nightbench.records.plans import OPEN_FINDING, Portion
from nightbench.records.results import Header, json_line
from nightbench.records.runs import ABSENT_ENDING, SET_ASIDE, Night, Run, why_nothing
from nightbench.report.tally import test_counts
from nightbench.report.wording import plural, short
from nightbench.tasks.execution import overlap
from nightbench.tasks.execution.doubts import alone_mark, is_in_doubt, note_own_errors
from nightbench.tasks.execution.gpu_lock import seconds_held
from nightbench.tasks.execution.log_follower import following
from nightbench.tasks.execution.output_limits import trim_run
from nightbench.tasks.execution.progress import PROGRESS
from nightbench.tasks.execution.suite_runner import SuiteRunner, draft_folder
from nightbench.tasks.execution.suites import kind_of
from nightbench.tasks.execution.suites.context import SuiteRun
from nightbench.tasks.execution.waiting_run import Cancelled
from nightbench.tasks.planning.lacks import lack_of
from nightbench.warehouse.result_file import MANIFEST_NAME, read_results

log = logging.getLogger(__name__)

Job = tuple[SuiteRunner, str]

# Runs overlap in batches of this much of their own time. Between two, others may lock the GPU.
BATCH_S = 1800
# It starts a result's line, and stands within a header's for each cell that is planned.
CASE_NAME = re.compile(rb'(?m)(?:^|([ \[]))\{"case": "((?:[^"\\]+|\\.)*+)"')
NEVER_RETURNED = "missing: the worker did not return this suite"


class _OutOfTime(Exception):
    pass


def expect(home: Home, night: Night, worker: str | None = None) -> None:
    """Tell the progress what the night has yet to measure, on one worker or on all."""
    for work in night.plan.works:
        run_id = night.run_id(work.worker, work.suite)
        if worker in (None, work.worker) and not (home.runs / run_id).exists():
            PROGRESS.expect(run_id, work.seconds)


def run_suite(
    runner: SuiteRunner, suite: str, deadline: float = math.inf, later: Sequence[SuiteRunner] = ()
) -> Run:
    """Measure, unless this night already did. A failed build or suite is stored like any run.

    So is what a run has measured by the `deadline`, or by an interruption, which is then raised.
    With cores to spare, it measures the worker's next suites too, and those of the `later` nights.
    """
    blank = _blank(runner.config, runner.night, runner.worker, suite)
    if stored := stored_run(runner.home, blank.run_id):
        log.info("This night has measured %s on %s already", suite, runner.worker)
        return stored
    if len(batch := _batch(runner, suite, later)) > 1:
        _run_together(batch, deadline)
        if stored := stored_run(runner.home, blank.run_id):
            return stored
        if time.monotonic() > deadline:
            return replace(blank, partial=True)
    with _drafted(runner, suite) as run:
        failure, held_s = run.built.failure, seconds_held()
        try:
            if not failure:
                with _watched(runner, run, deadline) as watched:
                    failure = runner.run(watched)
                if overlap.room_for(run.suite, run.worker) > 1:
                    note_own_errors(run, failure)
        except (KeyboardInterrupt, _OutOfTime) as stop:
            kept = _keep_stopped(runner, run, seconds_held() - held_s)
            if isinstance(stop, KeyboardInterrupt):
                raise
            return replace(kept or blank, partial=True)
        return _finish(runner, run, seconds_held() - held_s, failure)


def _batch(runner: SuiteRunner, suite: str, later: Sequence[SuiteRunner]) -> list[Job]:
    """The suite and those that may overlap with it, in their planned order. It builds them."""
    jobs = [(runner, suite), *((runner, each) for each in runner.suites if each != suite)]
    if not runner.config.build.runs:  # The first result must not wait for every commit's build.
        jobs += [(each, name) for each in later for name in each.suites]
    batch: list[Job] = []
    left_s = min(BATCH_S, runner.config.suites[suite].timeout_s / 2)
    for each, name in jobs:
        left_s -= (seconds := each.night.plan.work(each.worker, name).seconds)
        if batch and left_s < 0:
            break
        if _may_overlap(each, name):
            batch.append((each, name))
        elif batch:
            left_s += seconds
        else:
            break
    return batch


def _may_overlap(runner: SuiteRunner, suite: str) -> bool:
    config, run_id = runner.config, runner.night.run_id(runner.worker, suite)
    return (
        overlap.room_for(config.suites[suite], config.workers[runner.worker]) > 1
        and not ((runner.home.runs / run_id).exists() or alone_mark(runner.home, run_id).exists())
        and not runner.build(suite, runner.night.pins).failure
    )


def _run_together(batch: Sequence[Job], deadline: float) -> None:
    """Store each run that its neighbours cannot have spoilt. The rest are left to their tasks."""
    (first, suite), waiting = batch[0], deque(batch)
    # Airflow gives the task little more than its own suite's time limit.
    others_end = time.monotonic() + first.config.suites[suite].timeout_s
    live: dict[Path, tuple[SuiteRunner, ExitStack]] = {}
    with first.lock_gpu(), ExitStack() as drafts, closing(overlap.Overlap()) as turns:

        def start(runner: SuiteRunner, name: str) -> None:
            draft = drafts.enter_context(ExitStack())
            run = draft.enter_context(_drafted(runner, name))
            live[run.folder] = runner, draft
            is_first = runner is first and name == suite
            watched = draft.enter_context(_watched(runner, run, deadline))
            turns.start(watched, math.inf if is_first else others_end)

        def keep(ended: overlap.Ended) -> None:
            runner, draft = live.pop(ended.run.folder)
            with draft:
                # Under a deadline, a retry must not wait for suites that matter less.
                if not _keep_overlapped(runner, ended) and deadline < math.inf:
                    waiting.clear()

        try:
            while live or (waiting and time.monotonic() < min(deadline, others_end)):
                while waiting and turns.has_room_for(first.config.suites[waiting[0][1]]):
                    job = waiting.popleft()
                    if time.monotonic() < min(deadline, others_end):
                        start(*job)
                if live:
                    keep(turns.next_to_end())
        except KeyboardInterrupt:
            for ended in turns.stop():
                keep(ended)
            raise


def _keep_overlapped(runner: SuiteRunner, ended: overlap.Ended) -> bool:
    """False if it must be made again, alone."""
    run, failure = ended.run, ended.failure
    if ended.is_given_up or is_in_doubt(run, failure):
        log.info("%s will run again alone, since others beside it may have disturbed it", run.name)
        alone_mark(runner.home, runner.night.run_id(runner.worker, run.name)).mkdir(exist_ok=True)
        return False
    if isinstance(ended.error, _OutOfTime | Cancelled):
        _keep_stopped(runner, run, ended.seconds)
    elif ended.error:
        raise ended.error
    else:
        _finish(runner, run, ended.seconds, failure)
    return True


@contextmanager
def _drafted(runner: SuiteRunner, suite: str) -> Iterator[SuiteRun]:
    built = runner.build(suite, runner.night.pins)
    with draft_folder(runner.home) as folder:
        with suppress(FileNotFoundError):  # No build starts without its packages.
            shutil.copy(built.log, folder)
        yield replace(
            runner.whole_run(suite, built, folder),
            portion=_portion(runner, suite),
            times_compilation=_is_touched(runner, suite),
        )


def _is_touched(runner: SuiteRunner, suite: str) -> bool:
    files = {*runner.night.plan.work(runner.worker, suite).touched_by} - {OPEN_FINDING}
    return runner.night.purpose == "night" and bool(files)


def _keep_stopped(runner: SuiteRunner, run: SuiteRun, seconds: float) -> Run | None:
    _keep_whole_lines(run.results)
    _add_header(run, Header(stopped=True))
    if kind_of(run.suite).divisible and read_results(run.results).results:
        return _finish(runner, run, seconds, "")
    return None


def stored_run(home: Home, run_id: str) -> Run | None:
    return load(path, Run) if (path := home.runs / run_id / MANIFEST_NAME).exists() else None


def _portion(runner: SuiteRunner, suite: str) -> Portion:
    """Under a budget, it may use the time that the worker's other suites do not need."""
    night, worker = runner.night, runner.worker
    work = night.plan.work(worker, suite)
    if (left_s := night.plan.budget_s) is None:
        return work.portion
    for other in (each for each in runner.suites if each != suite):
        stored = stored_run(runner.home, night.run_id(worker, other))
        left_s -= (stored.seconds or 0) if stored else night.plan.work(worker, other).seconds
    return replace(work.portion, seconds=max(left_s - work.startup_s, 0))


@contextmanager
def _watched(runner: SuiteRunner, run: SuiteRun, deadline: float) -> Iterator[SuiteRun]:
    """The run, with its output and progress shown, and an end at the deadline."""
    night = runner.night
    title = f"{run.name} on {runner.worker}"
    title += f" at {short(night.commit_sha)}" if night.purpose == "backfill" else ""
    log.info("Measuring %s", title)

    def doing() -> str:
        return f"measuring {title}, {cases_so_far(run.results, len(run.portion.names))}"

    with (
        following(run.folder / "suite.log") as copy_output,
        PROGRESS.step(doing, night.run_id(runner.worker, run.name)),
    ):

        def tick() -> None:
            copy_output()
            if time.monotonic() > deadline:
                raise _OutOfTime

        yield replace(run, tick=tick)


def cases_so_far(results: Path, expected: int = 0) -> str:
    """Such as "3 of 12 cases". It is asked every second, so it parses no line."""
    names = CASE_NAME.findall(results.read_bytes())
    done = len({name for within_a_line, name in names if not within_a_line})
    planned = len({name for within_a_line, name in names if within_a_line}) or expected
    return f"{done:,} of {plural(planned, 'case')}" if planned >= done > 0 else plural(done, "case")


def _keep_whole_lines(path: Path) -> None:
    content = path.read_bytes()
    path.write_bytes(content[: content.rfind(b"\n") + 1])


def _add_header(run: SuiteRun, header: Header) -> None:
    with run.results.open("a", encoding="utf-8") as file:
        file.write("\n" + json_line(header))


def _finish(runner: SuiteRunner, run: SuiteRun, seconds: float, failure: str) -> Run:
    """Store it, with what it has left out."""
    blank = replace(_blank(runner.config, runner.night, runner.worker, run.name), seconds=seconds)
    lost = trim_run(run.results, run.folder / "suite.log")
    failure, found = failure or lost, read_results(run.results)
    portion, shard, note = run.portion, run.shard, run.built.note
    is_partial = found.header.stopped or portion.is_filtered
    measured = {result.case for result in found.results}
    if left_out := {*portion.without, *(portion.names if found.header.stopped else ())} - measured:
        _add_header(run, Header(left_out=tuple(sorted(left_out))))
    idle = shard and kind_of(run.suite).may_be_empty(shard)
    # A share of a suite may happen to have only cases that are skipped.
    if not (failure or idle or (shard and found.results) or is_partial or left_out):
        failure = why_nothing(found.results, found.header)
    if note:
        _log_once(runner.night.cases_of, note)
    work = runner.night.plan.work(runner.worker, run.name)
    if not (measured or run.built.failure) and (lack := lack_of(run, work, failure)):
        failure, is_partial, note = "", True, f"{SET_ASIDE} {run.name}: it needs {lack}"
        log.warning("%s", note)
    else:
        statuses = Counter[str](result.status for result in found.results)
        gave = [f"{count:,} {status}" for status, count in statuses.most_common()]
        if found.results and found.results[0].is_test:
            gave = [test_counts(statuses)]
        gave += failure.splitlines()[:1]
        log.info("Measured %s on %s: %s", run.name, runner.worker, ", ".join(gave) or "nothing")
    environment = {
        **found.header.environment,
        **runner.runtime.environment,
        **runner.fingerprint(run.name),
    }
    stored = replace(blank, device=found.header.device or blank.device, environment=environment)
    return _store(
        runner.home, run.folder, replace(stored, failure=failure, note=note, partial=is_partial)
    )


@functools.lru_cache
def _log_once(night_id: str, note: str) -> None:
    log.info("%s", note)


def record_idle_shard(config: Config, home: Home, night: Night, worker: str, suite: str) -> Run:
    """Store an empty run for a shard that was left out. Otherwise its cases would seem gone."""
    with draft_folder(home) as folder:
        return _store(home, folder, replace(_blank(config, night, worker, suite), partial=True))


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
    notes = (run.note for run in runs if not run.note.startswith(SET_ASIDE))
    return list(dict.fromkeys(filter(None, notes)))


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
