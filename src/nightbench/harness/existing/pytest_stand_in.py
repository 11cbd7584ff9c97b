"""Makes a pytest suite find pytest-benchmark and pytest-codspeed, however it looks for them."""

import importlib.util
import sys
from importlib.machinery import ModuleSpec
from pathlib import Path
from types import ModuleType

import pytest

from nightbench.harness.existing import pytest_runner
from nightbench.harness.existing.pytest_fixture import BenchmarkFixture, FixtureAlreadyUsed

# The names under which pytest knows the two. It loads no plugin under a name that is taken.
PLUGINS = (
    "benchmark", "pytest-benchmark", "pytest_benchmark", "pytest_benchmark.plugin",
    "codspeed", "pytest_codspeed", "pytest_codspeed.plugin",
)  # fmt: skip
# The modules from which tests import the fixture's class.
MODULES = {"pytest_benchmark": ("fixture", "plugin"), "pytest_codspeed": ("plugin",)}
# A project's settings may hold the replaced plugins' options. They are accepted, and do nothing.
FLAGS = "disable-gc skip disable enable only autosave save-data verbose quiet"
OPTIONS = (
    "min-time max-time min-rounds precision confidence timer calibration-precision warmup"
    " warmup-iterations save json compare compare-fail cprofile cprofile-loops cprofile-top"
    " cprofile-dump storage netrc sort group-by columns name time-unit histogram"
)
CODSPEED_OPTIONS = "mode warmup-time max-time max-rounds"
OVERRIDES = {
    # A conftest.py may skip the benchmarks unless they are asked for.
    **{"benchmark_enable": True, "benchmark_only": True},
    **{"benchmark_skip": False, "benchmark_disable": False},
    "reruns": 0,
}


class StandIn:
    def pytest_addoption(self, parser: pytest.Parser) -> None:
        for flag in ("--codspeed", *(f"--benchmark-{name}" for name in FLAGS.split())):
            parser.addoption(flag, action="store_true")
        for plugin, names in (("benchmark", OPTIONS), ("codspeed", CODSPEED_OPTIONS)):
            for name in names.split():
                parser.addoption(f"--{plugin}-{name}", nargs="?")

    def pytest_plugin_registered(self, plugin: object, manager: pytest.PytestPluginManager) -> None:
        """A conftest.py may have hooks for pytest-benchmark's report, which pytest would refuse."""
        for hook in manager.get_hookcallers(plugin) or ():
            for each in hook.get_hookimpls() if hook.name.startswith("pytest_benchmark_") else ():
                each.optionalhook = True  # type: ignore[misc]


def run_pytest(benchmarks: Path, arguments: list[str], plugin: object) -> int:
    """From the root of the measured commit."""
    for package, modules in MODULES.items():
        _provide(package, modules)
    plugins = [plugin, StandIn(), *map(ModuleType, PLUGINS)]
    return pytest_runner.run(
        benchmarks, ["-o", "required_plugins=", *arguments], plugins, OVERRIDES
    )


def _provide(package: str, modules: tuple[str, ...]) -> None:
    """An installed package keeps its other modules, which a suite may use for its reports."""
    installed = importlib.util.find_spec(package)
    for name in (package, *(f"{package}.{each}" for each in modules)):
        if installed:
            module = importlib.import_module(name)
        else:
            spec = ModuleSpec(name, None, is_package=name == package)
            module = sys.modules[name] = importlib.util.module_from_spec(spec)
            setattr(sys.modules[package], name.rpartition(".")[2], module)
        vars(module).update(
            BenchmarkFixture=BenchmarkFixture, FixtureAlreadyUsed=FixtureAlreadyUsed
        )
