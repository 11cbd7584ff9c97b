"""Judges each request in a new fork, so that the tests wait for torch's import only once."""

import os

from nightbench.harness.kernelbench import child, response, timing
from nightbench.harness.kernelbench.child import answer
from nightbench.harness.processes.child import connection_to_supervisor

if __name__ == "__main__":
    timing.BUDGET_S, response.BUDGET_S = 0.001, 0
    child.uneven_budget_s = lambda _: 0
    with connection_to_supervisor() as tests:
        while request := tests.recv():
            if judge := os.fork():
                if os.waitpid(judge, 0)[1]:
                    break
            else:
                tests.send(answer(request))
                os._exit(0)
