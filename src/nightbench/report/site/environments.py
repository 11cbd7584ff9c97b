"""The named environments of runs and suites."""

from collections import defaultdict
from collections.abc import Iterable, Sequence

from nightbench.records.environments import DEFAULT, split_suite, suite_in
from nightbench.warehouse.queries.runs import Listed


def environment_of(suite: str) -> str:
    return split_suite(suite)[1]


def in_order(environments: Iterable[str]) -> list[str]:
    """Each once, the default first."""
    return sorted(set(environments), key=lambda name: (name != DEFAULT, name))


class Environments:
    def __init__(self, listed: Sequence[Listed]) -> None:
        self.by_run = {each.run.run_id: environment_of(each.run.suite) for each in listed}
        self._by_suite: dict[tuple[str, str], set[str]] = defaultdict(set)
        for project, stored in {(each.run.project, each.run.suite) for each in listed}:
            suite, environment = split_suite(stored)
            self._by_suite[project, suite].add(environment)

    def names_of(self, project: str, stored: str) -> dict[str, str]:
        """The stored name of the same suite in each environment in which it has run."""
        suite, _ = split_suite(stored)
        return {name: suite_in(suite, name) for name in in_order(self._by_suite[project, suite])}
