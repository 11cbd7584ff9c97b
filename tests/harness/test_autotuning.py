"""What an autotuner chose before a job's turn, beside other processes, is never timed."""

import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from nightbench.records.turns import GO, READY
from scenes import wait_until

# Triton's own autotuner, with a timer that prefers another configuration while the GPU is busy.
TUNED = """
import os, pathlib, triton, triton.language as tl

os.environ["TRITON_CACHE_AUTOTUNING"] = "1"
TURN = pathlib.Path({turn!r})

def timer(call, quantiles):
    call()
    return [1 if (launched[-1] == 128) == (TURN / "turn.go").exists() else 2] * 3

configs = [triton.Config(dict(BLOCK=n)) for n in (128, 256)]

@triton.autotune(configs, key=["n"], do_bench=timer)
@triton.heuristics(dict(SEEN=lambda given: launched.append(given["BLOCK"]) or 1))
@triton.jit
def double(x, out, n, BLOCK: tl.constexpr, SEEN: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(out + at, 2 * tl.load(x + at))

launched = []

def launch(x, out):
    double[lambda meta: (1024 // meta["BLOCK"],)](x, out, 1024)
    when = "after" if (TURN / "turn.go").exists() else "before"
    (TURN / f"used {{double.best_config.kwargs['BLOCK']}} {{when}}").touch()
    return out
"""
NO_DRIVER = """
import triton
from types import SimpleNamespace
from triton.backends.compiler import GPUTarget

target = GPUTarget("cuda", 90, 32)
driver = SimpleNamespace(get_current_target=lambda: target, get_benchmarker=lambda: timer)
triton.runtime.driver.set_active(driver)
"""
WITHOUT_A_GPU = """
double.fn.fn.run = lambda *arguments, **options: None

@case(inputs=lambda rng: [rng.random(1024, "float32")], **on_numpy)
def op(x):
    return launch(x, x.copy())

op_at_import = launch(np.ones(1024, "float32"), np.ones(1024, "float32"))
"""
ON_A_GPU = """
import torch

@case(inputs=lambda rng: [rng.random(1024, "f4")], reference=lambda x: 2 * x, backends=["pytorch"])
def op(x):
    return launch(x, torch.empty_like(x))
"""
# Nothing shows before the first call that it will start Inductor.
COMPILED_LATE = """
import functools, pathlib, torch

TURN = pathlib.Path({turn!r})

@functools.cache
def compiled():
    return torch.compile(lambda x: 2 * x)

@case(inputs=lambda rng: [rng.random(1024, "f4")], reference=lambda x: 2 * x, backends=["pytorch"])
def op(x):
    out = compiled()(x)
    (TURN / ("used after" if (TURN / "turn.go").exists() else "used before")).touch()
    return out
"""


@pytest.fixture
def take_turn(run_job, write_cases, tmp_path):
    """Returns the results, what the case used, and the cache's files from before the turn."""
    turn, cache = tmp_path / "turn", tmp_path / "cache"
    turn.mkdir()

    def take(source, **settings):
        cases = write_cases(source.format(turn=str(turn)))
        with ThreadPoolExecutor() as pool:
            job = pool.submit(run_job, cases, turn=str(turn), compile_cache=str(cache), **settings)
            try:
                wait_until(lambda: job.done() or (turn / READY).exists(), 300)
                early = [path.name for path in cache.rglob("*") if path.is_file()]
            finally:
                (turn / GO).touch()
        return job.result(), {path.name for path in turn.glob("used *")}, early

    return take


@pytest.mark.parametrize(
    ("device", "case"),
    [
        ("cpu", NO_DRIVER + TUNED + WITHOUT_A_GPU),
        pytest.param("cuda", TUNED + ON_A_GPU, marks=pytest.mark.gpu),
    ],
    ids=["cpu", "cuda"],
)
def test_triton_chooses_again_in_its_turn_and_stores_no_earlier_choice(take_turn, device, case):
    results, used, early = take_turn(case, device=device)
    assert {each.status for each in results} == {"ok"}, results
    assert used == {"used 256 before", "used 128 after"}
    assert not [name for name in early if name.endswith(".autotune.json")]


@pytest.mark.gpu
def test_inductor_starts_only_in_the_turn(take_turn):
    [result], used, early = take_turn(COMPILED_LATE, device="cuda", clocks=("wall",))
    assert (result.status, used) == ("ok", {"used after"})
    assert not [name for name in early if name.endswith((".best_config", ".cubin"))]


GUARDED = """
import sys
from nightbench.harness.measuring import autotuning
from nightbench.records.job import Job

autotuning.guard(Job(suite="", source="", device="cuda", turn=sys.argv[1]), lambda: sys.exit(7))
assert "torch" not in sys.modules
import torch

torch.compile(lambda x: 2 * x)(torch.ones(4))
"""


@pytest.mark.slow
def test_a_process_gives_way_before_inductor_compiles(tmp_path):
    assert subprocess.run([sys.executable, "-c", GUARDED, tmp_path]).returncode == 7
