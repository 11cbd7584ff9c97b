"""Scripts that time with timeit, with Inductor or with a helper of their own."""

import statistics

import pytest

SETTINGS = 'kind = "script"\ncommand = "python speed.py"\n'
HELPER = """
import time
def measure(functions, *args):
    start = time.perf_counter()
    names = [(each.__name__, each(*args)) for each in functions]
    return names, time.perf_counter() - start
"""
USES_HELPER = """
import mylib, util
assert util.measure([mylib.double, abs], -2)[0] == [("double", -4), ("abs", 2)]
"""


def test_each_way_to_call_timeit_is_one_case_and_gets_a_time_back(suite):
    script = """
import timeit, time, mylib
assert 1 < timeit.timeit(lambda: time.sleep(0.001), number=1000) < 100
assert len(timeit.repeat("mylib.double(x)", "x = 2", repeat=3, globals=globals())) == 3
assert timeit.Timer("abs(-1)").autorange()[1] >= 0.2
"""
    suite.set_up(SETTINGS, {"speed.py": script})
    found = suite.run()
    assert suite.failure == ""
    assert {case: each.status for case, each in found.items()} == {
        "speed: time.sleep(0.001)": "ok", "speed: mylib.double(x)": "ok", "speed: abs(-1)": "ok",
    }  # fmt: skip


def test_timeits_setup_runs_again_after_its_number_of_calls(suite):
    script = """
import timeit, time, mylib
timeit.timeit("items.pop()", "items = [1, 2, 3]", number=3)
assert timeit.timeit("pass", timer=time.perf_counter_ns, number=9) > 1
"""
    suite.set_up(SETTINGS, {"speed.py": script})
    assert ([each.status for each in suite.run().values()], suite.failure) == (["ok"], "")


def test_timeit_as_a_command_is_taken_over(suite):
    command = "python -m timeit -n 9 -s 'import mylib' 'mylib.double(1)'"
    suite.set_up(f'kind = "script"\ncommand = "{command}"', {})
    assert ([each.status for each in suite.run().values()], suite.failure) == (["ok"], "")


def test_a_named_helper_gives_a_case_for_each_callable_and_its_own_answer(suite):
    files = {"speed.py": USES_HELPER, "util.py": HELPER}
    suite.set_up(SETTINGS + 'timers = ["util:measure"]', files)
    assert [case.partition("[")[0] for case in suite.run()] == ["speed: double", "speed: abs"]
    assert suite.failure == ""


@pytest.mark.parametrize(
    ("script", "advice"),
    [
        (USES_HELPER, 'add timers = ["util:measure"]'),
        ("import time\nprint(time.perf_counter())", "a pattern in `metrics`"),
        ("def train(): optimizer.step()", 'kind = "program" would track its steps'),
    ],
)
def test_a_script_that_measures_nothing_is_told_what_would_track_it(suite, script, advice):
    suite.set_up(SETTINGS, {"speed.py": script, "util.py": HELPER})
    assert not suite.run()
    assert advice in suite.failure


@pytest.mark.slow
def test_inductors_benchmarker_is_taken_over(suite):
    script = """
import torch, mylib
from torch._inductor.runtime.benchmarking import benchmarker
x = torch.ones(8)
assert benchmarker.benchmark_cpu(lambda: mylib.double(x)) > 0
"""
    suite.set_up(SETTINGS, {"speed.py": script})
    [(case, result)] = suite.run().items()
    assert (case.partition("[")[0], result.status) == ("speed: mylib.double(x)", "ok")


@pytest.mark.gpu
def test_cupys_timer_is_taken_over(suite):
    pytest.importorskip("cupy")
    script = """
import cupy, mylib
from cupyx.profiler import benchmark
timed = benchmark(mylib.double, (cupy.ones(2**20),))
print(timed, "told", timed.gpu_times.mean() * 1e6)
"""
    suite.set_up(SETTINGS, {"speed.py": script}, "cuda")
    suite.run()
    assert [(each.clock, each.status) for each in suite.results] == [
        ("wall", "ok"), ("device", "ok"),
    ], suite.log  # fmt: skip
    on_device = suite.results[1]
    assert on_device.launches == 1
    told_us = float(suite.log.partition("told ")[2].split()[0])
    assert told_us == pytest.approx(statistics.fmean(on_device.samples_us))


@pytest.mark.parametrize(("stated", "given"), [('version = "1.2"', "1.2"), ("", "0+unknown")])
def test_a_script_may_ask_for_the_version_of_a_project_that_is_not_installed(suite, stated, given):
    script = f"""
import timeit, mylib
from importlib import metadata
assert metadata.version("my-lib") == {given!r}
assert "my-lib" not in [each.name for each in metadata.distributions()]
timeit.timeit(lambda: mylib.double(1))
"""
    files = {"speed.py": script, "pyproject.toml": f'[project]\nname = "My.Lib"\n{stated}\n'}
    suite.set_up(SETTINGS, files)
    assert ([each.status for each in suite.run().values()], suite.failure) == (["ok"], "")


def test_a_rerun_ends_a_script_once_it_has_the_cases_that_it_wants(suite):
    script = """
import os, time, timeit, mylib
timeit.timeit(lambda: mylib.double(1))
if os.path.exists("slow"):
    time.sleep(600)
"""
    suite.set_up(SETTINGS, {"speed.py": script})
    [name] = suite.run()
    suite.project.repository.commit({"slow": ""})
    assert (list(suite.run(cases=(name,), timeout_s=60)), suite.failure) == ([name], "")
