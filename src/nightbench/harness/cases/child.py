"""The process that imports a suite and one framework, and measures the cells it is sent."""

import traceback
from contextlib import suppress
from multiprocessing.connection import Connection
from pathlib import Path

from nightbench.harness.cases import loading
from nightbench.harness.cases.messages import Listing, Measured, SetUp, Siblings
from nightbench.harness.cases.meter import CaseMeter, guard_autotuning
from nightbench.harness.clocks import uneven_budget_s
from nightbench.harness.devices import device_named
from nightbench.harness.environment.imports import OutsideImports
from nightbench.harness.environment.packages import installed
from nightbench.harness.failures import summary
from nightbench.harness.frameworks import open_backend
from nightbench.harness.frameworks.base import CONTROL_INPUT
from nightbench.harness.measuring import compilers, giving_way
from nightbench.harness.processes.child import connection_to_supervisor
from nightbench.harness.processes.turns import TURN
from nightbench.records import NightbenchError
from nightbench.records.job import Job
from nightbench.records.results import Cell, Status


def serve(supervisor: Connection) -> None:
    job: Job = supervisor.recv()
    known = installed()  # before the cases can change the path
    try:
        giving_way.join(job)
        # Before the cases are imported, which may already create a CUDA context.
        health = device_named(job.device).health()
        compilers.adapt(job)
        guard_autotuning(job)
        cases = loading.load(job)
        supervisor.send([Listing(c.name, c.version, c.backends) for c in cases.values()])
        backend = open_backend(supervisor.recv(), job.device)
        backend.wait(backend.upload(CONTROL_INPUT))
        health.context_created()
        supervisor.send(backend.libraries())
    except NightbenchError as error:
        if error.__cause__:
            traceback.print_exception(error.__cause__)
        supervisor.send(error)
        return
    except Exception as error:
        traceback.print_exc()
        supervisor.send(NightbenchError(summary(error)))
        return
    backend.uneven_budget_s = uneven_budget_s(job.case_timeout_s)
    meter = CaseMeter(backend, health, job)
    imports = OutsideImports(Path(job.source), known=known)
    while True:
        match supervisor.recv():
            case Siblings(pids):
                health.excuse(pids)
                supervisor.send(None)
            case SetUp(name):
                # Any other failure ends this process, and is met again in the job's turn.
                room = True
                with suppress(NotImplementedError):
                    room = meter.set_up(cases[name])
                supervisor.send(room)
            case Cell() as cell:
                TURN.pass_if_wanted()
                result = meter.measure(cell, cases[cell.case])
                giving_way.check_memory()
                # An error may have broken the CUDA context, and no later call would work.
                reusable = result.status is not Status.ERROR
                supervisor.send(Measured(result, reusable, imports.new_files()))


if __name__ == "__main__":
    with connection_to_supervisor() as connection:
        serve(connection)
