"""The judge's process. It has one solution compiled or evaluated, and never imports it."""

import os
import traceback
from dataclasses import replace

from nightbench.harness.clocks import uneven_budget_s
from nightbench.harness.devices import device_named
from nightbench.harness.kernelbench.correctness import PRECISIONS, ModelPair
from nightbench.harness.kernelbench.evaluation import evaluate
from nightbench.harness.kernelbench.loading import failure_reason
from nightbench.harness.kernelbench.model_process import model_process_pair
from nightbench.harness.kernelbench.runner import Request
from nightbench.harness.processes.child import connection_to_supervisor
from nightbench.records.results import Result, Status


def answer(request: Request) -> Result:
    os.environ.update(request.env)
    pair, job, blank = request.pair, request.job, request.blank
    assert pair.problem and pair.solution and job.kernels
    device, precision = device_named(job.device), PRECISIONS[job.kernels.precision]
    try:
        with model_process_pair(device, job.kernels.memory_gb * 1e9) as (solution, control):
            if request.compile_only:
                solution.compile(pair.solution)
                return blank
            models = ModelPair(pair.problem, pair.solution, device, precision, solution, control)
            budget_s = uneven_budget_s(job.case_timeout_s)
            return evaluate(blank, models, budget_s, job.kernels.strong_baseline)
    except (Exception, SystemExit) as error:
        traceback.print_exc()
        return replace(blank, status=Status.ERROR, reason=failure_reason(error))


if __name__ == "__main__":
    with connection_to_supervisor() as supervisor:
        supervisor.send(answer(supervisor.recv()))
