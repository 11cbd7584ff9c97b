"""The `program` kind: a training run, a server or any other program, watched as it works."""

from dataclasses import replace
from pathlib import Path

from nightbench.config.suites import ProgramSuite
from nightbench.harness.processes.tree import end_all_with
from nightbench.records.programs import Reading, Watching
from nightbench.tasks.execution.suites.collect import collect
from nightbench.tasks.execution.suites.context import SuiteRun
from nightbench.tasks.execution.suites.existing import copied, run_in_copy
from nightbench.tasks.execution.suites.harness_job import Adapt, job_for, run_with_kernel_cache
from nightbench.tasks.execution.suites.machine import record_gpu_health
from nightbench.tasks.execution.suites.protocol import SuiteKind
from nightbench.tasks.execution.suites.script import script_of

RESULTS_VARIABLE = "NIGHTBENCH_RESULTS"
# As ab, wrk and vLLM print them. For ab, an answer of another length has failed too.
FAILED = Reading(
    name="failed requests",
    pattern=r"^ *(?:Failed requests|Non-2xx(?: or 3xx)? responses): +(\d+)\b"
    r"(?!\s+\(Connect: 0, Receive: 0, Length: \d+, Exceptions: 0)",
    counts_failures=True,
)


class ProgramKind(SuiteKind[ProgramSuite]):
    profiles = True

    def run(self, run: SuiteRun) -> str:
        suite, output = self.suite, run.folder / "output"
        readings = [Reading(**each.model_dump()) for each in suite.metrics]
        if suite.serve and not any(r.counts_failures or r.name == FAILED.name for r in readings):
            readings.append(FAILED)
        watching = Watching(
            command=suite.command,
            steps=suite.steps,
            functions=suite.watch,
            readings=tuple(readings),
            may_stop=suite.stop and RESULTS_VARIABLE not in suite.command,
            results=suite.results,
            serve=suite.serve,
            ready=suite.ready,
            warm_ups=suite.warm_ups,
        )
        with copied(run) as copy:
            tree = copy.built.tree(suite.repository_name)
            source = tree / (script_of(suite.serve or suite.command) or ".")
            job = replace(
                job_for(copy, str(tree), suite.case_timeout_s), watching=watching, backends=()
            )

            def measure(adapt: Adapt) -> str:
                return run_with_kernel_cache(copy, job, adapt)

            record_gpu_health(run)
            try:
                failure = run_in_copy(run, copy, source, measure, {RESULTS_VARIABLE: str(output)})
            finally:  # A harness that is killed cannot end what has left its process group.
                end_all_with(RESULTS_VARIABLE, output)
            record_gpu_health(run)
            if suite.results and not (failure or (tree / suite.results).exists()):
                return f"crash: the program did not write {suite.results}"
            written = [output, *([tree / suite.results] if suite.results else [])]
            for path in filter(Path.exists, written):
                failure = failure or collect(path, run.results)
            return failure


KIND = ProgramKind
