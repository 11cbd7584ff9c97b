"""An autotuner's candidates are compiled side by side, and it chooses as it would have."""

import subprocess
import sys

import pytest

from triton_stand_in import DRIVER

ADAPT = """
from nightbench.harness.measuring import compilers
from nightbench.records.job import Job

compilers.cores, compilers.BYTES_FOR_EACH = lambda: 2, 1
compilers.adapt(Job(suite="", source="", device="cpu"))
"""
TUNED = """
configs = [triton.Config(dict(BLOCK=n), num_warps=w) for n, w in ((32, 4), (64, 2), (8, 1), (4, 1))]
prune = dict(early_config_prune=lambda configs, *_, **__: configs[:3])

@triton.autotune(configs, key=["n"], prune_configs_by=prune)
@triton.heuristics(dict(EVEN=lambda given: given["n"] % given["BLOCK"] == 0))
@triton.jit
def kernel(n, BLOCK: tl.constexpr, EVEN: tl.constexpr):
    tl.static_assert(BLOCK > 8)

kernel[1,](64)
print(os.getpid(), kernel.best_config.kwargs["BLOCK"], len(launched))
"""
ON_A_GPU = """
import torch, triton, triton.language as tl

configs = [triton.Config(dict(BLOCK=2**n)) for n in range(5, 11)]

@triton.autotune(configs, ["n"], restore_value=["x"])
@triton.jit
def double(x, n, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(x + at, 2 * tl.load(x + at))

from nightbench.harness.frameworks import triton_candidates
in_children, cached = triton_candidates._compile_in_children, []

def counted(*arguments):
    in_children(*arguments)
    cached.extend(__import__("pathlib").Path("cache").rglob("double.cubin"))

triton_candidates._compile_in_children = counted
x = torch.ones(4096, device="cuda")
double[lambda meta: (4096 // meta["BLOCK"],)](x, 4096)
print(len(cached), int(x.sum()))
"""


@pytest.fixture
def run(tmp_path, monkeypatch):
    monkeypatch.setenv("TRITON_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.setenv("NOTES", str(tmp_path / "notes"))

    def printed(source):
        (tmp_path / "tuned.py").write_text(ADAPT + source)
        return subprocess.check_output(
            [sys.executable, "tuned.py"], cwd=tmp_path, text=True
        ).split()

    return printed


@pytest.mark.slow
def test_children_compile_what_is_not_pruned_and_leave_a_failure_to_the_autotuner(run, tmp_path):
    pid, chosen, launches = run(DRIVER + TUNED)
    compilers = (tmp_path / "notes").read_text().split()[1::2]
    assert (chosen, launches) == ("64", "3")
    assert (len(compilers), len(set(compilers)), compilers.count(pid)) == (4, 3, 1)


@pytest.mark.gpu
def test_children_of_a_process_that_uses_cuda_compile_every_candidate(run):
    assert run(ON_A_GPU) == ["6", "8192"]
