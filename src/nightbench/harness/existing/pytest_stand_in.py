"""Makes a pytest suite find pytest-benchmark and pytest-codspeed, however it looks for them."""

import importlib.util
import sys
from collections.abc import Generator
from importlib.machinery import ModuleSpec
from pathlib import Path
from types import ModuleType
from typing import Any

import pytest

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
    # Other plugins would run the tests side by side, trace them, or repeat them.
    **{"numprocesses": 0, "dist": "no", "maxfail": 0, "reruns": 0, "lf": False},
}
# The files that can hold pytest's settings, and what shows that they do.
SETTINGS = {
    **dict.fromkeys(("pytest.ini", ".pytest.ini", "pytest.toml", ".pytest.toml"), b""),
    **{"pyproject.toml": b"[tool.pytest", "tox.ini": b"[pytest]", "setup.cfg": b"[tool:pytest]"},
}


class StandIn:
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

    def pytest_plugin_registered(self, plugin: object, manager: pytest.PytestPluginManager) -> None:
        """A conftest.py may have hooks for pytest-benchmark's report, which pytest would refuse."""
        for hook in manager.get_hookcallers(plugin) or ():
            for each in hook.get_hookimpls() if hook.name.startswith("pytest_benchmark_") else ():
                each.optionalhook = True  # type: ignore[misc]


def run_pytest(benchmarks: Path, arguments: list[str], plugin: object) -> int:
    """From the root of the measured commit."""
    for package, modules in MODULES.items():
        _provide(package, modules)
    _keep_settings_within(Path.cwd(), benchmarks)
    options = ["-pno:randomly", "-o", "required_plugins=", "--continue-on-collection-errors"]
    # pytest warns that it cannot rewrite the installed plugins, which are imported by now.
    options += ["-Wignore::pytest.PytestAssertRewriteWarning"]
    options += ["--tb=short", "--no-header", str(benchmarks)]
    return pytest.main([*options, *arguments], [plugin, StandIn(), *map(ModuleType, PLUGINS)])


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


def _keep_settings_within(tree: Path, benchmarks: Path) -> None:
    """Where a commit has no settings, pytest would take those of a folder above its copy.

    That folder's conftest.py would then run, and the tests' names would start there.
    """
    folders = [each for each in (benchmarks, *benchmarks.parents) if each.is_relative_to(tree)]
    files = ((each / name, mark) for each in folders for name, mark in SETTINGS.items())
    if not any(file.is_file() and mark in file.read_bytes() for file, mark in files):
        roots = (
            f for name in ("pyproject.toml", "setup.py") for f in folders if (f / name).exists()
        )
        (next(roots, tree) / "pytest.ini").write_text("[pytest]\n")
