"""Which cases run code that a diff touches."""

import logging
from collections import defaultdict
from collections.abc import Collection
from contextlib import closing, suppress

from nightbench.checks.investigation.lab import OutOfTime
from nightbench.records.results import FILES
from nightbench.records.runs import Pins
from nightbench.tasks.execution.paired_runs import Sampler
from nightbench.tasks.execution.suite_runner import SuiteRunner
from nightbench.tasks.execution.suites import kind_of

log = logging.getLogger(__name__)


def files_by_case(
    runner: SuiteRunner, suite: str, pins: Pins, deadline: float
) -> dict[str, Collection[str]]:
    """The repository's Python files that each case runs, as far as they are known.

    They come from the suite's latest stored run or, without one, from a run at `pins`.
    """
    config, home = runner.config, runner.home
    if not kind_of(config.suites[suite]).profiles:
        return {}
    if home.warehouse.exists():
        from nightbench.warehouse.queries.runs import latest_files  # DuckDB is slow to import
        from nightbench.warehouse.store import reading

        with reading(home) as db:
            if stored := latest_files(db, config.project, suite):
                return dict(stored)
    log.info("Running %s once, to see which files each case runs", suite)
    found: dict[str, set[str]] = defaultdict(set)
    with suppress(OutOfTime), closing(Sampler(runner, suite, deadline)) as sampler:
        for result in sampler.sample(pins).results.values():
            found[result.case].update(result.details.get(FILES, ()))
    return dict(found)
