"""Runs the tracked checks that touch a patch, to learn whether it breaks any."""

import time
from collections.abc import Collection
from contextlib import closing
from dataclasses import replace

from nightbench.checks.investigation.lab import OutOfTime
from nightbench.checks.investigation.samples import Sample
from nightbench.checks.planning import choice
from nightbench.config.suites import ExistingSuite, ProgramSuite
from nightbench.records.findings import Series
from nightbench.records.job import Checks
from nightbench.records.lines import Revert
from nightbench.records.plans import Work
from nightbench.records.results import FAILS, Result, Status
from nightbench.records.runs import Pins
from nightbench.records.testing import TESTS_PIN
from nightbench.tasks.execution.paired_runs import Sampler
from nightbench.tasks.execution.suite_runner import SuiteRunner
from nightbench.tasks.planning.pairs import PairPlanner

# The rest of the time is for a second look at those that fail.
FIRST_SHARE = 0.5
ONLY_TIMED = (ExistingSuite, ProgramSuite)


def checked(
    revert: Revert, runner: SuiteRunner, good: Pins, head: Pins, patched: Pins, deadline: float
) -> Revert:
    """`good` is the commit before the culprit."""
    planner, suites = PairPlanner(runner, head, patched, touched_first=True), runner.config.suites
    planner.suites = {
        name: known
        for name, known in planner.suites.items()
        if name in runner.config.suites_of(runner.worker)
        and not isinstance(suites[name], ONLY_TIMED)
    }
    planner.list_cases()
    every = sorted(planner.every(), key=lambda each: not each.suite.has_tests)
    touched = [each for each in every if each.touch.files or not each.suite.divisible]
    # Where no case is known to run a file, any may.
    others = choice.without(every, touched) if planner.other_files(every) else []
    for work in (*choice.works_of(touched), *choice.works_of(others)):
        try:
            revert = _with_suite(revert, runner, work, (good, head, patched), deadline)
        except OutOfTime:
            return replace(revert, is_cut_short=True)
    return revert


def _with_suite(
    revert: Revert, runner: SuiteRunner, work: Work, pins: tuple[Pins, Pins, Pins], deadline: float
) -> Revert:
    good, head, patched = pins
    stops: list[bool] = []
    with closing(Sampler(runner, work.suite, deadline)) as sampler:
        seconds = FIRST_SHARE * (deadline - time.monotonic())
        sampler.portion, sampler.recheck = replace(work.portion, seconds=seconds), Checks.ALL
        sampler.on_results = lambda found: stops.append(bool(found.header.stopped))
        first = sampler.sample(patched)
        failing = _failing(first, first.results)
        checks = (s for s, result in first.results.items() if first.passes(s) and _checks(result))
        passing = {each.case for each in checks} - _names(failing)
        without = sampler.sample(head, failing) if failing or first.failure else first
        broken = [each for each in failing if _passes(without, each)]
        broken = broken and _failing(sampler.sample(patched, broken), broken)
        # The culprit may have brought the test together with the fix.
        tests = {TESTS_PIN: head[runner.config.suites[work.suite].repository_name]}
        fixed = broken and _failing(sampler.sample({**good, **tests}, broken), broken)
    whole = [f"the suite {work.suite}"] if first.failure and not without.failure else []
    return replace(
        revert,
        passing=revert.passing + len(passing),
        is_cut_short=revert.is_cut_short or any(stops),
        broken=(*revert.broken, *whole, *sorted(_names(broken))),
        fixed_by_culprit=(*revert.fixed_by_culprit, *sorted(_names(fixed))),
    )


def _checks(result: Result) -> bool:
    """Whether it was checked, and not only timed."""
    return result.status == Status.VERIFIED_ONLY or result.error_ratio is not None


def _failing(sample: Sample, among: Collection[Series]) -> list[Series]:
    return [each for each in among if (found := sample.of_test(each)) and found.status in FAILS]


def _passes(sample: Sample, series: Series) -> bool:
    """A file that cannot be collected is one case, and its tests are cases otherwise."""
    within = (each for each in sample.results if each.case.startswith(f"{series.case}::"))
    return sample.passes(series) or any(map(sample.passes, within))


def _names(series: Collection[Series]) -> set[str]:
    return {each.case for each in series}
