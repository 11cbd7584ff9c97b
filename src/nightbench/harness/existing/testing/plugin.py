"""python -m nightbench.harness.existing.testing.plugin PATH ARGUMENTS

PATH may be empty, and pytest then finds the tests as it would by itself.
"""

import os
import random
import sys
import time
from collections.abc import Generator
from dataclasses import replace
from pathlib import Path
from typing import Any, NoReturn

import pytest

from nightbench.harness.environment.import_hook import after_import
from nightbench.harness.environment.imports import OutsideImports
from nightbench.harness.existing import events, pytest_runner
from nightbench.harness.existing.events import Finished, Started
from nightbench.harness.existing.startup import SEEDS
from nightbench.harness.existing.testing import outcomes, tolerances
from nightbench.harness.existing.testing.selection import Selection
from nightbench.harness.failures import summary
from nightbench.harness.measuring.compile_caches import trace_each_commit
from nightbench.harness.processes import stacks
from nightbench.harness.processes.turns import wait_for_turn
from nightbench.records.packages import PACKAGE
from nightbench.records.private import public
from nightbench.records.results import FAILS, Cell, Header, Result, Status
from nightbench.records.testing import CANNOT_IMPORT, TESTS

# A benchmark among the tests is run once, as a test.
OVERRIDES = {"benchmark_disable": True}


class Plugin:
    def __init__(self) -> None:
        orders, folder = events.read_orders(), Path(os.environ[events.FOLDER_VARIABLE])
        self._job, self._selection = orders.job, Selection(orders, folder)
        self._folder = folder
        self._imports = OutsideImports(Path.cwd(), str(folder))
        self._names: dict[pytest.Item, str] = {}
        self._reports: list[pytest.TestReport] = []
        self._uncollected: dict[str, Result] = {}
        # Why the suite as a whole has failed.
        self.failure = ""
        trace_each_commit(self._job)
        tolerances.watch()
        if self._job.seed:
            _seed(self._job.seed)

    @pytest.hookimpl(wrapper=True)
    def pytest_load_initial_conftests(self) -> Generator[None, None, None]:
        try:
            yield
        except Exception as error:
            if path := getattr(error, "path", None):
                cause = summary(error.__cause__ or error)
                self.failure = public(f"{CANNOT_IMPORT} {path}: {cause}")
            raise

    def pytest_ignore_collect(self, collection_path: Path) -> bool | None:
        return True if self._selection.can_do_without(collection_path) else None

    @pytest.hookimpl(wrapper=True)
    def pytest_make_collect_report(
        self, collector: pytest.Collector
    ) -> Generator[None, pytest.CollectReport, pytest.CollectReport]:
        report = yield
        if not report.passed:
            name, (status, reason) = self._selection.name(collector), outcomes.of_collecting(report)
            self._uncollected[name] = Result(case=name, backend=TESTS, status=status, reason=reason)
        return report

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_collection_modifyitems(
        self, items: list[pytest.Item]
    ) -> Generator[None, None, None]:
        yield
        broken = [each for each in self._uncollected.values() if each.status in FAILS]
        if broken and not items and self._selection.collects_all:
            self.failure = f"{CANNOT_IMPORT} {broken[0].case}: {outcomes.message_of(broken[0])}"
            self._uncollected.clear()
        self._names = self._selection.choose(items)
        items[:] = self._names

    def pytest_collection_finish(self) -> None:
        events.report(events.Idle("pytest found no test"))
        cells = tuple(Cell(case=name, backend=TESTS) for name in self._names.values())
        events.report(Header(planned=cells, environment=self._new_packages()))
        for name, result in self._uncollected.items():
            if self._selection.wants_all_of(name):
                events.report(Finished(case=name, results=(result,)))
        if self._job.turn:
            wait_for_turn(Path(self._job.turn))
        self._dump = stacks.dump_on_faults(self._folder)

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_runtest_protocol(self, item: pytest.Item) -> Generator[None, Any, Any]:
        blank, limit_s = Result(case=self._names[item], backend=TESTS), self._job.case_timeout_s
        events.report(Started(blanks=(blank,), timeout_s=limit_s))
        self._reports, start = [], _now()
        with tolerances.recording() as used:
            answer = yield
        status, reason = outcomes.of_test(self._reports)
        if (fault := outcomes.device_fault()) and not outcomes.spoils_the_process(reason):
            status, reason = Status.ERROR, fault
        result = replace(blank, status=status, reason=reason, duration_us=(_now() - start) // 1000)
        events.report(Finished(case=blank.case, results=(used.added_to(result),)))
        if fault or (status in FAILS and outcomes.spoils_the_process(reason)):
            _exit(events.RESTART)
        return answer

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_runtest_makereport(
        self, call: pytest.CallInfo[None]
    ) -> Generator[None, pytest.TestReport, pytest.TestReport]:
        report = yield
        outcomes.note_cause(report, call)
        return report

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        self._reports.append(report)

    def pytest_sessionfinish(self) -> None:
        events.report(Header(environment=self._new_packages()))

    def _new_packages(self) -> dict[str, str]:
        """Not the other files that were imported, since tests often write and import their own."""
        found = self._imports.new_files()
        return {key: version for key, version in found.items() if key.startswith(PACKAGE)}


# Tests may replace the module's own.
_now = time.perf_counter_ns


def _seed(seed: int) -> None:
    """Once, so that two commits draw the same inputs, and a test's own seed still counts."""
    random.seed(seed)
    for name in SEEDS:
        after_import(name, lambda module: getattr(module, SEEDS[module.__name__])(seed))


def _exit(status: int) -> NoReturn:
    """At once, since a thread that a test has left may never end."""
    for stream in (sys.__stdout__, sys.__stderr__):
        if stream:
            stream.flush()
    os._exit(status)


def main(path: str, *arguments: str) -> int:
    plugin, codes = Plugin(), pytest.ExitCode
    status = pytest_runner.run(Path(path) if path else None, arguments, [plugin], OVERRIDES)
    if plugin.failure:
        events.report(events.Failed(plugin.failure))
        return 1
    return 0 if status in (codes.OK, codes.TESTS_FAILED, codes.NO_TESTS_COLLECTED) else int(status)


if __name__ == "__main__":
    _exit(main(*sys.argv[1:]))
