import os
import shutil
import subprocess
import sys
from collections import Counter

import pytest


@pytest.mark.slow
def test_every_operation_at_the_small_size_on_the_cpu(run_job):
    results = run_job("nn", cases=("*_n1024",))
    assert Counter((r.backend, r.status) for r in results) == {
        ("pytorch-cpu", "ok"): 26,
        ("pytorch-cpu", "unsupported"): 8,
        ("jax-cpu", "ok"): 20,
        ("jax-cpu", "unsupported"): 14,
        ("jax-cpu-jit", "ok"): 20,
        ("jax-cpu-jit", "unsupported"): 14,
    }
    assert all("no single public call" in r.reason for r in results if r.status == "unsupported")
    assert all(r.error_ratio < 0.5 for r in results if r.status == "ok")


HONEST = """
import sys
from nightbench.harness.cases import nn
from nightbench.harness.frameworks import open_backend
from nightbench.harness.cases.prepared_case import PreparedCase
from nightbench.harness.checking.verify import Incorrect

backend, worst = open_backend(sys.argv[1], sys.argv[2]), 0
for case in (case for case in nn.cases() if case.name.endswith(sys.argv[3])):
    for seed in range(int(sys.argv[4])):
        try:
            trial = PreparedCase(case, backend, seed)
            trial.start()
        except NotImplementedError:
            break
        trial.check_again(fresh_inputs=True)
        worst = max(worst, *trial.ratios)
print(worst)
"""


@pytest.mark.slow
@pytest.mark.parametrize("framework", ["pytorch", "jax", "jax-jit"])
@pytest.mark.parametrize(("size", "seeds"), [("n1024", 16), ("n1048576", 1)])
@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def test_honest_cells_pass_for_many_seeds(framework, size, seeds, device):
    seeds = min(seeds, 4) if framework == "jax-jit" else seeds  # which compiles for each
    command = [sys.executable, "-c", HONEST, framework, device, size, str(seeds)]
    env = os.environ | {"JAX_ENABLE_X64": "1", "XLA_PYTHON_CLIENT_PREALLOCATE": "false"}
    assert 0 < float(subprocess.check_output(command, env=env)) < 0.9


@pytest.mark.slow
def test_half_precisions_are_optional_and_a_backends_failure_is_reported(run_job):
    cases = ("layer_norm_*16_n1024", "gelu_bf16_n1024")
    results = run_job("nn", cases=cases, dtypes=("f16", "bf16"), backends=("pytorch", "jax-jit"))
    assert {(r.case, r.backend) for r in results if r.status == "incorrect"} == {
        ("layer_norm_f16_n1024", "jax-cpu-jit"),
        ("layer_norm_bf16_n1024", "jax-cpu-jit"),
    }
    jitted = [r for r in results if r.backend == "jax-cpu-jit" and r.status == "ok"]
    assert [(r.peak_memory_bytes >= 2048, r.details["compile_us"] > 0) for r in jitted] == [
        (True, True)
    ]


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("g++"), reason="torch.compile needs a C++ compiler on a CPU")
def test_torch_compile_runs_when_it_is_named(run_job):
    [result] = run_job("nn", cases=("silu_f32_n1024",), backends=("pytorch-compile",))
    assert (result.backend, result.status) == ("pytorch-cpu-compile", "ok")
    assert result.details["compile_us"] > 0


@pytest.mark.gpu
def test_the_whole_suite_on_both_clocks(run_job):
    results = run_job("nn", device="cuda")
    assert Counter(r.status for r in results) == {"ok": 2 * 132, "unsupported": 2 * 72}
    assert Counter(r.details["method"] for r in results if r.status == "ok") == {
        "wall_batch": 132,
        "busy_time": 132,
    }
