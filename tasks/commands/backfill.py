"""Measuring many past commits. Each is a night of its own, and only the last night is judged."""

import functools
import logging
import re
from dataclasses import replace

from nightbench.artifacts import cases_path, plan_path, read_night, read_nights
from nightbench.config import Config
from nightbench.home import Home, load_readable, save
from nightbench.records import NightbenchError, PermanentError
from nightbench.records.runs import MAIN, Night, Run
from nightbench.tasks.execution.mirror import Mirror
from nightbench.tasks.execution.runtime import digest
from nightbench.tasks.execution.suites import kind_of
from nightbench.tasks.pin import pin
from nightbench.warehouse.result_file import MANIFEST_NAME

log = logging.getLogger(__name__)


def plan_backfill(
    config: Config, home: Home, night_id: str, span: str, every: int = 1, dag_run: str | None = None
) -> list[Night]:
    """Pin a night for each commit of the range A..B, oldest first, along first parents.

    A is included, as the baseline. Commits before B that are already measured are left out.
    """
    start, dots, end = span.partition("..")
    if not dots or not start or end.startswith("."):
        raise PermanentError(f"{span!r} is no range: write it as A..B, such as v1.0..main")
    end = end or (config.repository.ref if config.repository else span)
    last = pin(config, home, night_id, end, "backfill", dag_run=dag_run)
    if last.backfill is None:
        mirror = Mirror.of(config, home)
        shas = _commits(mirror, start, last.pins[MAIN])
        if not shas:
            raise PermanentError(f"there are no commits in {span}: put the older one first")
        chosen = list(dict.fromkeys([shas[0], *shas[::-every][::-1]]))
        measured, wanted, earlier = _measured(config, home, last), chosen[:-1], []
        for n, sha in enumerate(wanted):
            fork = last.forked_from and mirror.forked_from(sha, last.branch_tip or sha)
            branch = fork and last.branch
            if unmeasured := tuple(
                each for each in last.assignments if (sha, branch, *each) not in measured
            ):
                pins = {**last.pins, MAIN: sha}
                night = replace(last, night_id=f"{night_id}-{n:04}", ref=sha, pins=pins)
                night = replace(night, branch=branch, forked_from=fork)
                night = replace(night, assignments=unmeasured, backfill=())
                save(plan_path(home, night.night_id), night)
                earlier.append(night.night_id)
        if skipped := len(wanted) - len(earlier):
            log.info("%d of the commits are measured already, with these cases", skipped)
        last = replace(last, backfill=tuple(earlier), backfill_range=tuple(chosen))
        save(plan_path(home, night_id), last)
    return [*(read_night(home, each) for each in last.backfill or ()), last]


def _commits(mirror: Mirror, start: str, end: str) -> list[str]:
    """In a repository of three commits, HEAD~10..HEAD is all three."""
    try:
        first = mirror.resolve(start)
    except NightbenchError:
        if not (back := re.fullmatch(r"(.+)~\d+", start)):
            raise
        mirror.resolve(back[1])
        log.info("%s lies before the first commit, so that is where this starts", start)
        return mirror.git("rev-list", "--first-parent", "--reverse", end).split()
    parents = mirror.between(first, end, first_parent=True)
    # That is A itself, unless B left A's branch earlier.
    baseline = next(iter(parents.values()), [])[:1]
    return [*baseline, *parents]


def _measured(config: Config, home: Home, last: Night) -> set[tuple[str | None, ...]]:
    """The (commit, branch, worker, suite) of each successful run with the same cases as `last`.

    The branch is None for the tracked one. It reads the run folders, since an interrupted backfill
    has loaded none of its own.
    """
    nights = {night.night_id: night for night in read_nights(home) if night.project == last.project}

    @functools.cache
    def copied(night_id: str, suite: str) -> str:
        files = sorted((cases_path(home, night_id) / suite).rglob("*.py"))
        return digest([(file.name, file.read_bytes()) for file in files])

    @functools.cache
    def pinned(sha: str, suite: str) -> str:
        mirror = Mirror.of(config, home, config.suites[suite].repository_name)
        path = kind_of(config.suites[suite]).pinned_path() or "."
        return mirror.git("ls-tree", sha, "--", path) if mirror.known([sha]) else sha

    def cases(night: Night, suite: str) -> str:
        sha = night.case_pins.get(suite)
        return pinned(sha, suite) if sha else copied(night.cases_of, suite)

    return {
        (run.commit_sha, night.branch, run.worker, run.suite)
        for run in load_readable(home.runs.glob(f"*/{MANIFEST_NAME}"), Run)
        if not run.failure
        and (run.branch or not run.forked_from)
        and run.suite in config.suites
        and (night := nights.get(run.night_id or ""))
        and cases(night, run.suite) == cases(last, run.suite)
    }
