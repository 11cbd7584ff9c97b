"""The `python` kind: the user's functions, marked with `nightbench.case`."""

import os

from nightbench.config.suites import PythonSuite
from nightbench.tasks.execution.suites.context import SuiteRun
from nightbench.tasks.execution.suites.harness_job import run_cases
from nightbench.tasks.execution.suites.import_shadowing import shadowed_import
from nightbench.tasks.execution.suites.protocol import SuiteKind


class PythonKind(SuiteKind[PythonSuite]):
    takes_turns = profiles = True

    def run(self, run: SuiteRun) -> str:
        cases = run.pinned_cases(self.suite.path)
        search = run.command().env["PYTHONPATH"].split(os.pathsep)
        if failure := shadowed_import(cases, run.built.tree(), search, run.config.build.installed):
            return failure
        return run_cases(
            run, self.suite, str(cases), lambda command: command.mounting([cases.parent])
        )

    def pinned_path(self) -> str:
        return self.suite.path


KIND = PythonKind
