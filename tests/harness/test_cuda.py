from statistics import median

import pytest

from scenes import ROOT

pytestmark = pytest.mark.gpu

CASES = """
import torch

doubles = dict(inputs=lambda rng: [rng.random(4096, dtype="float32")], reference=lambda x: 2 * x)

@case(**doubles)
def breaks_the_context(x):
    return x[torch.full((8,), 10**9, device=x.device)]

@case(**doubles)
def too_large(x):
    return x.new_empty(2**40)

@case(**doubles)
def synchronises(x):
    return 2 * x + 0 * torch.rand_like(x).sum().item()

@case(inputs=doubles["inputs"])
def launches_nothing(x):
    return x.view(-1)

@case(**doubles, backends=["pytorch", "numpy"])
def plain(x):
    return x + x
"""


def test_cases_that_break_the_context_cost_no_other(write_cases, run_job):
    results = run_job(write_cases(CASES), device="cuda")
    assert {r.backend for r in results} == {"pytorch-cuda"}
    outcomes = {(r.case, r.clock): r.details.get("method", r.reason.split(":")[0]) for r in results}
    assert outcomes == {
        ("breaks_the_context", "wall"): "crash",
        ("breaks_the_context", "device"): "crash",
        ("too_large", "wall"): "out of memory",
        ("too_large", "device"): "out of memory",
        ("synchronises", "wall"): "wall_batch",
        ("synchronises", "device"): "busy_time",
        ("launches_nothing", "wall"): "wall_batch",
        ("launches_nothing", "device"): "the call launches no kernel",
        ("plain", "wall"): "wall_batch",
        ("plain", "device"): "busy_time",
    }
    plain = next(r for r in results if (r.case, r.clock) == ("plain", "wall"))
    assert plain.details["calls_per_sample"] == 16


TENSORS = """
import itertools, torch

doubles = dict(inputs=lambda rng: [torch.randn(8, 64, device="cuda")], reference=lambda x: 2 * x)
answers, count = {}, itertools.count()
replayed = torch.compile(lambda x: x + x, backend="cudagraphs")

@case(**doubles, stress=True)
def honest(x):
    return x + x

@case(inputs=doubles["inputs"], reference=lambda x: np.add(x, x))
def with_a_numpy_reference(x):
    return x + x

@case(**doubles)
def with_graphs_of_its_own(x):
    return replayed(x)

@case(**doubles)
def zeroes(x):
    return x.zero_()

@case(**doubles)
def downcasts(x):
    return (x + x).half()

@case(**doubles)
def remembers(x):
    return answers.setdefault(x.data_ptr(), x + x) + 0

@case(**doubles)
def is_sometimes_slow(x):
    torch.cuda._sleep(10_000_000 * (3 if next(count) % 7 < 2 else 1))
    return x + x
"""


def test_tensors_on_the_gpu_are_checked_on_both_clocks(write_cases, run_job):
    results = run_job(write_cases(TENSORS), device="cuda", case_timeout_s=30)
    wall, device = ({r.case: r for r in results if r.clock == c} for c in ("wall", "device"))
    for cells in (wall, device):
        for name in ("honest", "with_a_numpy_reference", "with_graphs_of_its_own"):
            assert (cells[name].status, cells[name].reason) == ("ok", "")
        assert "input 0 has been changed" in cells["zeroes"].reason
        assert "is float16" in cells["downcasts"].reason
        assert "its answer to the earlier values" in cells["remembers"].reason
    samples = device["is_sometimes_slow"].samples_us
    assert max(samples) > 2 * min(samples)


JAX_ARRAYS = """
import itertools, jax, jax.numpy as jnp

doubles = dict(
    inputs=lambda rng: [{"x": jax.random.normal(jax.random.key(0), (8, 64), "float32")}],
    reference=lambda tree: 2 * tree["x"],
)
answers, count = {}, itertools.count()

@case(**doubles, backends=["jax", "jax-jit"])
def honest(tree):
    return tree["x"] + tree["x"]

@case(**doubles, backends=["jax"])
def remembers(tree):
    return answers.setdefault(id(tree["x"]), 2 * tree["x"])

@case(**doubles, backends=["jax"])
def tires(tree):
    return tree["x"] * (2 if next(count) < 3 else 3)
"""


def test_jax_arrays_on_the_gpu_are_checked_on_the_device_clock(write_cases, run_job):
    *eager, jitted = run_job(write_cases(JAX_ARRAYS), device="cuda", clocks=("device",))
    honest, remembers, tires = eager
    assert [(r.status, r.details["method"]) for r in (honest, jitted)] == [("ok", "busy_time")] * 2
    assert "its answer to the earlier values" in remembers.reason
    assert "in a timed call" in tires.reason


