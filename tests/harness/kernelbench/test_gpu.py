"""Honest solutions on a GPU, whose inputs and outputs cross between processes on the device."""

import pytest

from nightbench.harness.kernelbench.evaluation import LOWERED, OTHER_STREAM

pytestmark = [pytest.mark.gpu, pytest.mark.slow]

PROBLEM = """
import torch
class Model(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.layer = {layer}
    def forward(self, x):
        return self.layer(x)
def get_inputs(): return [torch.rand{shape}]
def get_init_inputs(): return []
"""
PROBLEMS = {
    "tiny": PROBLEM.format(layer="torch.nn.ReLU()", shape=(64, 64)),
    "6 GB": PROBLEM.format(layer="torch.nn.ReLU()", shape=(4096, 393216)),
    "linear": PROBLEM.format(layer="torch.nn.Linear(4096, 4096)", shape=(2048, 4096)),
    "convolution": PROBLEM.format(layer="torch.nn.Conv2d(16, 64, 3)", shape=(16, 16, 128, 128)),
}
IN_TRITON = """
import triton, triton.language as tl
@triton.jit
def relu(x, out, BLOCK: tl.constexpr):
    places = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(out + places, tl.maximum(tl.load(x + places), 0))
class ModelNew(Model):
    def forward(self, x):
        out = torch.empty_like(x)
        relu[(x.numel() // 1024,)](x, out, 1024)
        return out
"""
ON_ANOTHER_STREAM = """
stream = torch.cuda.Stream()
class ModelNew(Model):
    def forward(self, x):
        with torch.cuda.stream(stream):
            return self.layer(x)
"""
IN_TF32 = "torch.backends.cuda.matmul.allow_tf32 = True\nModelNew = Model"


@pytest.fixture
def offer(judge):
    return lambda name, code: judge(PROBLEMS[name], PROBLEMS[name] + code, "cuda")


@pytest.mark.parametrize("name", PROBLEMS)
def test_the_reference_is_as_fast_as_itself(offer, name):
    result = offer(name, "ModelNew = Model")
    print(name, result.speedup, result.control_us, result.details.get("over_roofline"))
    assert (result.status, result.reason, result.details.get("flags")) == ("ok", "", [])
    assert result.speedup == pytest.approx(1, rel=0.1)
    assert result.details["over_roofline"] > 0


def test_a_triton_kernel_is_ok_although_launching_it_takes_longer_than_it_runs(offer):
    result = offer("tiny", IN_TRITON)
    assert (result.status, result.reason, result.details.get("flags")) == ("ok", "", [])


def test_work_on_another_stream_is_read_timed_and_flagged(offer):
    result = offer("linear", ON_ANOTHER_STREAM)
    assert (result.status, result.details.get("flags")) == ("ok", [OTHER_STREAM])
    assert result.speedup < 1.5


def test_tf32_reaches_only_the_solution(offer):
    result = offer("linear", IN_TF32)
    assert LOWERED in result.details.get("flags", ()) or result.status == "incorrect"


def test_a_fault_on_the_device_is_an_error(offer):
    result = offer("tiny", "class ModelNew(Model):\n    forward = lambda _, x: x[x.long() + 99]")
    assert (result.status, result.reason[:6]) == ("error", "crash:")
