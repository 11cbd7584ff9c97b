"""Scripts that use Triton's and torch's timers, unchanged."""

import json
import shutil

import pytest

from nightbench.checks.history.context import environment_changes
from nightbench.home import load
from nightbench.records.job import Checks
from nightbench.records.runs import Run
from nightbench.warehouse.result_file import MANIFEST_NAME
from scenes import body

SETTINGS = 'kind = "script"\ncommand = "python benchmarks/speed.py"\n'
HEAD = "import numpy as np, mylib\nfrom triton.testing import do_bench, do_bench_cudagraph\n"

SWEEP = """
from dataclasses import dataclass
from triton.testing import do_bench

@dataclass
class Input:
    provider: str
    extra: dict

def time_it(call, provider, rep=10, baseline=None):
    return do_bench(call, rep=rep, quantiles=[0.5, 0.2, 0.8])

def sweep(make, sizes, providers, x_label, results):
    middle = None
    for n, size in enumerate(sizes):
        for provider in providers:
            call = make(Input(provider, {"size": size}))
            middle, low, high = time_it(call, provider, baseline=middle)
            assert 0 < low <= middle <= high
            results[provider] = f"{middle:.2f}"
"""
USES_SWEEP = """
import sweep

def make(given):
    x = np.ones((given.extra["size"], 3), "float16")
    return lambda: mylib.double(x)

sweep.sweep(make, SIZES, ["ours", "theirs"], "Size", {})
open("benchmarks/table.csv", "a").write("a row")
open("mylib/__init__.py", "a").write("spoilt")
"""


def script(suite, source, more="", **files):
    files = {f"benchmarks/{name}.py": text for name, text in files.items()}
    return suite.set_up(SETTINGS + more, {"benchmarks/speed.py": HEAD + source, **files})


GENERATES = """
import os, sys, tempfile

def generate(name, folder, source):
    os.makedirs(folder, exist_ok=True)
    open(f"{folder}/{name}.py", "w").write(source)
    sys.path.append(folder)
    __import__(name)

generate("anywhere", tempfile.mkdtemp(dir=os.environ["ELSEWHERE"]), "SAME = 1")
generate("compiled", os.environ["TORCHINDUCTOR_CACHE_DIR"], f"BUILD = {os.getpid()}")
generate("extension", os.environ["XDG_CACHE_HOME"], f"BUILD = {os.getpid()}")
sys.path.append(os.environ["ELSEWHERE"])
import helper
do_bench(lambda: mylib.double(1))
"""


@pytest.mark.slow
def test_only_an_edit_changes_the_suite_and_no_file_that_a_run_makes(suite, project, tmp_path):
    env = {"ELSEWHERE": tmp_path, "XDG_CACHE_HOME": tmp_path / "cache"}
    settings = "".join(f"{name} = '{value}'\n" for name, value in env.items())
    script(suite, GENERATES, f"[build.env]\n{settings}[detection]\nconfirm_budget_s = 0\n")
    for version in (1, 1, 22):
        (tmp_path / "helper.py").write_text(f"VERSION = {version}")
        project.cli("run", "--no-report")
    assert project.sql("SELECT count(*) FROM results WHERE status = 'ok'") == [(3,)]
    runs = [load(path, Run) for path in project.home.runs.glob(f"*/{MANIFEST_NAME}")]
    first, second, third = sorted(runs, key=lambda run: run.measured_at)
    assert environment_changes(first, second) == ()
    assert environment_changes(second, third) == (f"file {tmp_path}/helper.py changed",)
    assert not any("sitecustomize" in key for key in third.environment)


def test_names_come_from_the_call_and_not_from_which_others_ran(suite):
    script(suite, USES_SWEEP.replace("SIZES", "[8, 16]"), sweep=SWEEP)
    both = suite.run()
    assert (suite.failure, len(both)) == ("", 4)
    name = "speed: mylib.double(x)[size=16,provider=theirs,x=16x3 float16]"
    assert both[name].details["params"]["size"] == 16
    assert (both[name].status, both[name].python_calls) == ("ok", 2)
    assert not (suite.built.tree() / "benchmarks/table.csv").exists()
    assert "spoilt" not in (suite.built.tree() / "mylib/__init__.py").read_text()
    script(suite, USES_SWEEP.replace("SIZES", "[16]"), sweep=SWEEP)
    assert list(suite.run()) == list(both)[2:]