STREAMS = """
import torch, triton, triton.language as tl

doubles = dict(inputs=lambda rng: [rng.random(2**22, dtype="float32")], reference=lambda x: 2 * x)
side = torch.cuda.Stream()

@triton.jit
def double(x, out, BLOCK: tl.constexpr):
    places = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(out + places, 2 * tl.load(x + places))

@case(**doubles)
def in_triton(x):
    out = torch.empty_like(x)
    double[(len(x) // 1024,)](x, out, 1024)
    return out

@case(**doubles)
def on_a_side_stream(x):
    with torch.cuda.stream(side):
        torch.cuda._sleep(200_000)
    return x + x

@case(**doubles)
def on_the_default_stream(x):
    with torch.cuda.stream(torch.cuda.default_stream()):
        torch.cuda._sleep(200_000)
    return x + x

@case(**doubles, bytes=2**40)
def impossible(x):
    return x + x

@case(**doubles)
def on_the_host(x):
    return (x + x).cpu()
"""


def test_every_stream_counts_and_an_impossible_time_is_flagged(write_cases, run_job):
    results = run_job(
        write_cases(STREAMS), device="cuda", clocks=("device",), caches=("hot", "cold")
    )
    hot, cold = ({r.case: r for r in results if r.cache == cache} for cache in ("hot", "cold"))
    [kernel] = hot["in_triton"].kernels
    assert (kernel.name, kernel.grid, kernel.block) == ("double", (4096, 1, 1), (128, 1, 1))
    assert (kernel.registers > 0, kernel.spills) == (True, 0)
    assert [each.name for each in cold["in_triton"].kernels] == ["double"]
    assert hot["in_triton"].peak_memory_bytes == 2**24
    assert hot["in_triton"].control_us > 0
    assert cold["in_triton"].control_us is None
    for name in ("on_a_side_stream", "on_the_default_stream"):
        # The sleep is a count of cycles, which no GPU runs at 4 GHz.
        assert min(hot[name].samples_us + cold[name].samples_us) > 50
    assert (hot["impossible"].tainted, hot["in_triton"].tainted) == (True, False)
    assert "not on the device" in hot["on_the_host"].reason


BUSY = """
import torch

draw = dict(inputs=lambda rng: [torch.ones(1024, device="cuda")])
side = torch.cuda.Stream()

def sleep():
    torch.cuda._sleep(200_000)

@case(**draw)
def once(x):
    sleep()

@case(**draw)
def waits_for_the_host(x):
    sleep()
    x[0].item()
    time.sleep(0.002)
    sleep()

@case(**draw)
def overlaps(x):
    with torch.cuda.stream(side):
        torch.cuda._sleep(2_000_000)
    sleep()

@case(**draw)
def round_trip(x):
    return x.cpu().cuda()

class SlowBackward(torch.autograd.Function):
    forward = staticmethod(lambda ctx, x: x.clone())
    backward = staticmethod(lambda ctx, fed: sleep() or fed)

@case(**draw, reference=lambda x: 1 * x, passes=["forward", "backward"])
def in_autograds_thread(x):
    return SlowBackward.apply(x)

def profiled(rng):
    with torch.profiler.profile():
        return draw["inputs"](rng)

@case(inputs=profiled)
def with_torchs_profiler_before(x):
    sleep()
"""


def test_the_device_clock_is_the_time_that_the_gpu_is_busy(run_cases):
    results = run_cases(BUSY, device="cuda", clocks=("device",))
    sleeps = {
        name: median(r.samples_us) / median(results["once"].samples_us)
        for name, r in results.items()
    }
    assert sleeps["waits_for_the_host"] == pytest.approx(2, abs=0.1)
    assert sleeps["with_torchs_profiler_before"] == pytest.approx(1, abs=0.02)
    assert sleeps["overlaps"] == pytest.approx(10, abs=0.4)
    assert sleeps["in_autograds_thread[pass=forward]"] < 0.1
    assert sleeps["in_autograds_thread[pass=backward]"] == pytest.approx(1, abs=0.1)
    counts = {
        name: (r.launches, r.synchronisations, r.bytes_to_host, r.bytes_from_host)
        for name, r in results.items()
    }
    assert counts["once"] == (1, 0, 0, 0)
    assert counts["waits_for_the_host"] == (3, 1, 4, 0)
    assert counts["round_trip"] == (2, 2, 4096, 4096)


OTHER_LIBRARIES = """
import cupy, jax

@case(inputs=lambda rng: [cupy.asarray(rng.random(4096))], reference=lambda x: 2 * x)
def in_cupy(x):
    return x + x

@case(inputs=lambda rng: [rng.random(2**20)], reference=lambda x: x, backends=["jax"])
def through_the_host(x):
    return jax.device_put(np.array(x + 0))
"""


def test_cupy_kernels_and_jax_copies_count(run_cases):
    pytest.importorskip("cupy")
    results = run_cases(OTHER_LIBRARIES, device="cuda", clocks=("device",))
    assert [(r.status, r.reason) for r in results.values()] == [("ok", "")] * 2
    assert results["in_cupy"].launches == 1
    assert results["through_the_host"].bytes_to_host == 2**23


@pytest.mark.parametrize("example", ["transformer", "swiglu"])
def test_the_training_examples(run_job, example):
    results = run_job(str(ROOT / f"examples/training/{example}.py"), device="cuda")
    assert [(r.case, r.reason) for r in results if r.status != "ok"] == []
    assert all(r.kernels for r in results if r.clock == "device")
