"""Runs pytest with nightbench in place of pytest-benchmark and pytest-codspeed.

python -m nightbench.harness.existing.pytest_plugin PATH ARGUMENTS
"""

import inspect
import sys
from collections.abc import Callable, Generator
from functools import partial
from pathlib import Path
from typing import Any

import pytest

from nightbench.harness.existing import events, frameworks
from nightbench.harness.existing.pytest_fixture import BenchmarkFixture
from nightbench.harness.existing.pytest_stand_in import run_pytest
from nightbench.harness.existing.recorder import Benchmark, recorder
from nightbench.harness.failures import summary
from nightbench.records.params import without_addresses
from nightbench.records.results import TIMED_NOTHING, Result, Status

FIXTURES = {"benchmark", "codspeed_benchmark"}
NO_TESTS = "no test takes the fixture `benchmark`, or has that marker"


class Plugin:
    def __init__(self) -> None:
        self._benchmarks: dict[pytest.Item, Benchmark] = {}
        self._fixtures: dict[pytest.Item, BenchmarkFixture] = {}
        self._failures: dict[pytest.Item, list[Result]] = {}
        self._asked: set[pytest.Item] = set()  # those whose fixture of ours was set up
        self.uncollected: list[str] = []

    def pytest_configure(self, config: pytest.Config) -> None:
        for marker in sorted(FIXTURES):
            config.addinivalue_line("markers", f"{marker}: a test that nightbench measures")

    def pytest_collection(self, session: pytest.Session) -> None:
        self._root, job = session.config.rootpath, recorder().job
        self._files = {self._root / name.partition("::")[0] for name in job.cases if job.exact}

    def pytest_ignore_collect(self, collection_path: Path) -> bool | None:
        """A rerun imports only the files that it needs."""
        is_unneeded = self._files and collection_path not in self._files
        return True if is_unneeded and collection_path.is_file() else None

    def pytest_collectreport(self, report: pytest.CollectReport) -> None:
        path = self._root / report.fspath
        if report.failed and not (path.is_file() and b"benchmark" not in path.read_bytes()):
            cause = report.longreprtext.splitlines()[-1].removeprefix("E ").strip()
            self.uncollected.append(f"{report.fspath}: {cause}")
        elif report.skipped and isinstance(report.longrepr, tuple):
            why = report.longrepr[2].removeprefix("Skipped: ")
            events.report(events.Idle(f"{report.fspath} is skipped: {why}"))

    def pytest_deselected(self, items: list[pytest.Item]) -> None:
        if any(map(_is_ours, items)):
            events.report(events.Idle("pytest's options or a conftest.py deselect its benchmarks"))

    @pytest.hookimpl(trylast=True)
    def pytest_collection_modifyitems(self, items: list[pytest.Item]) -> None:
        ours = list(filter(_is_ours, items))
        names = without_addresses((item.nodeid for item in ours), map(_params, ours))
        for item, name in zip(ours, names, strict=True):
            if recorder().wants(name):
                self._benchmarks[item] = Benchmark(name=name, params=_params(item))
        events.report(events.Idle(NO_TESTS))
        items[:] = self._benchmarks

    def pytest_collection_finish(self) -> None:
        recorder().plan(self._benchmarks.values())
        recorder().wait_for_turn()

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_runtest_protocol(self, item: pytest.Item) -> Generator[None, Any, Any]:
        ours, benchmark = recorder(), self._benchmarks[item]
        self._fixtures[item] = BenchmarkFixture(item, benchmark)
        ours.begin(benchmark)
        frameworks.seed()
        answer = yield
        measured = self._fixtures.pop(item).finish()
        unused = ours.without_value(benchmark, Status.VERIFIED_ONLY, TIMED_NOTHING)
        ours.finish(benchmark, self._failures.pop(item, []) or measured or unused)
        return answer

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_runtest_makereport(
        self, item: pytest.Item, call: pytest.CallInfo[None]
    ) -> Generator[None, pytest.TestReport, pytest.TestReport]:
        report = yield
        if not report.passed and item not in self._failures:
            self._failures[item] = _failure(self._benchmarks[item], report, call)
        return report

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_call(self, item: pytest.Function) -> None:
        fixture = self._fixtures[item]
        if not _has_fixture(item):  # pytest-codspeed times the whole of such a test.
            item.runtest = partial(fixture.whole_test, _whole(item))  # type: ignore[method-assign]
        elif item not in self._asked:  # A conftest.py has put a fallback in the fixture's place.
            item.funcargs |= {n: fixture for n in FIXTURES if callable(item.funcargs.get(n))}

    @pytest.fixture
    def codspeed_benchmark(self, request: pytest.FixtureRequest) -> BenchmarkFixture:
        self._asked.add(request.node)
        return self._fixtures[request.node]

    @pytest.fixture
    def benchmark(self, request: pytest.FixtureRequest) -> BenchmarkFixture:
        self._asked.add(request.node)
        return self._fixtures[request.node]

    @pytest.fixture
    def benchmark_weave(self, benchmark: BenchmarkFixture) -> Any:
        return benchmark.weave


def _params(item: pytest.Item) -> dict[str, Any]:
    return getattr(getattr(item, "callspec", None), "params", {})


def _has_fixture(item: pytest.Item) -> bool:
    """A parameter of that name is no fixture."""
    return not (FIXTURES - _params(item).keys()).isdisjoint(getattr(item, "fixturenames", ()))


def _is_ours(item: pytest.Item) -> bool:
    return _has_fixture(item) or any(map(item.get_closest_marker, FIXTURES))


def _whole(item: pytest.Function) -> Callable[[], Any]:
    """A plain function is called directly, which leaves pytest's own work out of its time."""
    if type(item) is not pytest.Function or inspect.iscoroutinefunction(item.obj):
        return item.runtest
    return partial(item.obj, **{name: item.funcargs[name] for name in item._fixtureinfo.argnames})


def _failure(
    benchmark: Benchmark, report: pytest.TestReport, call: pytest.CallInfo[None]
) -> list[Result]:
    ours = recorder()
    error = call.excinfo.value if call.excinfo else AssertionError(report.longreprtext)
    if report.skipped:
        why = getattr(report, "wasxfail", None) or str(error)
        return ours.without_value(benchmark, Status.UNSUPPORTED, f"skipped: {why}")
    if call.when == "call" and isinstance(error, AssertionError | pytest.fail.Exception):
        return ours.without_value(benchmark, Status.INCORRECT, summary(error))
    return ours.failed(benchmark, error)


def main(arguments: list[str]) -> int:
    plugin = Plugin()
    status = run_pytest(Path(arguments[0]), arguments[1:], plugin)
    for each in plugin.uncollected:
        events.report(events.Failed(f"cannot import {each}"))
    codes = pytest.ExitCode
    ran = status in (codes.OK, codes.TESTS_FAILED, codes.NO_TESTS_COLLECTED)
    return int(bool(plugin.uncollected)) if ran else int(status)


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
