"""The `nn` kind: the neural-network operations that are built into the harness."""

from nightbench.config.suites import NnSuite
from nightbench.records.job import BUILT_IN_NN
from nightbench.tasks.execution.suites.context import SuiteRun
from nightbench.tasks.execution.suites.harness_job import run_cases
from nightbench.tasks.execution.suites.protocol import SuiteKind


class NnKind(SuiteKind[NnSuite]):
    needs = ("numpy", "scipy")
    takes_turns = profiles = divisible = lists_cases = True

    def run(self, run: SuiteRun) -> str:
        return run_cases(run, self.suite, BUILT_IN_NN, dtypes=self.suite.dtypes)


KIND = NnKind
