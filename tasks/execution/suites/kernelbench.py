"""The `kernelbench` kind: solutions to KernelBench problems, checked and timed by the harness."""

from dataclasses import replace
from pathlib import Path

from nightbench.config.suites import KernelBenchSuite
from nightbench.records.job import Kernels
from nightbench.tasks.execution.runtime import digest
from nightbench.tasks.execution.suites.context import SuiteContext, SuiteRun
from nightbench.tasks.execution.suites.harness_job import job_for, run_job
from nightbench.tasks.execution.suites.protocol import SuiteKind


class KernelBenchKind(SuiteKind[KernelBenchSuite]):
    needs = ("numpy", "ninja")

    def run(self, run: SuiteRun) -> str:
        return self._run_harness(run, _kernels(run, self.suite))

    def prepare(self, run: SuiteRun) -> None:
        """Compile the solutions into the cache. A failure is reported when the suite runs."""
        self._run_harness(run, replace(_kernels(run, self.suite), compile_only=True))

    def pinned_path(self) -> str:
        return self.suite.path

    def file_digests(self, context: SuiteContext) -> dict[str, str]:
        """None: a problem that is edited gets a new version, and so a new series."""
        return {}

    def _run_harness(self, run: SuiteRun, kernels: Kernels) -> str:
        problems = run.pinned_cases(self.suite.path)
        # A solution is always timed beside its reference, so a rerun cannot choose backends.
        job = replace(
            job_for(run, str(problems), self.suite.case_timeout_s), kernels=kernels, backends=()
        )
        sources = [problems.parent, *filter(Path.exists, [Path(kernels.solutions)])]
        sources += filter(Path.exists, map(Path, filter(None, [kernels.model_cache])))
        return run_job(run, job, lambda command: command.mounting(sources, [Path(kernels.cache)]))


def _kernels(run: SuiteRun, suite: KernelBenchSuite) -> Kernels:
    """Solutions come from the measured commit, so that a change in them can be bisected."""
    cache = run.home.cache / "kernels"
    if run.fresh:
        cache /= digest(run.night.cases_of)
    cache.mkdir(parents=True, exist_ok=True)
    precision = "" if suite.precision == "fp32" else suite.precision
    models = suite.model_cache
    root = run.built.tree() if run.night.pins else run.config.folder
    return Kernels(
        solutions=str(root / suite.solutions),
        cache=str(cache),
        label="-".join(filter(None, [suite.model, suite.variant, precision])),
        precision=suite.precision,
        levels=suite.levels,
        memory_gb=suite.memory_gb,
        strong_baseline=suite.strong_baseline,
        model_cache=models and str((run.config.folder / Path(models).expanduser()).resolve()),
    )


KIND = KernelBenchKind
