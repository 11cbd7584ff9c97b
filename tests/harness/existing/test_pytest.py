"""Tests that are written for pytest-benchmark and pytest-codspeed."""

import json
import os
import subprocess
import sys

import pytest

SETTINGS = 'kind = "pytest"\npath = "bench"\n'
FILES = {
    "pytest.ini": "[pytest]\naddopts = -x -n2 --benchmark-sort name --benchmark-disable",
    "bench/conftest.py": "def pytest_benchmark_update_json(config, output_json): pass",
    "bench/test_other.py": "import not_installed",
}
TESTS = """
import os, pytest, mylib

@pytest.mark.parametrize("n", [1, 2])
def test_call(benchmark, n):
    assert benchmark(mylib.double, x=n) == 2
    assert benchmark.stats.stats.min <= benchmark.stats["median"]

def test_setup(benchmark):
    left = []
    setup = lambda: (([7],), {})
    assert benchmark.pedantic(list.pop, setup=setup, teardown=left.append, rounds=3) == 7
    assert left == [[], [], []]

def test_once(benchmark):
    assert benchmark.pedantic([7].pop) == 7

def test_crash(benchmark):
    os.abort()

@pytest.mark.benchmark
def test_marked(tmp_path):
    mylib.double(1)

def test_raises(benchmark):
    benchmark(mylib.double, None)

@pytest.mark.skip(reason="not here")
def test_skipped(benchmark):
    pass

def test_plain():
    assert False
"""


def test_each_outcome_becomes_a_result(suite):
    suite.set_up(SETTINGS, FILES | {"bench/test_speed.py": TESTS})
    found = {name.partition("::")[2]: each for name, each in suite.run().items()}
    assert suite.failure == ""
    assert {name: (each.status, each.reason[:32]) for name, each in found.items()} == {
        "test_call[1]": ("ok", ""),
        "test_call[2]": ("incorrect", "AssertionError: assert 4 == 2 + "),
        "test_setup": ("ok", ""),
        "test_once": ("ok", ""),
        "test_crash": ("error", "crash: the process died of SIGAB"),
        "test_marked": ("ok", ""),
        "test_raises": ("error", "crash: TypeError: unsupported op"),
        "test_skipped": ("unsupported", "skipped: not here"),
    }
    assert found["test_call[1]"].details["params"] == {"n": 1}
    once = found["test_once"]
    assert (len(once.samples_us), once.details["processes"]) == (3, 3)


AS_ITS_AUTHOR_MEANT = """
import asyncio, importlib.util, itertools, time, unittest, pytest, mylib
from concurrent.futures import ThreadPoolExecutor
from pytest_codspeed import BenchmarkFixture

pytestmark = pytest.mark.skipif(not importlib.util.find_spec("pytest_codspeed"), reason="none")

async def sleeps():
    await asyncio.sleep(0.002)
    return 7

def yields():
    yield time.sleep(0.002)

def test_coroutine(benchmark):
    assert asyncio.run(benchmark(sleeps)) == 7

def test_generator(benchmark):
    assert list(benchmark.pedantic(yields, rounds=3)) == [None]

def test_future(benchmark):
    benchmark(ThreadPoolExecutor().submit, time.sleep, 0.002)

@pytest.mark.benchmark
class TestWhole(unittest.TestCase):
    def test_unittest(self):
        time.sleep(0.002)

def test_in_a_loop(benchmark):
    async def main():
        benchmark(sleeps)
    asyncio.run(main())

@pytest.mark.benchmark(group="g")
def test_counts(benchmark, pytestconfig):
    assert pytestconfig.pluginmanager.hasplugin("benchmark")
    assert isinstance(benchmark, BenchmarkFixture)
    count = itertools.count(1).__next__
    assert benchmark.pedantic(count, rounds=5, iterations=10, warmup_rounds=1) == 61
    benchmark.extra_info.update(rows=mylib.double(4), api_key="swordfish")
    told = benchmark.stats.as_dict()
    assert (benchmark.stats.iterations, told["stats"]["rounds"], told["group"]) == (10, 5, "g")

def test_last_result(benchmark):
    calls = itertools.count()
    assert benchmark(next, calls) == next(calls) - 1 > 5

GIVEN = [(__file__, "swordfish"), (tempfile.mkdtemp(), "")]
@pytest.mark.parametrize("data,password", GIVEN, ids=str)
def test_names(benchmark, data, password):
    pytest.skip()
"""
STRICT = "filterwarnings = error::pytest.PytestAssertRewriteWarning"
FALLBACK = """
import pytest
@pytest.fixture(scope="session")
def benchmark():
    return lambda call, *arguments: call(*arguments)
"""


def test_each_test_is_timed_as_its_author_meant(suite):
    files = {
        "pytest.ini": "[pytest]\nrequired_plugins = pytest-codspeed>=99\n" + STRICT,
        "bench/conftest.py": FALLBACK,
        "bench/test_speed.py": "import tempfile" + AS_ITS_AUTHOR_MEANT,
    }
    suite.set_up(SETTINGS, files)
    found = {name.rpartition("::")[2]: each for name, each in suite.run().items()}
    assert {name: each.reason for name, each in found.items() if each.status != "ok"} == {
        "test_in_a_loop": "a coroutine cannot be timed from inside a running event loop",
        "test_names[bench/test_speed.py-<hidden>]": "skipped: ",
        "test_names[<tmp>-]": "skipped: ",
    }
    for name in ("coroutine", "generator", "future", "unittest"):
        assert min(found[f"test_{name}"].samples_us) >= 2000
    assert found["test_counts"].details["extra_info"] == {"rows": 8, "api_key": "<hidden>"}
    assert (suite.failure, "swordfish" in str(found)) == ("", False)


