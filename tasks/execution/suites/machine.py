"""Recording the machine and the GPU's health, for suites whose program does not do so itself."""

from dataclasses import replace

from nightbench.tasks.execution.runtime import Command
from nightbench.tasks.execution.suites.context import SuiteRun

QUERY_TIMEOUT_S = 60


def record_machine(run: SuiteRun) -> str:
    """Start the results with a header that describes the machine. Returns why it failed, or ""."""
    if "machine" not in run.memo:
        query = _query(run, "nightbench.harness.environment.machine", run.worker.device)
        if failure := run.execute(query):
            return failure
        run.memo["machine"] = _answer(query)
    run.results.write_text(run.memo["machine"])
    return ""


def record_gpu_health(run: SuiteRun) -> None:
    """Add a reading of the GPU's health to the results, if one can be taken."""
    query = _query(run, "nightbench.harness.environment.disturbance", run.worker.device)
    if run.worker.device == "cuda" and not run.execute(query):
        with run.results.open("a") as file:
            file.write(_answer(query))


def _query(run: SuiteRun, module: str, *arguments: str) -> Command:
    command = run.python_module(module, *arguments)
    return replace(command, log=run.folder / "machine.log", timeout_s=QUERY_TIMEOUT_S)


def _answer(query: Command) -> str:
    return query.log.read_text(errors="replace").splitlines()[-1] + "\n"
