"""The `python` kind: the user's functions, marked with `nightbench.case`."""

from nightbench.config.suites import PythonSuite
from nightbench.tasks.execution.suites.context import SuiteRun
from nightbench.tasks.execution.suites.harness_job import Adapt, run_cases
from nightbench.tasks.execution.suites.import_check import with_checked_imports
from nightbench.tasks.execution.suites.protocol import SuiteKind


class PythonKind(SuiteKind[PythonSuite]):
    takes_turns = profiles = divisible = lists_cases = True

    def run(self, run: SuiteRun) -> str:
        cases = run.pinned_cases(self.suite.path)

        def measure(guarded: Adapt) -> str:
            return run_cases(
                run, self.suite, str(cases), lambda each: guarded(each.mounting([cases.parent]))
            )

        return with_checked_imports(run, cases, measure)

    def pinned_path(self) -> str:
        return self.suite.path


KIND = PythonKind
