"""asv suites, through asv_runner."""

import json
import subprocess
import sys
import time

import pytest
from asv.environment import get_env_name

from nightbench.tasks.execution.mirror import Mirror
from nightbench.tasks.execution.suites.asv import AsvConfig

SETTINGS = 'kind = "asv"\npath = "benchmarks"\n'
CONFIG = """{
    "version": 1,  // with comments, as asv writes it
    "project": "mylib", "repo": ".", "branches": ["main"], "environment_type": "virtualenv",
    "matrix": {"env_nobuild": {"MODE": ["fast", "slow"]}},
}"""
BENCHMARKS = """
import os, mylib

class Doubling:
    params, param_names = ([1, 2], ["a"]), ["n", "text"]

    def setup_cache(self):
        return {"stored": 7}

    def setup(self, cache, n, text):
        if n == 2:
            raise NotImplementedError
        self.items = [cache["stored"]]

    def time_pop(self, cache, n, text):
        mylib.double(self.items.pop())

def peakmem_large():
    return b"x" * 2**28

def peakmem_small():
    pass

def time_crash():
    os.abort()

def track_size():
    return len(os.environ.get("MODE", "")) + 0.5
track_size.unit = "KiB"
"""
FILES = {"asv.conf.json": CONFIG, "benchmarks/__init__.py": "", "benchmarks/ops.py": BENCHMARKS}


def test_times_memory_and_tracked_values(suite):
    suite.set_up(SETTINGS, FILES | {"benchmarks/young.py": "import absent"})
    found = suite.run()
    assert {name: (each.status, each.unit) for name, each in found.items()} == {
        "ops.Doubling.time_pop(1, 'a')": ("ok", "us"),
        "ops.Doubling.time_pop(2, 'a')": ("unsupported", "us"),
        "ops.peakmem_large": ("ok", "bytes"),
        "ops.peakmem_small": ("ok", "bytes"),
        "ops.time_crash": ("error", "us"),
        "ops.track_size": ("ok", "KiB"),
    }
    assert found["ops.Doubling.time_pop(1, 'a')"].details["params"] == {"n": 1, "text": "a"}
    more = found["ops.peakmem_large"].value - found["ops.peakmem_small"].value
    assert more == pytest.approx(2**28, rel=0.05)
    python = "{}.{}".format(*sys.version_info)
    size = found["ops.track_size"]
    assert (size.value, size.backend) == (4.5, f"virtualenv-py{python}-MODEfast")
    assert suite.failure.startswith("crash: cannot import benchmarks.young: ModuleNotFoundError")


FIXED = """
import functools, time, mylib

@functools.cache
def build():
    time.sleep(0.05)

def time_a_warm():
    build()

class Cold:
    number, repeat, warmup_time = 1, 1, 0
    def time_build(self):
        build()

class Counted:
    number, repeat, warmup_time, left = 2, 3, 0, list(range(6))
    def time_pop(self):
        self.left.pop()

def time_cpu():
    time.sleep(0.02)
time_cpu.timer, time_cpu.number, time_cpu.repeat = time.process_time, 1, 1

def track_score():
    return mylib.double(1)
"""


@pytest.mark.parametrize("head", ["", pytest.param("import jax", marks=pytest.mark.slow)])
def test_the_authors_number_of_calls_and_timer_are_kept(suite, head):
    """With JAX it cannot fork, and starts anew for a cold call."""
    files = FILES | {"benchmarks/ops.py": head + FIXED.replace("Cold", "time_b_Cold")}
    suite.set_up(SETTINGS + 'bigger_is_better = "*score"', files)
    found = {name.rpartition(".")[2]: each for name, each in suite.run().items()}
    assert {each.status for each in found.values()} == {"ok"}
    cold, counted = found["time_build"], found["time_pop"]
    assert (len(cold.samples_us), min(cold.samples_us) >= 50_000) == (3, True)
    assert (len(counted.samples_us), counted.details["calls_per_sample"]) == (3, 2)
    assert found["time_cpu"].value < 10_000
    assert found["track_score"].bigger_is_better is True


@pytest.mark.slow
def test_processes_that_set_up_together_all_get_asvs_config(project, suite, monkeypatch):
    git = Mirror.git

    def slow_to_show(self, *arguments, **options):
        time.sleep(0.5 * (arguments[0] == "show"))
        return git(self, *arguments, **options)

    monkeypatch.setattr(Mirror, "git", slow_to_show)
    suite.set_up(SETTINGS + 'parallel_setup = 2\ncases = ["ops.track_size"]\n', FILES)
    compared = project.cli("compare", "main", "main", "--format=json")
    [row] = json.loads(compared.stdout)
    assert (compared.exit_code, row["backend"].rpartition("-")[2]) == (0, "MODEfast")


def test_the_backend_is_the_name_of_asvs_environment():
    matrix = '{"req": {"scipy": [], "numpy": ["2.1", "2.2"], "x": null}, "env": {"A": "b/c"}}'
    config = AsvConfig.parse(f'{{"environment_type": "conda", "matrix": {matrix}}}')
    theirs = get_env_name("conda", "3.12", {"scipy": "", "numpy": "2.1"}, {("build", "A"): "b/c"})
    assert config.environment_name("3.12") == theirs


@pytest.mark.slow
def test_a_history_from_asv_continues(project, suite):
    commit = suite.set_up(SETTINGS, FILES)
    asv, tree = [sys.executable, "-m", "asv"], project.repository.path
    env = {"HOME": str(project.path), "ASV_PYTHONPATH": str(tree), "PATH": "/usr/bin:/bin"}
    subprocess.run([*asv, "machine", "--yes"], cwd=tree, env=env, check=True)
    run = ["run", "--python=same", "--quick", "-b", "pop|size", f"--set-commit-hash={commit}"]
    subprocess.run([*asv, *run], cwd=tree, env=env, check=True)
    project.cli("import", tree / "results", "--suite", "ops")
    [(backend,), *_] = project.sql("SELECT DISTINCT backend FROM results")
    project.configure(
        base=project.config_path.read_text().replace(SETTINGS, f'{SETTINGS}backend = "{backend}"')
    )
    project.cli("run", "--no-report")
    query = "SELECT case_name FROM results GROUP BY line_no, 1 HAVING count(DISTINCT source) = 2"
    assert len(project.sql(query)) == 3