def test_each_call_of_a_timer_is_a_case_and_repeated_names_are_numbered(suite):
    source = """
from argparse import Namespace
x, y, steps = np.ones(4), np.ones(4), [1]
def bench(given, options):
    return do_bench(lambda: mylib.double(given))
bench(x, Namespace(hf_token="swordfish")), bench(y, {"login": "hf_" + 34 * "x"})
def step(): [mylib.double(1) for _ in steps]
assert type(do_bench(step)) is float
steps.append(2)
assert len(do_bench(step, return_mode="all")) > 4
do_bench_cudagraph(step)
for call in [lambda: mylib.double(2), lambda: mylib.double(3)]:
    do_bench(call)
"""
    script(suite, source)
    found = suite.run()
    assert {name: each.status for name, each in found.items()} == {
        "speed: mylib.double(given)[given=4 float64]": "ok",
        "speed: mylib.double(given)[given=4 float64] #2": "ok",
        "speed: step": "ok",
        "speed: step #2": "ok",
        "speed: step[timer=cudagraph]": "ok",
        "speed: mylib.double(2)[call=mylib.double(2)]": "ok",
        "speed: mylib.double(3)[call=mylib.double(3)]": "ok",
    }
    [again] = suite.run(cases=("speed: step #2",)).values()
    assert again.python_calls == found["speed: step"].python_calls + 1


@pytest.mark.slow
def test_two_processes_of_one_command_number_their_cases_in_turn(suite):
    twice = SETTINGS.replace('.py"', '.py; python benchmarks/speed.py"')
    suite.set_up(twice, {"benchmarks/speed.py": HEAD + "do_bench(lambda: mylib.double(1))"})
    assert list(suite.run()) == ["speed: mylib.double(1)", "speed: mylib.double(1) #2"]


LONG_NAMES = """
def run(kernel_name, hidden_size, operation_mode, kernel_provider, x):
    setup_out = (np.ones((x, 3)),)
    forward_fn = lambda given: mylib.double(given) if kernel_provider == "ours" else given
    if operation_mode == "forward":
        do_bench(lambda: forward_fn(*setup_out))
    else:
        do_bench(lambda: forward_fn(*setup_out).sum())
for operation_mode in ("forward", "full"):
    for kernel_provider in ("ours", "numpy"):
        run("residual", 4096, operation_mode, kernel_provider, 8)
"""


@pytest.mark.slow
def test_people_see_and_type_short_names_which_outlast_an_edit(project, suite):
    ignored = '[[detection.overrides]]\ncases = ["*kernel_provider=numpy*"]\nignore = true\n'
    script(suite, LONG_NAMES, ignored)
    project.cli("run", "--no-report")
    edited = LONG_NAMES.replace("setup_out", "inputs").replace("forward_fn", "f")
    edited = edited.replace(", x):", ", x, eps=0.5):").replace("kernel_name", "label")
    raises = "def double(x):\n    raise ValueError\n"
    script(suite, edited, ignored)
    guilty = project.repository.commit({"mylib/__init__.py": raises})
    assert f"caused by {guilty[:10]}" in project.cli("run", "--no-report").stdout
    names = [f"speed[{mode},{who}]" for mode in ("forward", "full") for who in ("numpy", "ours")]
    query = "SELECT case_name, count(*), count(DISTINCT line_no) FROM results GROUP BY 1 ORDER BY 1"
    assert project.sql(query) == [(name, 2, 1) for name in names]
    [email] = project.emails()
    assert ("speed[full,ours]" in body(email), "hidden_size" in body(email)) == (True, False)
    project.cli("rebuild")
    assert project.sql(query) == [(name, 2, 1) for name in names]
    shutil.rmtree(project.home.root)  # as for a pull request, which has no history
    options = "--case", names[1], "--format", "json"
    [row] = json.loads(project.cli("compare", "main~1", "main", *options).stdout)
    assert (row["case_name"], row["verdict"]) == (names[1], "error")


