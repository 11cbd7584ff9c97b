"""A run gives its turn up only for work on the host, and never while anything is timed."""

import os
import subprocess
import sys
from contextlib import nullcontext
from types import SimpleNamespace

import pytest

from nightbench.harness.measuring import giving_way
from nightbench.harness.processes import spare_cores
from nightbench.harness.processes.turns import Turn
from nightbench.records.turns import CROWDED, GO, IDLE, PIDS
from triton_stand_in import DRIVER

JOIN = """
import os, pathlib, sys
from nightbench.harness.measuring import compilers, giving_way
from nightbench.records.job import Job

job = Job(suite="", source=__file__, device=sys.argv[1], turn=os.getcwd(), gives_way=True)
giving_way.join(job)
compilers.cores, compilers.BYTES_FOR_EACH = lambda: 2, 1
compilers.adapt(job)

def say(what):
    print(what, "in turn" if os.path.exists("turn.go") else "idle", flush=True)
"""


@pytest.fixture
def said(tmp_path):
    """What a program has said, each line once."""

    def run(source, device="cpu"):
        (tmp_path / GO).touch()
        for folder, name in (("ours", "library"), ("installed", "package")):
            (tmp_path / folder).mkdir()
            (tmp_path / folder / f"{name}.py").write_text("import __main__; __main__.say(__name__)")
        (program := tmp_path / "ours/program.py").write_text(JOIN + source)
        env = {**os.environ, "NOTES": "notes", "TRITON_CACHE_DIR": str(tmp_path / "triton")}
        env["TORCHINDUCTOR_CACHE_DIR"] = str(tmp_path / "inductor")
        command = [sys.executable, program, device]
        printed = subprocess.check_output(command, cwd=tmp_path, env=env, text=True)
        return list(dict.fromkeys(printed.splitlines()))

    return run


def test_it_is_idle_in_the_import_of_a_package_and_not_of_the_measured_code(said):
    source = "sys.path.append(os.path.abspath('installed'))\nimport package, library"
    assert said(source) == ["package idle", "library in turn"]


TRITON = """
note = lambda *_: say("compile")
timer = lambda call, quantiles: [call(), say("tune"), [1] * 3][-1]

@triton.jit
def plain(n):
    pass

@triton.autotune([triton.Config({}, num_warps=n) for n in (1, 2)], key=["n"])
@triton.jit
def tuned(n):
    pass

plain[1,](8)
say("launch")
tuned[1,](8)
"""


@pytest.mark.slow
def test_it_is_idle_while_triton_compiles_and_not_while_that_tunes(said):
    assert said(DRIVER + TRITON) == ["compile idle", "launch in turn", "tune in turn"]


INDUCTOR = """
import torch, torch._inductor.config
from torch._dynamo.comptime import comptime
from torch._inductor.runtime.benchmarking import benchmarker

def in_inductor(graph):
    say("inductor")
    benchmarker.benchmark_cpu(lambda: say("tune"), 1, 1)

def step(x):
    comptime(lambda _: say("dynamo"))
    return x @ x

torch._inductor.config.cpp.vec_isa_ok = False  # Finding out takes seconds.
torch._inductor.config.post_grad_custom_post_pass = in_inductor
x = torch.ones(4, 4, device=sys.argv[1])
assert torch.compile(step)(x).sum() == 64
torch.compile(step, backend=lambda graph, _: say("another compiler") or graph)(x)
"""


@pytest.mark.slow
@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def test_it_is_idle_in_torch_compile_and_not_while_that_times_kernels(said, device):
    expected = ["dynamo idle", "inductor idle", "tune in turn", "another compiler in turn"]
    assert said(INDUCTOR, device) == expected


