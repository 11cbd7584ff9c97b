"""What an edit does to the machine code of real kernels, compiled for GPUs that are not here."""

import itertools
import runpy

import pytest

from nightbench.checks.explanation import machine_code
from nightbench.checks.explanation.profiles import explain
from nightbench.checks.explanation.side import Side
from nightbench.harness.clocks import Workload
from nightbench.harness.clocks.launches import Launch
from nightbench.harness.devices import disassembly
from nightbench.harness.frameworks.base import Backend
from nightbench.harness.measuring import profiling
from nightbench.records.explanations import PROFILE
from nightbench.records.metrics import Metric
from nightbench.records.results import Kernel, Result
from triton_stand_in import compile_without_a_gpu

pytestmark = pytest.mark.slow

KERNEL = """
import torch, triton, triton.language as tl

@triton.jit
def square(x, out):
    at = tl.arange(0, 64)[:, None] * 64 + tl.arange(0, 64)[None, :]
    tile = tl.load(x + at)
    tl.store(out + at, tl.dot(tile, tile))

def launch(x=torch.ones(64, 64)):
    square[(1,)](x, x, num_warps=4)
"""
EDITS = {
    "loads narrowed from 128 to 32 bits": ("x + at", "x + at * 3"),
    "stores narrowed from 128 to 32 bits": ("out + at", "out + at * 3"),
    "new atomics": ("tl.store", "tl.atomic_add"),
    "new use of local memory": ("num_warps=4", "num_warps=1, maxnreg=64"),
    "new float64 arithmetic": (
        "tl.load(x + at)",
        "tl.exp(tl.load(x + at).to(tl.float64)).to(tl.float32)",
    ),
    "no tensor-core instructions any more": ("tile, tile", 'tile, tile, input_precision="ieee"'),
}


@pytest.fixture
def profile_of(tmp_path, monkeypatch, request):

    compile_without_a_gpu(monkeypatch, tmp_path, getattr(request, "param", 90))
    paths = (tmp_path / f"kernel{n}.py" for n in itertools.count())

    def profile_of(old="", new=""):
        assert old in KERNEL
        (path := next(paths)).write_text(KERNEL.replace(old, new))
        (launch := runpy.run_path(str(path))["launch"])()
        traced = [Launch(0, 1000, Kernel(name="square"))]
        return profiling.of_device(Backend("numpy", "cpu"), Workload.of(launch), traced)

    return profile_of


@pytest.mark.parametrize("profile_of", [80, 90, 100], indirect=True)
def test_each_edit_shows_in_the_machine_code(profile_of):
    def changes(*edit):
        return list(machine_code.changes(before, profile_of(*edit).opcodes["square"]))

    before = profile_of().opcodes["square"]
    assert changes("tl.load(x + at)", "2 * tl.load(x + at)") == []
    found = {words: changes(*edit) for words, edit in EDITS.items()}
    assert {words: each for words, each in found.items() if words not in each} == {}


def test_a_slower_kernel_says_what_changed_in_its_machine_code(profile_of):
    def side(time, *edit):
        kernels, details = (Kernel(name="square", time_us=time),), {PROFILE: profile_of(*edit)}
        return Side(
            [Result(case="op", clock="device", median_us=time, kernels=kernels, details=details)]
        )

    found = explain(side(5), side(8, "x + at", "x + at * 3"), "device", Metric.VALUE, False)
    assert [each.text for each in found.statements] == [
        "square takes 3 µs longer (loads narrowed from 128 to 32 bits)"
    ]


CUDA_CPP = """
__global__ void wide(float4* x) { x[threadIdx.x] = x[threadIdx.x + 32]; }
__global__ void narrow(float* x) { atomicAdd(x, x[threadIdx.x + 32]); }
"""


def test_one_kernel_is_read_from_a_file_of_several(tmp_path):
    nvrtc = pytest.importorskip("cuda.bindings.nvrtc")
    _, program = nvrtc.nvrtcCreateProgram(CUDA_CPP.encode(), b"k.cu", 0, [], [])
    nvrtc.nvrtcCompileProgram(program, 1, [b"-arch=sm_80"])
    nvrtc.nvrtcGetCUBIN(program, cubin := bytearray(nvrtc.nvrtcGetCUBINSize(program)[1]))
    (path := tmp_path / "k.cubin").write_bytes(cubin)
    wide, narrow = (
        disassembly.of_library(path, symbol, "8.6") for symbol in ("_Z4wideP6float4", "_Z6narrowPf")
    )
    assert list(machine_code.changes(wide, narrow)) == [
        "new atomics",
        "loads narrowed from 128 to 32 bits",
    ]
    assert not disassembly.of_library(path, "_Z6narrowPf", "9.0")