def test_a_script_that_calls_no_timer_says_so(suite):
    suite.set_up(SETTINGS, {"benchmarks/speed.py": "import mylib"})
    suite.run()
    assert suite.failure.startswith(
        "missing: the suite ran, and measured nothing: it calls no timer"
    )


def test_a_case_that_fails_hangs_or_crashes_spares_the_others(suite):
    source = """
import os, time
def raises(): raise ValueError("no")
def hangs(): time.sleep(60)
def crashes(): os.abort()
def works(): return mylib.double(1)
do_bench(raises), do_bench(hangs), do_bench(crashes), do_bench(works)
raise KeyError("afterwards")
"""
    script(suite, source, "case_timeout_s = 1")
    reasons = [each.reason for each in suite.run().values()]
    assert reasons[:2] == ["crash: ValueError: no", "timeout: no result after 1 s"]
    assert (reasons[2].startswith("crash: the process"), reasons[3]) == (True, "")
    assert suite.failure.startswith("crash: KeyError: 'afterwards'\n")


def test_a_rerun_calls_other_callables_only_if_the_script_needs_them(suite):
    source = """
filled = []
def unneeded(): print("called")
def fills(): filled[:] = [1]
def wanted(): return mylib.double(1)
do_bench(unneeded), do_bench(fills), NEEDS, do_bench(wanted)
"""
    for needs, calls in (("0", 0), ("filled[0]", 1)):
        script(suite, source.replace("NEEDS", needs))
        assert list(suite.run(cases=("speed: wanted",), checks=Checks.NONE)) == ["speed: wanted"]
        assert (suite.failure, suite.log.count("called\n")) == ("", calls)


@pytest.mark.slow
def test_an_autotuner_gets_the_real_timer(suite):
    tuner = "def tune():\n    import triton\n    return triton.testing.do_bench(list)"
    source = """
from mylib import autotuner
for call in (autotuner.tune, lambda: do_bench(autotuner.tune)):
    try:
        call()
    except RuntimeError:  # since the real one needs a GPU
        print("the real one")
"""
    suite.set_up(SETTINGS, {"benchmarks/speed.py": HEAD + source, "mylib/autotuner.py": tuner})
    [inside] = suite.run().values()
    assert (inside.case, inside.status) == ("speed: tune[call=do_bench(autotuner.tune)]", "error")
    assert suite.log.count("the real one") == 1


def test_benchmarks_that_do_not_reach_the_commit_are_refused(suite):
    suite.set_up(SETTINGS, {"benchmarks/speed.py": "import triton\ntriton.testing.do_bench(list)"})
    suite.run()
    assert "import nothing from the measured commit" in suite.failure.splitlines()[0]
    suite.set_up(SETTINGS + "pin = false", {})
    assert (len(suite.run()), suite.failure) == (1, "")
    suite.set_up(SETTINGS + 'path = "gone"', {})
    assert (suite.run(), suite.failure[:30]) == ({}, "crash: gone does not exist at ")
    suite.set_up(SETTINGS + 'path = "mylib"', {})
    assert (suite.run(), "holds the library as well" in suite.failure) == ({}, True)


@pytest.mark.slow
def test_perf_report_names_its_cases_and_still_makes_its_table(suite):
    source = """
import triton.testing as t
@t.perf_report(t.Benchmark(["M", "N"], [(2, 4), (8, 4)], "provider", ["ours", "own"], ["A", "B"],
                           "doubling", {"dtype": np.float32}, ylabel="Rate (GB/s)"))
def bench(M, N, provider, dtype):
    x = np.ones((M, N), dtype)
    print("in a cell")
    return x.nbytes / do_bench(lambda: mylib.double(x)) if provider == "ours" else M - 3
print(bench.run(show_plots=True, return_df=True).shape)
"""
    script(suite, source)
    found = suite.run()
    assert (suite.failure, len(found), "(2, 4)" in suite.log) == ("", 4, True)
    assert found["doubling[M=8,N=4,provider=ours,dtype=float32]"].samples_us
    own = found["doubling[M=8,N=4,provider=own,dtype=float32]"]
    assert (own.value, own.unit, own.bigger_is_better) == (5, "Rate (GB/s)", True)
    assert found["doubling[M=2,N=4,provider=own,dtype=float32]"].reason == "skipped: it gave -1"
    assert list(suite.run(cases=(own.case,))) == [own.case]
    assert suite.log.count("in a cell") == 1


