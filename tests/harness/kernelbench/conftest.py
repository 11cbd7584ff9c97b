import os
from contextlib import closing
from pathlib import Path

import pytest

from nightbench.harness.devices import device_named
from nightbench.harness.kernelbench.discovery import Pair
from nightbench.harness.kernelbench.runner import Request
from nightbench.harness.processes.child import Child
from nightbench.records.job import Job, Kernels
from nightbench.records.results import Result


@pytest.fixture(scope="session")
def judge_server():
    path = os.pathsep.join(filter(None, [str(Path(__file__).parent), os.environ.get("PYTHONPATH")]))
    env = os.environ | {"PYTHONPATH": path}
    with closing(Child("judge_server", device_named("cuda"), env)) as server:
        yield server


@pytest.fixture
def judge(judge_server, tmp_path):
    """Gives the result for the source of a problem and that of a solution."""

    def judge(problem, solution, device="cpu", compile_only=False, **settings):
        pair = Pair(case="case", problem=tmp_path / "problem.py", solution=tmp_path / "solution.py")
        pair.problem.write_text(problem)
        pair.solution.write_text(solution)
        kernels = Kernels(solutions=str(pair.solution), cache=str(tmp_path), **settings)
        job = Job(suite="suite", source=str(pair.problem), device=device, kernels=kernels)
        return judge_server.ask(Request(job, pair, Result(case="case"), {}, compile_only), 300)

    return judge
