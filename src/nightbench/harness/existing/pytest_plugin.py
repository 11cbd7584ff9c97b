"""Runs pytest with nightbench in place of pytest-benchmark and pytest-codspeed.

python -m nightbench.harness.existing.pytest_plugin ARGUMENTS
"""

import inspect
import sys
from collections.abc import Generator
from functools import partial
from pathlib import Path
from typing import Any

import pytest

from nightbench.harness.existing import events, frameworks
from nightbench.harness.existing.pytest_fixture import Fixture
from nightbench.harness.existing.recorder import Benchmark, recorder
from nightbench.harness.failures import summary
from nightbench.records.params import without_addresses
from nightbench.records.results import Result, Status

FIXTURES = {"benchmark", "codspeed_benchmark"}
BLOCKED = ("benchmark", "codspeed", "pytest_codspeed", "randomly")
# A project's settings may hold the replaced plugins' options. They are accepted, and do nothing.
FLAGS = "disable-gc skip disable enable only autosave save-data verbose quiet"
OPTIONS = (
    "min-time max-time min-rounds precision confidence timer calibration-precision warmup"
    " warmup-iterations save json compare compare-fail cprofile cprofile-loops cprofile-top"
    " cprofile-dump storage netrc sort group-by columns name time-unit histogram"
)
CODSPEED_OPTIONS = "mode warmup-time max-time max-rounds"
# Other plugins would run the tests side by side, trace them, or repeat them.
OVERRIDES = {"numprocesses": 0, "dist": "no", "maxfail": 0, "reruns": 0, "lf": False}


class Plugin:
    def __init__(self) -> None:
        self._benchmarks: dict[pytest.Item, Benchmark] = {}
        self._fixtures: dict[pytest.Item, Fixture] = {}
        self._failures: dict[pytest.Item, list[Result]] = {}
        self.uncollected: list[str] = []

    def pytest_addoption(self, parser: pytest.Parser) -> None:
        for flag in ("--codspeed", *(f"--benchmark-{name}" for name in FLAGS.split())):
            parser.addoption(flag, action="store_true")
        for plugin, names in (("benchmark", OPTIONS), ("codspeed", CODSPEED_OPTIONS)):
            for name in names.split():
                parser.addoption(f"--{plugin}-{name}", nargs="?")

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_load_initial_conftests(
        self, early_config: pytest.Config
    ) -> Generator[None, None, None]:
        if hasattr(early_config.known_args_namespace, "no_cov"):
            early_config.known_args_namespace.cov_source = []
        return (yield)

    @pytest.hookimpl(wrapper=True)
    def pytest_cmdline_main(self, config: pytest.Config) -> Generator[None, Any, Any]:
        vars(config.option).update(OVERRIDES)
        return (yield)

    def pytest_configure(self, config: pytest.Config) -> None:
        for marker in sorted(FIXTURES):
            config.addinivalue_line("markers", f"{marker}: a test that nightbench measures")

    def pytest_collection(self, session: pytest.Session) -> None:
        self._root = session.config.rootpath

    def pytest_plugin_registered(self, plugin: object, manager: pytest.PytestPluginManager) -> None:
        """A conftest.py may have hooks for pytest-benchmark's report, which pytest would refuse."""
        for hook in manager.get_hookcallers(plugin) or ():
            for each in hook.get_hookimpls() if hook.name.startswith("pytest_benchmark_") else ():
                each.optionalhook = True  # type: ignore[misc]

    def pytest_ignore_collect(self, collection_path: Path) -> bool | None:
        """A rerun imports only the files that it needs."""
        job = recorder().job
        if not (job.exact and collection_path.is_file()):
            return None
        files = (self._root / name.partition("::")[0] for name in job.cases)
        return None if collection_path in files else True

    def pytest_collectreport(self, report: pytest.CollectReport) -> None:
        path = self._root / report.fspath
        if report.failed and not (path.is_file() and b"benchmark" not in path.read_bytes()):
            cause = report.longreprtext.splitlines()[-1].removeprefix("E ").strip()
            self.uncollected.append(f"{report.fspath}: {cause}")

    @pytest.hookimpl(trylast=True)
    def pytest_collection_modifyitems(self, items: list[pytest.Item]) -> None:
        ours = [item for item in items if _has_fixture(item) or _is_marked(item)]
        for item, name in zip(ours, without_addresses(i.nodeid for i in ours), strict=True):
            if recorder().wants(name):
                params = getattr(getattr(item, "callspec", None), "params", {})
                self._benchmarks[item] = Benchmark(name=name, params=params)
        items[:] = self._benchmarks

    def pytest_collection_finish(self) -> None:
        recorder().plan(self._benchmarks.values())
        recorder().wait_for_turn()

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_runtest_protocol(self, item: pytest.Item) -> Generator[None, Any, Any]:
        ours, benchmark = recorder(), self._benchmarks[item]
        self._fixtures[item] = Fixture(item, benchmark)
        ours.begin(benchmark)
        frameworks.seed()
        answer = yield
        measured = self._fixtures.pop(item).results
        unused = ours.without_value(benchmark, Status.VERIFIED_ONLY, "it timed nothing")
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
    def pytest_pyfunc_call(self, pyfuncitem: pytest.Function) -> bool | None:
        """pytest-codspeed times the whole of a marked test that does not take the fixture."""
        if _has_fixture(pyfuncitem) or inspect.iscoroutinefunction(pyfuncitem.obj):
            return None
        arguments = {name: pyfuncitem.funcargs[name] for name in pyfuncitem._fixtureinfo.argnames}
        self._fixtures[pyfuncitem](partial(pyfuncitem.obj, **arguments))
        return True

    @pytest.fixture
    def benchmark(self, request: pytest.FixtureRequest) -> Fixture:
        return self._fixtures[request.node]

    @pytest.fixture
    def codspeed_benchmark(self, request: pytest.FixtureRequest) -> Fixture:
        return self._fixtures[request.node]


def _has_fixture(item: pytest.Item) -> bool:
    return not FIXTURES.isdisjoint(getattr(item, "fixturenames", ()))


def _is_marked(item: pytest.Item) -> bool:
    return any(map(item.get_closest_marker, FIXTURES))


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
    options = [f"-pno:{name}" for name in BLOCKED]
    options += ["--continue-on-collection-errors", "--tb=short", "--no-header"]
    status = pytest.main([*options, *arguments], [plugin])
    for each in plugin.uncollected:
        events.report(events.Failed(f"cannot import {each}"))
    codes = pytest.ExitCode
    ran = status in (codes.OK, codes.TESTS_FAILED, codes.NO_TESTS_COLLECTED)
    return int(bool(plugin.uncollected)) if ran else int(status)


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
