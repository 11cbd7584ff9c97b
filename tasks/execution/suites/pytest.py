"""The `pytest` kind: tests that are written for pytest-benchmark or pytest-codspeed."""

from pathlib import Path

from nightbench.config.suites import PytestSuite
from nightbench.records.job import Program
from nightbench.tasks.execution.suites.context import SuiteRun
from nightbench.tasks.execution.suites.existing import ExistingKind


class PytestKind(ExistingKind[PytestSuite]):
    needs = ("numpy", "pytest")

    def program(self, run: SuiteRun, benchmarks: Path) -> Program:
        python = [run.runtime.python, "-m", "nightbench.harness.existing.pytest_plugin"]
        return Program(command=[*python, str(benchmarks), *self.suite.arguments])


KIND = PytestKind
