"""nvcc in the harness image. Compiling needs no GPU."""

import os
import shutil

import pytest

from nightbench.tasks.execution.suite_runner import SuiteRunner
from nightbench.tasks.pin import pin
from scenes import BASE_IMAGE, CONFIG, PYTHON_SUITE, ROOT, require_base_image

pytestmark = [pytest.mark.docker, pytest.mark.fleet]


def test_the_cuda_example_compiles_in_the_image(project):
    require_base_image()
    shutil.copytree(ROOT / "examples/cuda", project.repository.path, dirs_exist_ok=True)
    project.repository.commit()
    runtime = f'kind = "container"\nbase_image = "{BASE_IMAGE}"\npip = []\nbuild_network = "host"'
    project.configure(f'[runtime]\n{runtime}\n[build]\ncommand = "make ARCH=sm_90"', CONFIG)
    night = pin(project.config, project.home, "night")
    built = SuiteRunner(project.config, project.home, night, "local").build("ops", night.pins)
    assert built.failure == ""
    program = (built.tree() / "bench").read_bytes()
    assert b".nv_fatbin" in program
    assert b"sm_90" in program


COMPILED = """
import torch
from torch.utils.cpp_extension import load_inline
from nightbench import case

SOURCE = "torch::Tensor twice(torch::Tensor x) { return x + x; }"
extension = load_inline("twice", SOURCE, functions=["twice"])
same = {"inputs": lambda rng: [rng.random(64, "float32")], "reference": lambda x: 2 * x}

@case(**same, backends=["pytorch-compile"])
def compiled(x):
    return x + x

@case(**same, backends=["pytorch"])
def inline(x):
    return extension.twice(x)
"""


@pytest.mark.skipif("NIGHTBENCH_TEST_TORCH_IMAGE" not in os.environ, reason="it installs 5 GB")
def test_the_image_runs_torch_compile_and_an_inline_extension(project):
    require_base_image()
    (project.path / "cases.py").write_text(COMPILED)
    runtime = f'kind = "container"\nbase_image = "{BASE_IMAGE}"\nbuild_network = "host"'
    suite = PYTHON_SUITE.replace('"cases.py"', '"cases.py"\ncase_timeout_s = 600')
    project.configure(f'[runtime]\n{runtime}\ncuda = ""\npip = "torch==2.11.0"', suite)
    project.cli("run", "--no-report")
    results = project.sql("SELECT case_name, status, reason FROM results ORDER BY 1")
    assert results == [("compiled", "ok", None), ("inline", "ok", None)]
