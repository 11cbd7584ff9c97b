"""Recording the machine and the GPU's health, for suites whose program does not do so itself."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace

from nightbench.harness.environment import import_record
from nightbench.records import NightbenchError
from nightbench.records.packages import PACKAGE
from nightbench.records.results import Header, json_line
from nightbench.tasks.execution.packages.inventory import ask
from nightbench.tasks.execution.runtime import Command
from nightbench.tasks.execution.suites.context import SuiteRun
from nightbench.tasks.execution.suites.harness_job import Adapt, with_startup

QUERY_TIMEOUT_S = 60


def record_machine(run: SuiteRun) -> str:
    """Start the results with a header that describes the machine. Returns why it failed, or ""."""
    if (key := f"machine {run.built.environment.name} {run.built.layers}") not in run.memo:
        query = _query(run, "nightbench.harness.environment.machine", run.worker.device)
        if failure := run.execute(query):
            return failure
        run.memo[key] = _answer(query)
    run.results.write_text(run.memo[key])
    return ""


def record_gpu_health(run: SuiteRun) -> None:
    """Add a reading of the GPU's health to the results, if one can be taken."""
    query = _query(run, "nightbench.harness.environment.disturbance", run.worker.device)
    if run.worker.device == "cuda" and not run.execute(query):
        with run.results.open("a") as file:
            file.write(_answer(query))


@contextmanager
def recording_imports(run: SuiteRun) -> Iterator[Adapt]:
    """The program may run another Python than the environment's, so note what that imported."""
    with run.home.scratch() as folder:
        yield with_startup(import_record, folder)
        notes = [str(each) for each in folder.glob(f"*{import_record.SUFFIX}")]
        if notes and not run.fresh:  # Only a night's packages are stored.
            with suppress(NightbenchError):  # The program may have left anything there.
                readable = [folder, run.built.folder, *run.built.layers]
                versions = ask(
                    run.home,
                    run.runtime,
                    "imported",
                    *notes,
                    readable=readable,
                    env=run.built.env(run.config),
                )
                packages = {f"{PACKAGE}{name}": version for name, version in versions.items()}
                with run.results.open("a") as file:
                    file.write(json_line(Header(environment=packages)))


def _query(run: SuiteRun, module: str, *arguments: str) -> Command:
    command = run.python_module(module, *arguments)
    return replace(command, log=run.folder / "machine.log", timeout_s=QUERY_TIMEOUT_S)


def _answer(query: Command) -> str:
    return query.log.read_text(errors="replace").splitlines()[-1] + "\n"
