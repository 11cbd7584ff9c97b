"""The process that compiles or evaluates one solution, and then exits."""

import os
import traceback
from dataclasses import replace

from nightbench.harness.clocks import uneven_budget_s
from nightbench.harness.failures import exception_reason
from nightbench.harness.kernelbench.evaluation import evaluate
from nightbench.harness.kernelbench.loading import BuildError, load
from nightbench.harness.kernelbench.runner import Request
from nightbench.harness.processes.child import connection_to_supervisor
from nightbench.records.results import Result, Status


def answer(request: Request) -> Result:
    os.environ.update(request.env)
    pair, job, blank = request.pair, request.job, request.blank
    assert pair.problem and pair.solution and job.kernels
    try:
        if request.compile_only:
            load(pair.solution, "ModelNew")
            return blank
        precision, budget_s = job.kernels.precision, uneven_budget_s(job.case_timeout_s)
        files, strong = (pair.problem, pair.solution), job.kernels.strong_baseline
        return evaluate(blank, *files, job.device, precision, budget_s, strong)
    except BuildError as error:
        traceback.print_exc()
        return replace(blank, status=Status.ERROR, reason=f"build: {error}")
    except (Exception, SystemExit) as error:
        traceback.print_exc()
        return replace(blank, status=Status.ERROR, reason=exception_reason(error))


if __name__ == "__main__":
    with connection_to_supervisor() as supervisor:
        supervisor.send(answer(supervisor.recv()))
