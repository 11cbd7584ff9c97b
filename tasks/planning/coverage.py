"""Which cases are measured already at the commits of a backfill."""

import functools
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field

from nightbench.artifacts import cases_path, read_nights
from nightbench.config import Config
from nightbench.home import Home, load_readable
from nightbench.records.results import Status
from nightbench.records.runs import Night, Run
from nightbench.tasks.execution.mirror import Mirror
from nightbench.tasks.execution.runtime import digest
from nightbench.tasks.execution.suites import kind_of
from nightbench.warehouse.result_file import MANIFEST_NAME, RESULTS_NAME, read_results

# A commit, its branch unless that is the tracked one, a worker and a suite.
Place = tuple[str | None, str | None, str | None, str]


@dataclass
class Covered:
    names: set[str] = field(default_factory=set)
    # Once a run has reached the suite's end: the only cases that may be lacking.
    lacking: set[str] | None = None

    def __contains__(self, name: str) -> bool:
        return name in self.names or (self.lacking is not None and name not in self.lacking)

    def add_all_but(self, names: Iterable[str]) -> None:
        self.lacking = {*names} if self.lacking is None else self.lacking & {*names}


def coverage(config: Config, home: Home, last: Night) -> defaultdict[Place, Covered]:
    """By the runs that had the same benchmarks as `last`. At its commit, errors do not count.

    It reads the run folders, since a backfill that was killed has not loaded its own.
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

    found = defaultdict[Place, Covered](Covered)
    for run in load_readable(home.runs.glob(f"*/{MANIFEST_NAME}"), Run):
        if not (
            run.commit_sha in last.backfill_range
            and (run.branch or not run.forked_from)
            and run.suite in config.suites
            and (night := nights.get(run.night_id or ""))
            and cases(night, run.suite) == cases(last, run.suite)
        ):
            continue
        covered = found[run.commit_sha, night.branch, run.worker, run.suite]
        is_last, has_ended = run.commit_sha == last.commit_sha, not (run.partial or run.failure)
        if (
            has_ended
            and not is_last
            and night.plan.work(run.worker or "", run.suite).portion.is_whole
        ):
            covered.add_all_but(())
        elif (path := home.runs / run.run_id / RESULTS_NAME).exists():
            file = read_results(path)
            errors = {each.case for each in file.results if is_last and each.status == Status.ERROR}
            covered.names |= {each.case for each in file.results} - errors - {*file.header.left_out}
            if has_ended and not (errors and not kind_of(config.suites[run.suite]).divisible):
                covered.add_all_but([*errors, *file.header.left_out])
    return found