@pytest.mark.parametrize("pid", [os.getpid(), 1], ids=["on the host", "in a container"])
def test_a_process_leaves_the_gpu_quiet_and_tells_its_id(tmp_path, monkeypatch, pid):
    listed, done, state = {7}, [], SimpleNamespace(is_short=False, is_capturing=False)
    device = SimpleNamespace(
        is_gpu=True, processes=lambda: frozenset(listed), memory_is_short=lambda: state.is_short
    )
    cuda = SimpleNamespace(
        is_initialized=lambda: pid in listed,
        is_current_stream_capturing=lambda: state.is_capturing,
        memory_reserved=lambda: 2**35,
        memory_allocated=lambda: 2**20,
        synchronize=lambda: done.append("synchronise"),
        empty_cache=lambda: done.append("empty"),
    )
    monkeypatch.setitem(sys.modules, "torch.cuda", cuda)
    monkeypatch.delitem(sys.modules, "jax", raising=False)
    gpu = giving_way._Gpu(device, tmp_path)
    gpu.note_others()
    assert (gpu.leave(), done) == (True, [])
    listed.add(pid)
    state.is_capturing = True
    assert (gpu.leave(), done) == (False, [])
    state.is_capturing = False
    assert (gpu.leave(), done) == (True, ["synchronise", "empty"])
    assert (tmp_path / PIDS).read_text().split() == [str(pid)]
    state.is_short = True
    assert not gpu.leave()


MEMORY = """
import torch
from nightbench.harness.processes.turns import TURN

def leave(why):
    with TURN.idle():
        say(why)

total = torch.cuda.get_device_properties(0).total_memory
held = torch.empty(int(0.6 * total), dtype=torch.uint8, device="cuda")
leave("holding")
del held
leave("freed")
assert torch.cuda.memory_reserved() < total / 10
with torch.cuda.graph(torch.cuda.CUDAGraph()):
    leave("capturing")
try:
    torch.empty(2 * total, dtype=torch.uint8, device="cuda")
except torch.OutOfMemoryError:
    pass
"""


@pytest.mark.gpu
def test_it_keeps_a_gpu_that_it_fills_or_captures_and_reports_a_lack_of_memory(said, tmp_path):
    assert said(MEMORY, "cuda") == ["holding in turn", "freed idle", "capturing in turn"]
    assert (tmp_path / CROWDED).exists()


@pytest.mark.parametrize(
    ("can_leave", "is_timing", "is_shared", "is_idle"),
    [
        (True, False, False, True),
        (False, False, False, False),
        (True, True, False, False),
        (True, False, True, False),
    ],
)
def test_what_keeps_the_turn(tmp_path, can_leave, is_timing, is_shared, is_idle):
    (tmp_path / GO).touch()
    first, second = Turn(), Turn()
    for each in (first, second):
        each.join(tmp_path, lambda: can_leave)
    if is_shared:
        second.take()
    with second.idle():
        assert (tmp_path / GO).exists()
    with first.kept() if is_timing else nullcontext(), first.idle():
        assert (tmp_path / IDLE).exists() == is_idle
    assert (tmp_path / GO).exists()


@pytest.mark.skipif(len(os.sched_getaffinity(0)) < 2, reason="it needs two cores")
def test_work_beside_a_timing_keeps_off_the_reserved_cores(monkeypatch):
    monkeypatch.setattr(spare_cores, "RESERVED", 1)
    every = os.sched_getaffinity(0)
    with spare_cores.on_spare_cores(len(every)):
        assert len(os.sched_getaffinity(0)) == len(every) - 1
    assert os.sched_getaffinity(0) == every


@pytest.mark.slow
def test_large_weights_are_as_random_as_torchs_and_the_same_on_any_number_of_cores(monkeypatch):
    import torch

    from nightbench.harness.frameworks import torch_weights

    monkeypatch.setattr(torch_weights, "LEAST_SIZE", 2**16)
    monkeypatch.setattr(torch_weights, "BLOCK_SIZE", 2**13)

    def filled(name, rows=512, cores=0, is_timed=False, **options):
        init = SimpleNamespace(**vars(torch.nn.init))
        if cores:
            torch_weights.adapt(init, lambda: cores, nullcontext, lambda: is_timed)
        torch.manual_seed(0)
        return getattr(init, name)(torch.nn.Parameter(torch.zeros(rows, 256)), **options).detach()

    for name, options in (
        ("kaiming_uniform_", {"a": 2}),
        ("normal_", {"std": 3}),
        ("uniform_", {}),
    ):
        own, ours = filled(name, **options), filled(name, cores=3, **options)
        assert torch.equal(ours, filled(name, cores=1, **options))
        assert not torch.equal(ours, own)
        assert len(ours.unique(dim=0)) == len(ours)
        assert float(ours.std()) == pytest.approx(float(own.std()), rel=0.02)
    for left in ({"rows": 8}, {"mode": "fan_out"}, {"is_timed": True}):
        assert torch.equal(*(filled("kaiming_uniform_", cores=n, **left) for n in (0, 2)))