@pytest.mark.slow_variants
@pytest.mark.parametrize(
    ("tests", "why"),
    [
        ("def test_a(benchmark): pytest.skip('no GPU')", "skipped: no GPU (1 of 1 results)"),
        ("def test_a(benchmark): pass", "it timed nothing"),
        ("pytest.importorskip('absent')", "bench/test_a.py is skipped: could not import 'absent'"),
        ("def test_a(): pass", "no test takes the fixture"),
    ],
)
def test_a_suite_that_timed_nothing_fails_and_says_why(project, suite, tests, why):
    suite.set_up(SETTINGS, {"bench/test_a.py": f"import pytest\n{tests}"})
    assert project.cli("run", "--no-report").exit_code == 1
    [(reason,)] = project.sql("SELECT reason FROM results WHERE case_name = '*'")
    assert reason.startswith(f"missing: the suite ran, and measured nothing: {why}")


@pytest.mark.slow
def test_settings_above_the_commits_copy_are_not_taken(project, suite):
    (project.path / "pytest.ini").write_text("[pytest]\naddopts = --unknown")
    suite.set_up(SETTINGS, {"bench/test_speed.py": TESTS.partition("def test_setup")[0]})
    assert project.home.root.is_relative_to(project.path)
    assert list(suite.run()) == [f"bench/test_speed.py::test_call[{n}]" for n in (1, 2)]


@pytest.mark.slow
def test_case_patterns_select_in_any_order(project, suite):
    tests = "".join(f"def test_{name}(benchmark): benchmark(mylib.double, 1)\n" for name in "abc")
    suite.set_up(SETTINGS, {"bench/test_speed.py": f"import mylib\n{tests}"})
    options = "--case", "*_c", "--case", "*_a", "--budget", "20", "--format", "json"
    rows = json.loads(project.cli("compare", "main", "main", *options).stdout)
    assert {row["case_name"][-6:] for row in rows} == {"test_a", "test_c"}


@pytest.mark.slow
def test_work_that_jax_has_only_begun_is_timed_even_if_it_is_not_returned(suite):
    tests = """
import jax, mylib
x, power = jax.numpy.ones((512, 512)), jax.jit(lambda x: x @ x @ x)
def test_returned(benchmark):
    benchmark.pedantic(lambda: power(x), warmup_rounds=1, rounds=5)
def test_dropped(benchmark):
    benchmark.pedantic(lambda: power(x) is None, warmup_rounds=1, rounds=5)
"""
    suite.set_up(SETTINGS, {"bench/test_speed.py": tests})
    returned, dropped = (min(each.samples_us) for each in suite.run().values())
    assert dropped > returned / 3


@pytest.mark.gpu
def test_on_a_gpu_fixed_calls_get_a_process_for_each_clock(suite):
    tests = """
import torch, mylib
def test_fixed(benchmark):
    x, calls = torch.zeros(1024, device="cuda"), 4 * 3 + 3 + 1
    assert benchmark.pedantic(x.add_, (1,), rounds=4, iterations=3, warmup_rounds=1)[0] == calls
def test_on_the_host(benchmark):
    benchmark.pedantic(mylib.double, (1,), rounds=3)
def test_after_a_long_setup(benchmark):
    setup = lambda: torch.cuda._sleep(10**8)
    benchmark.pedantic(lambda: torch.cuda._sleep(10**6), setup=setup, rounds=3, warmup_rounds=1)
"""
    suite.set_up(SETTINGS, {"bench/test_speed.py": tests}, "cuda")
    suite.run()
    found = {(each.case.partition("::test_")[2], each.clock): each for each in suite.results}
    assert {key for key, each in found.items() if each.status != "ok"} == {
        ("on_the_host", "device")
    }
    assert (len(found), found["fixed", "device"].launches) == (6, 1)
    wall, device = (min(found["after_a_long_setup", c].samples_us) for c in ("wall", "device"))
    assert 300 < device < wall < 2 * device


@pytest.mark.slow
def test_a_file_of_benchmarks_that_cannot_be_imported_fails_only_a_run_that_needs_it(suite):
    files = {"bench/test_a.py": "import absent  # for a benchmark", "bench/test_speed.py": TESTS}
    suite.set_up(SETTINGS + 'cases = "*test_once"', files)
    [name] = suite.run()
    assert suite.failure.startswith("crash: cannot import bench/test_a.py: ModuleNotFoundError")
    assert (list(suite.run(cases=(name,))), suite.failure) == ([name], "")


@pytest.mark.slow
def test_a_history_from_pytest_benchmark_continues(project, suite):
    suite.set_up(SETTINGS, {"bench/test_speed.py": TESTS.partition("def test_setup")[0]})
    command = [sys.executable, "-m", "pytest", "bench", "-k", "1", "--benchmark-max-time=0.01"]
    command += ["--benchmark-json=../old.json"]
    subprocess.run(command, cwd=project.repository.path, env={"PATH": os.defpath}, check=True)
    project.cli("import", project.path / "old.json", "--suite", "ops")
    project.cli("run", "--no-report")
    query = "SELECT count(*), count(DISTINCT line_no) FROM results WHERE params.n::INT = 1"
    assert project.sql(query) == [(2, 1)]
