"""Tests that are written for pytest-benchmark and pytest-codspeed."""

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
    assert len(left) > 3 and not any(left)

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
    assert (found["test_once"].samples_us, found["test_once"].median_us > 0) == ((), True)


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