@pytest.mark.slow
def test_torchs_timer_and_gradients(suite):
    source = """
import torch
from torch.utils import benchmark
torch.backends.cudnn.allow_tf32 = True
x = torch.randn(8, 4, requires_grad=True)
timer = benchmark.Timer("f(y)", "y = x * 2", globals={"f": mylib.double, "x": x}, label="double",
                        sub_label="small", description="ours", num_threads=2)
benchmark.Compare([timer.blocked_autorange(min_run_time=9), timer.timeit(5)]).print()
for n in (2, 3):
    assert benchmark.Timer("count += n", "count = 0", globals={"n": n}).timeit(3).median > 0
def backward():
    assert x.grad is None
    mylib.double(x).sum().backward()
do_bench(backward, grad_to_none=[x])
assert torch.backends.cudnn.allow_tf32
"""
    script(suite, source)
    found = suite.run(profile=True)
    assert {name: each.status for name, each in found.items()} == {
        "double[sub_label=small,description=ours,num_threads=2]": "ok",
        "double[sub_label=small,description=ours,num_threads=2] #2": "ok",
        "speed: count += n[n=2]": "ok",
        "speed: count += n[n=3]": "ok",
        "speed: backward[x=8x4]": "ok",
    }
    assert suite.failure == ""
    [gradient] = found["speed: backward[x=8x4]"].details["profile"]["output"]
    assert (gradient["description"], set(gradient["values"])) == ("float32 [8, 4]", {2})
    assert "aten::add" in [each.name for each in next(iter(found.values())).kernels]


@pytest.mark.slow
def test_a_benchmark_finds_a_regression_that_is_older_than_itself(project, suite):
    first = suite.set_up(SETTINGS, {})
    slower = "def double(x):\n    sum(range(5000))\n    return x + x + 1\n"
    guilty = project.repository.commit({"mylib/__init__.py": slower})
    source = "x = np.random.rand(4)\ndo_bench(lambda: mylib.double(x))"
    project.repository.commit({"benchmarks/speed.py": HEAD + source})
    assert f"caused by {guilty[:10]}" in project.cli("backfill", f"{first}..main").stdout
    [(incident,)] = project.sql("SELECT id FROM incidents")
    shown = project.cli("incidents", "show", incident).stdout
    assert "Why: double (mylib/__init__.py) takes" in shown
    assert "Its output changed too: it differs by up to 1, in values of up to" in shown


@pytest.mark.slow
def test_a_night_says_that_the_output_is_unchanged_by_saying_nothing(project, suite):
    script(suite, "x = np.random.rand(4)\ndo_bench(lambda: mylib.double(x))")
    project.cli("run", "--no-report")
    slower = "def double(x):\n    sum(range(5000))\n    return x * 2\n"
    project.repository.commit({"mylib/__init__.py": slower})
    project.cli("run", "--no-report")
    [email] = project.emails()
    assert ("Why: double" in body(email), "output changed" in body(email)) == (True, False)


@pytest.mark.gpu
def test_on_a_gpu_both_clocks_are_measured_and_the_autotuner_is_left_alone(suite):
    source = """
import torch, triton, triton.language as tl
@triton.autotune([triton.Config({"BLOCK": n}) for n in (128, 256)], key=[])
@triton.jit
def clear(x, BLOCK: tl.constexpr):
    tl.store(x + tl.program_id(0) * BLOCK + tl.arange(0, BLOCK), 0.0)
x = torch.ones(4096, device="cuda")
assert 0 < do_bench(lambda: clear[lambda meta: (4096 // meta["BLOCK"],)](mylib.double(x))) < 0.02
"""
    suite.set_up(SETTINGS, {"benchmarks/speed.py": HEAD + source}, "cuda")
    assert (len(suite.run()), suite.failure) == (1, "")
    wall, device = suite.results
    assert [(r.clock, r.status) for r in suite.results] == [("wall", "ok"), ("device", "ok")]
    assert (wall.tainted, device.launches) == (False, 2)
