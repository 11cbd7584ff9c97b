"""Measures one suite's part of a comparison's round, pair by pair."""

import logging
import time
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import closing, nullcontext, suppress
from dataclasses import replace

from nightbench.checks.investigation.compared_tests import TestComparison
from nightbench.checks.investigation.comparison import SuiteComparison
from nightbench.checks.investigation.lab import OutOfTime
from nightbench.checks.investigation.paired import sequential
from nightbench.checks.investigation.samples import Pairs
from nightbench.config.suites import TestsSuite
from nightbench.records import NightbenchError
from nightbench.records.comparison import WORSE, Row
from nightbench.records.findings import Series
from nightbench.records.plans import Portion, Work
from nightbench.records.reruns import Span
from nightbench.records.runs import Pins
from nightbench.report.wording import label
from nightbench.tasks.execution.edited_tests import Edits
from nightbench.tasks.execution.mirror import Mirror
from nightbench.tasks.execution.paired_runs import Sampler
from nightbench.tasks.execution.progress import PROGRESS
from nightbench.tasks.execution.suite_runner import SuiteRunner
from nightbench.warehouse.result_file import ResultFile

log = logging.getLogger(__name__)


def measure(suites: Sequence["PairedSuite"], a: Pins, b: Pins) -> None:
    """Suites take turns, so that a noisy one cannot spend the whole budget."""
    turns = {suite: suite.pairs_until_settled(a, b) for suite in suites}
    for suite in suites:
        suite.build(a, b)
    with suppress(OutOfTime), suites[0].sampler.gpu_for(a, b) if suites else nullcontext():
        while turns:
            for suite, turn in list(turns.items()):
                if not suite.uses_its_turn(turn):
                    suite.is_cut_short = False
                    del turns[suite]


def _verdicts(
    runner: SuiteRunner, name: str, wants: Callable[..., bool], span: Span
) -> SuiteComparison:
    config, suite = runner.config, runner.config.suites[name]
    if not isinstance(suite, TestsSuite):
        return SuiteComparison(config.detection, wants)
    good, bad = (pins.get(suite.repository_name) for pins in span)
    if suite.ref or not (good and bad):
        return TestComparison(config.detection, wants)
    edits = Edits(Mirror.of(config, runner.home, suite.repository_name), good, bad)
    return TestComparison(config.detection, wants, is_edited=edits.has_changed)


class PairedSuite:
    def __init__(self, runner: SuiteRunner, work: Work, deadline: float, span: Span) -> None:
        self.work, self.name, self._deadline = work, work.suite, deadline
        self.is_cut_short = True  # until it has ended
        self.sampler = Sampler(runner, self.name, deadline, may_use_own_benchmarks=True)
        self.verdicts = _verdicts(runner, self.name, self.sampler.names.is_selected, span)
        # What the processes of the first pair wrote.
        self.first_files: list[ResultFile] = []
        self.sampler.portion, self.sampler.on_results = work.portion, self._keep_if_first
        self._announced: set[Series] = set()

    @property
    def was_stopped(self) -> bool:
        """Whether its cases took too long for this round, which then has only the first of them."""
        return any(each.header.stopped for each in self.first_files)

    @property
    def rows(self) -> list[Row]:
        return list(self.verdicts.final_rows(self.is_cut_short))

    def build(self, *ends: Pins) -> None:
        """Before the GPU is reserved. Each environment may have builds of its own."""
        for pins in ends:
            if time.monotonic() < self._deadline:
                with PROGRESS.step(f"building for {self.name}"):
                    self.sampler.runner.build(self.name, pins)

    def uses_its_turn(self, steps: Iterator[Pairs]) -> bool:
        """Measures the pairs that were set up together, and says whether it needs more."""

        def doing() -> str:
            return f"measuring pair {len(self.verdicts.pairs) + 1} of {self.name}"

        with closing(self.sampler), PROGRESS.step(doing):
            return any(not self.sampler.has_waiting_runs for _ in steps)

    def pairs_until_settled(self, a: Pins, b: Pins) -> Iterator[Pairs]:
        def undecided(pairs: Pairs) -> Collection[Series] | None:
            if not pairs[-1][0].built:
                cause = pairs[-1][0].failure
                raise NightbenchError(f"the first commit does not build for {self.name}: {cause}")
            log.info("Measured pair %d of %s", len(pairs), self.name)
            if len(pairs) == 1:
                self._keep_to_the_first_pair()
            left = self.verdicts.undecided(pairs)
            self.sampler.recheck = self.verdicts.checks
            self._announce()
            return left

        wanted: set[Series] = set()
        self.sampler.recheck = self.verdicts.checks
        return sequential(self.sampler.alternate(a, b, wanted), wanted, undecided)

    def _keep_if_first(self, found: ResultFile) -> None:
        if not self.verdicts.pairs:
            self.first_files.append(found)

    def _keep_to_the_first_pair(self) -> None:
        """Later processes measure the same cases, however long that takes."""
        self.sampler.portion = replace(self.sampler.portion, seconds=None)
        if self.was_stopped:
            names = {result.case for each in self.first_files for result in each.results}
            self.sampler.portion = Portion(names=tuple(sorted(names)), others=False)
            self.sampler.close()

    def _announce(self) -> None:
        for row in (row for rows in self.verdicts.rows.values() for row in rows):
            if row.verdict in WORSE and row.series not in self._announced:
                self._announced.add(row.series)
                log.info("%s: %s", label(row.series), row.verdict)
