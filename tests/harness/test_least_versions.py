"""Each kind of suite, in an environment with the oldest supported frameworks and little else."""

import json
import os
import shutil
import subprocess
import sys
import textwrap

import pytest
from uv import find_uv_bin

from nightbench.records.least_versions import LEAST
from nightbench.records.packages import PACKAGE
from nightbench.warehouse.result_file import read_results
from scenes import ROOT, without

pytestmark = [
    pytest.mark.slow,
    pytest.mark.xdist_group("least versions"),
    pytest.mark.skipif(sys.version_info >= (3, 13), reason="numpy 1.26 has no wheel for it"),
]

VERSIONS = {name: f"{LEAST[name]}.0" for name in ("torch", "numpy", "pytest")} | {"pluggy": "1.2.0"}
# torch 2.6 and its Triton import the first without requiring it. The suite nn needs the second.
ALSO = ["setuptools", "scipy"]

CASES = """
import torch
from nightbench import case

matrix = dict(inputs=lambda rng: [rng.random((8, 16), "float32")], reference=lambda x: x * x)

@case(**matrix, backends=["numpy", "pytorch"])
def square(x):
    return x**2

@case(**matrix, backends=["pytorch"], passes=["backward"])
def exact(x):
    assert not (torch.backends.cudnn.allow_tf32 or torch.backends.cuda.matmul.allow_tf32)
    return x**2

@case(**matrix, backends=["pytorch"])
def wrong(x):
    return x**3
"""
SCRIPT = """
import torch
from torch.utils.benchmark import Timer
from triton.testing import do_bench

x = torch.ones(8)
low, high = do_bench(lambda: x + x, quantiles=[0.2, 0.8])
assert 0 < low <= high
assert Timer("x * x", globals={"x": x}).blocked_autorange().median > 0
"""
TESTS = """
import torch

def test_right(benchmark):
    assert benchmark(torch.neg, torch.ones(1)) == -1

def test_wrong(benchmark):
    assert benchmark(torch.neg, torch.ones(1)) == 1
"""
SPYING_PROBLEM = """
import torch

class Model(torch.nn.Module):
    def forward(self, x):
        assert torch.backends.cudnn.allow_tf32 and not torch.backends.cuda.matmul.allow_tf32
        return x * 2

get_inputs, get_init_inputs = lambda: [torch.rand(64)], list
"""
IN_TF32 = """
import torch

torch.backends.cuda.matmul.allow_tf32 = True

class ModelNew(torch.nn.Module):
    def forward(self, x):
        assert torch.backends.cuda.matmul.allow_tf32
        return x + x
"""


def install(folder):
    python = folder / "bin/python"
    subprocess.run([find_uv_bin(), "venv", "--quiet", "-p", sys.executable, folder], check=True)
    wanted = [*(f"{name}=={version}" for name, version in VERSIONS.items()), *ALSO]
    command = [find_uv_bin(), "pip", "install", "--quiet", "-p", python, *wanted]
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True)
    if done.returncode:
        without("INDEX", f"the package index did not give {wanted}: {done.stderr}")
    return str(python)


def measure(python, folder, files, **job):
    """The results by case and backend."""
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(textwrap.dedent(text))
    (folder / "job.json").write_text(json.dumps({"suite": "ops", "device": "cpu", **job}))
    command = [python, "-m", "nightbench.harness", "job.json", "out.jsonl"]
    env = os.environ | {"PYTHONPATH": str(ROOT / "src")}
    subprocess.run(command, cwd=folder, env=env, check=True)
    found = read_results(folder / "out.jsonl")
    assert {name: found.header.environment[PACKAGE + name] for name in VERSIONS} == VERSIONS
    return {(each.case, each.backend): each for each in found.results}


def statuses(results):
    return {key: each.status for key, each in results.items()}


def python_cases(python, folder):
    source = str(folder / "cases.py")
    found = measure(python, folder, {"cases.py": CASES}, source=source, profile=True)
    assert statuses(found) == {
        ("square", "numpy-cpu"): "ok",
        ("square", "pytorch-cpu"): "ok",
        ("exact[pass=backward]", "pytorch-cpu"): "ok",
        ("wrong", "pytorch-cpu"): "incorrect",
    }
    eager = found["square", "pytorch-cpu"]
    assert [each.name for each in eager.kernels] == ["aten::pow"]
    assert eager.peak_memory_bytes >= 8 * 16 * 4


def built_in_cases(python, folder):
    job = {"cases": ["silu_f32_n1024"], "backends": ["pytorch-compile"], "case_timeout_s": 600}
    found = measure(python, folder, {}, source="nn", **job)
    assert statuses(found) == {("silu_f32_n1024", "pytorch-cpu-compile"): "ok"}


def script(python, folder):
    program = {"command": [python, "speed.py"], "replaces_timers": True}
    source = str(folder / "speed.py")
    found = measure(python, folder, {"speed.py": SCRIPT}, source=source, program=program)
    assert statuses(found) == {
        ("speed: x + x[x=8]", "default"): "ok",
        ("speed: x * x[x=8]", "default"): "ok",
    }


def pytest_benchmarks(python, folder):
    source = str(folder / "test_speed.py")
    program = {"command": [python, "-m", "nightbench.harness.existing.pytest_plugin", source]}
    found = measure(python, folder, {"test_speed.py": TESTS}, source=source, program=program)
    assert statuses(found) == {
        ("test_speed.py::test_right", "default"): "ok",
        ("test_speed.py::test_wrong", "default"): "incorrect",
    }


def kernelbench(python, folder):
    files = {
        "problems/level1/1_Double.py": SPYING_PROBLEM,
        "problems/level1/2_Double.py": SPYING_PROBLEM,
        "solutions/level_1_problem_1_sample_0_kernel.py": IN_TF32,
        "solutions/level_1_problem_2_sample_0_kernel.py": IN_TF32.replace("x + x", "x * x"),
    }
    kernels = {"solutions": str(folder / "solutions"), "cache": str(folder / "cache")}
    found = measure(python, folder, files, source=str(folder / "problems"), kernels=kernels)
    assert statuses(found) == {("L1_P1", "solution"): "ok", ("L1_P2", "solution"): "incorrect"}


@pytest.fixture(scope="module")
def python(tmp_path_factory):
    folder = tmp_path_factory.mktemp("least")
    yield install(folder)
    shutil.rmtree(folder)  # It takes 5 GB.


@pytest.mark.parametrize(
    "kind", [python_cases, built_in_cases, script, pytest_benchmarks, kernelbench]
)
def test_a_suite_is_measured_with_the_least_versions(python, tmp_path, kind):
    kind(python, tmp_path)
