"""The plan of a comparison: which cases to measure next at its two ends."""

from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import replace

from nightbench.checks.planning import choice, order
from nightbench.checks.planning.order import Candidate
from nightbench.records.plans import KnownSuite, Work
from nightbench.records.runs import Pins
from nightbench.tasks.execution.suite_runner import SuiteRunner
from nightbench.tasks.planning.code import Code
from nightbench.tasks.planning.coverage import Covered
from nightbench.tasks.planning.listing import listed
from nightbench.tasks.planning.survey import known_suites

# A verdict on a case usually takes no more processes than this.
PROCESSES = 8


class PairPlanner:
    def __init__(self, runner: SuiteRunner, a: Pins, b: Pins, touched_first: bool) -> None:
        self._runner, self._a, self._b, self._touched_first = runner, a, b, touched_first
        self._code = Code(runner.config, runner.home, runner.night, b, same_benchmarks=True)
        known = known_suites(runner.config, runner.home, runner.night)
        self.suites: dict[str, KnownSuite] = {each.suite: each for each in known}
        self.covered = defaultdict[str, Covered](Covered)

    def list_cases(self) -> None:
        """Where the diff may touch some of a suite's cases, and no run has named them."""
        for name in {each.suite.suite for each in self.every() if each.touch.files}:
            self.suites[name] = listed(self._runner, self.suites[name], self._b)

    def every(self) -> list[Candidate]:
        return order.ordered(
            [
                each
                for suite in self.suites.values()
                for each in order.candidates(suite, lambda s, c: self._code.touch(s, c, self._a))
            ],
            rotating=False,
        )

    def due(self) -> list[Candidate]:
        return [e for e in self.every() if e.case.name not in self.covered[e.suite.suite]]

    def next_round(self, left_s: float) -> list[Work]:
        """What the diff touches goes alone, as far as the time that is left may settle it."""
        due, most_s = self.due(), left_s / PROCESSES
        first = [each for each in due if each.touch.files] or due
        if choice.cost_s(due) <= most_s and not self._touched_first:  # A suite then starts once.
            suites = {each.suite.key for each in first}
            first = [each for each in due if each.suite.key in suites]
        works = choice.works_of(chosen := choice.within(first, most_s))
        for_each_s = order.LEEWAY * most_s / (choice.cost_s(chosen) or 1)
        return [
            replace(each, portion=replace(each.portion, seconds=each.seconds * for_each_s))
            for each in works
        ]

    def other_files(self, every: Sequence[Candidate]) -> Collection[str]:
        """The changed files that touch no case."""
        return self._code.changed_files(self._a) - {f for each in every for f in each.touch.files}
