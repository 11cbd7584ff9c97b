"""Asks a suite for its cases' names, so that the planner can choose among them."""

from dataclasses import replace

from nightbench.records.plans import KnownSuite, Portion
from nightbench.records.runs import Pins
from nightbench.tasks.execution.progress import PROGRESS
from nightbench.tasks.execution.suite_runner import SuiteRunner, draft_folder
from nightbench.tasks.planning.survey import with_run
from nightbench.warehouse.result_file import read_results


def listed(
    runner: SuiteRunner, known: KnownSuite, pins: Pins, patterns: tuple[str, ...] = ()
) -> KnownSuite:
    """Unless they are known, or it cannot tell. If it fails, measuring it will say why."""
    if known.cases or not known.lists_cases:
        return known
    with PROGRESS.step(f"listing the cases of {known.suite}"), draft_folder(runner.home) as folder:
        if not (built := runner.build(known.suite, pins)).failure:
            portion = Portion(patterns=patterns, only_lists=True)
            runner.run(
                run := replace(runner.whole_run(known.suite, built, folder), portion=portion)
            )
            return with_run(known, read_results(run.results), None)
    return known
