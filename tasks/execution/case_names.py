"""The names that people see and those that a suite records, for runs outside the history."""

from collections.abc import Collection

from nightbench.config.suites import ScriptSuite
from nightbench.records.aliases import all_names, shown_name
from nightbench.records.findings import Series
from nightbench.records.names import selects
from nightbench.records.short_names import Recorded, with_new_cases
from nightbench.tasks.execution.suite_runner import SuiteRunner
from nightbench.warehouse.result_file import ResultFile
from nightbench.warehouse.state import read_short_names


class CaseNames:
    """Of one suite. A script's cases are named as the history has them, or would."""

    def __init__(self, runner: SuiteRunner, suite: str) -> None:
        self._suite, self._aliases = runner.config.suites[suite], runner.night.aliases
        stored = read_short_names(runner.home).get(runner.night.project, {})
        self._short = dict(stored.get(suite, {}))
        self._filter = frozenset(self._suite.cases)
        self._patterns = self._suite.cases  # those of the filter that are no case's whole name

    def to_ask_for(self, wanted: Collection[Series]) -> tuple[str, ...]:
        """The recorded names of these or, without any, the suite's own filter."""
        names = [name for series in wanted for name in series.names] or self._suite.cases
        return tuple(sorted({each for name in names for each in all_names(name, self._aliases)}))

    def shown(self, found: ResultFile, wanted: Collection[Series]) -> dict[str, str]:
        """For each of a run's results, by its recorded name."""
        self._short |= {name: series.case for series in wanted for name in series.recorded}
        if not wanted and isinstance(self._suite, ScriptSuite):
            cases = {each.case: Recorded.of(each.case, each.details) for each in found.results}
            present, others = list(cases.values()), found.header.passed_over
            self._short = with_new_cases(self._short, present, (), others)
            self._patterns = tuple(self._filter - {*self._short.values()})
        return {r.case: shown_name(r.case, self._aliases, self._short) for r in found.results}

    def is_selected(self, *names: str) -> bool:
        """Whether the suite's filter selects the case that has these names."""
        if not self._filter or not self._filter.isdisjoint(names):
            return True
        return bool(self._patterns) and any(selects(self._patterns, name) for name in names)
