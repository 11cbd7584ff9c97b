"""What one call does, and the trace that the device clock reads."""

import ctypes
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from nightbench.harness.clocks.launches import (
    Launch,
    Traced,
    between_marks,
    busy_us,
    outermost,
    per_call,
)
from nightbench.harness.devices.cuda import cupti
from nightbench.records.results import Kernel

DRAW = 'draw = dict(inputs=lambda rng: [rng.random(8, "float32")])\n'
CALLS = """
def helper(x):
    return abs(x)

@case(**draw, backends=["numpy"], params={"n": [1, 4]})
def calls(x, n):
    for _ in range(n):
        helper(x)
"""
FRAMEWORKS = """
import itertools, jax, torch

@case(**draw)
def operators(x):
    return torch.nn.functional.softmax(x + x, 0) + x

traces = itertools.count()

@case(**draw)
def slow_in_most_traces(x):
    if torch.autograd._profiler_enabled() and next(traces) % 8 != 5:
        torch.ones(2**22)
    return x.cos()

@case(**draw, backends=["jax-jit"])
def fused(x):
    return x * x + 1

@case(**draw, backends=["jax"])
def recompiles(x):
    return jax.jit(lambda x: x + 1)(x)

@case(**draw)
def calls_an_extension(x):
    method = torch._C.Graph().inputs
    return method() and x

@case(**draw)
def recompiles_in_torch(x):
    torch.compiler.reset()
    return torch.compile(torch.neg, backend="eager")(x)
"""


def test_calls_are_counted(run_cases):
    results = run_cases(DRAW + CALLS)
    counted = [
        (results[f"calls[n={n}]"].python_calls, results[f"calls[n={n}]"].c_calls) for n in (1, 4)
    ]
    assert counted == [(2, 1), (5, 4)]


@pytest.mark.slow
def test_operators_and_compilations_are_counted(run_cases):
    results = run_cases(DRAW + FRAMEWORKS)
    operators = results["operators"]
    assert {k.name: k.launches for k in operators.kernels} == {"aten::add": 2, "aten::softmax": 1}
    assert (operators.launches, operators.compilations) == (3, 0)
    assert [kernel.name for kernel in results["slow_in_most_traces"].kernels] == ["aten::cos"]
    assert (results["fused"].launches, results["fused"].compilations) == (1, 0)
    assert results["calls_an_extension"].python_calls == 1
    assert results["recompiles"].compilations == results["recompiles_in_torch"].compilations == 1


def launch(start, end, name="k"):
    return Launch(start * 1000, end * 1000, Kernel(name=name))


def test_overlap_counts_once_and_gaps_never():
    launches = [launch(500, 510), launch(1, 11), launch(2, 4), launch(8, 15)]
    assert busy_us(launches) == 24
    assert outermost(launches) == [launch(1, 11), launch(8, 15), launch(500, 510)]


def test_work_belongs_to_the_stretch_in_which_it_was_queued():
    early, late = launch(1, 2), launch(90, 99)
    queued = [(5, early), (12, late), (31, early)]
    assert between_marks([10, 20, 30], queued, [25, 26, 40]) == [Traced([late], 0), Traced([], 2)]


def test_kernels_are_summed_per_call_with_the_slowest_first():
    trace = [launch(0, 1), launch(1, 2), launch(2, 7, "big")] * 2
    assert per_call([trace] * 5, calls=2) == {
        "launches": 3,
        "kernels": (Kernel(name="big", time_us=5), Kernel(name="k", time_us=2, launches=2)),
    }


RECORDS = r"""
#include <stdio.h>
#include <cupti_activity.h>
#define PUT(it) fwrite(&it, sizeof it, 1, stdout); fwrite(gap, 512 - sizeof it, 1, stdout)
#define KIND(name) .kind = CUPTI_ACTIVITY_KIND_##name
int main(int count, char **arguments) {
    static char gap[512];
    CUpti_ActivityKernel9 kernel = {KIND(CONCURRENT_KERNEL), .start = 10, .end = 20,
        .gridX = 1, .gridY = 2, .gridZ = 3, .blockX = 4, .blockY = 5, .blockZ = 6,
        .registersPerThread = 32, .localMemoryPerThread = 8,
        .correlationId = 10, .staticSharedMemory = 7, .dynamicSharedMemory = 100};
    sscanf(arguments[1], "%p", (void **) &kernel.name);
    CUpti_ActivityMemcpy5 copy = {KIND(MEMCPY), .start = 30, .end = 40,
        .copyKind = CUPTI_ACTIVITY_MEMCPY_KIND_DTOH, .bytes = 64, .correlationId = 11};
    CUpti_ActivityMemset4 set = {KIND(MEMSET), .start = 50, .end = 60, .value = 2,
        .correlationId = 12};
    CUpti_ActivityAPI wait = {KIND(RUNTIME), .start = 70, .correlationId = 9,
        .cbid = CUPTI_RUNTIME_TRACE_CBID_cudaStreamSynchronize_v3020};
    CUpti_ActivityAPI other = {KIND(RUNTIME), .start = 80, .correlationId = 10,
        .cbid = CUPTI_RUNTIME_TRACE_CBID_cudaMemcpyAsync_v3020};
    PUT(kernel); PUT(copy); PUT(set); PUT(wait); PUT(other);
}
"""


def test_records_are_read_as_nvidias_header_lays_them_out(tmp_path):
    headers = [h for folder in sys.path for h in Path(folder).glob("nvidia/*/include/cupti.h")]
    if not (headers and shutil.which("cc")):
        pytest.skip("needs CUPTI's headers and a C compiler")
    (tmp_path / "records.c").write_text("#include <cupti_runtime_cbid.h>\n" + RECORDS)
    folders = [headers[0].parent, *headers[0].parents[3].glob("triton/backends/nvidia/include")]
    build = ["cc", *(f"-I{folder}" for folder in folders), "records.c", "-o", "records"]
    subprocess.run(build, cwd=tmp_path, check=True)
    name = ctypes.create_string_buffer(b"_Z5scalePfi")
    written = subprocess.check_output([tmp_path / "records", hex(ctypes.addressof(name))])
    trace = cupti.Trace()
    for offset in range(0, len(written), 512):
        cupti.tracer()._read(memoryview(written), offset, trace)
    kernel = Kernel(
        name="scale(float*, int)",
        grid=(1, 2, 3),
        block=(4, 5, 6),
        registers=32,
        shared_memory_bytes=107,
        local_memory_bytes=8,
    )
    assert trace.launches == [
        Launch(10, 20, kernel, correlation=10),
        Launch(30, 40, Kernel(name="Memcpy DtoH"), bytes_to_host=64, correlation=11),
        Launch(50, 60, Kernel(name="Memset"), correlation=12),
    ]
    assert (trace.waits, trace.calls) == ({9: 70}, {9: 70, 10: 80})
