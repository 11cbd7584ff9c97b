"""Compiled kernels are kept between commits and nights, and compile time is timed in rotation."""

import itertools
import os
from collections import Counter
from dataclasses import replace
from datetime import UTC, datetime, timedelta

import pytest

from nightbench.config import Retention
from nightbench.tasks.commands.prune import prune
from nightbench.tasks.execution.suite_runner import SuiteRunner, draft_folder
from nightbench.tasks.execution.suites import kind_of
from nightbench.tasks.execution.suites.kernel_cache import is_due, kernel_cache
from nightbench.tasks.pin import pin
from nightbench.tasks.pipeline import measure_night
from nightbench.warehouse.result_file import read_results
from scenes import CONFIG, PYTHON_SUITE
from triton_stand_in import DRIVER

START = datetime(2026, 1, 1, tzinfo=UTC)
ROTATION = next(n for n in range(1, 8) if is_due("ops", START, START + timedelta(n)))


@pytest.fixture
def run_of(project, tmp_path):
    """Makes a run in a night of its own, on the first day of the suite's rotation or later."""
    ids, pinned = itertools.count(), pin(project.config, project.home, "pinned")

    def make(day=0, fresh=False, touched=False, **night):
        n = next(ids)
        started_at = START + timedelta(ROTATION + day, n)
        night = replace(pinned, started_at=started_at, **{"cases_of": f"n{n}", **night})
        runner = SuiteRunner(project.config, project.home, night, "local", fresh=fresh)
        run = runner.whole_run("ops", runner.build("ops", night.pins), tmp_path)
        return replace(run, times_compilation=touched)

    return make


def use(run, leaves=None):
    """Whether the run times compilation, and the files that it finds."""
    with kernel_cache(run) as cache:
        entry = cache.folder / "toolchain/triton/key"
        found = {each.name for each in entry.glob("*")}
        if leaves:
            entry.mkdir(parents=True, exist_ok=True)
            (entry / leaves).touch()
    return cache.times_compilation, found


def test_a_night_starts_empty_only_where_code_changed_and_in_rotation(run_of):
    assert use(run_of(), "a") == (True, set())
    assert use(run_of(1), "b") == (False, {"a"})
    assert use(run_of(2, touched=True), "c") == (True, set())
    assert use(run_of(6)) == (False, {"c"})
    assert use(run_of(9), "d") == (True, set())  # No night ran on its day.
    assert use(run_of(10)) == (False, {"d"})


def test_the_rotation_spreads_suites_over_the_week():
    days = [START + timedelta(n) for n in range(8)]
    due = [(n, b) for n in range(70) for a, b in itertools.pairwise(days) if is_due(f"s{n}", a, b)]
    assert [n for n, _ in due] == list(range(70))
    assert max(Counter(day for _, day in due).values()) <= 20


def test_a_backfill_compiles_each_kernel_once_and_leaves_it_for_the_nights(run_of):
    assert use(run_of(purpose="backfill"), "a") == (False, set())
    assert use(run_of(purpose="backfill", touched=True), "b") == (False, {"a"})
    assert use(run_of(1)) == (False, {"a", "b"})


@pytest.mark.parametrize("other", [{"fresh": True}, {"purpose": "passing"}, {"forked_from": "x"}])
def test_other_code_starts_from_the_kept_kernels_and_cannot_change_them(run_of, other):
    use(run_of(), "a")
    theirs = run_of(**other)
    assert use(theirs, "theirs") == (False, {"a"})
    assert use(theirs) == (False, {"a", "theirs"})
    assert use(run_of(1)) == (False, {"a"})


def test_a_choice_of_tritons_autotuner_stays_within_its_night(run_of):
    use(run_of(cases_of="first"), "k.autotune.json")
    assert use(run_of(cases_of="first", fresh=True))[1] == set()
    assert use(run_of(cases_of="first"))[1] == {"k.autotune.json"}
    assert use(run_of(1))[1] == set()


def test_unused_kernels_are_pruned(run_of, project):
    use(run_of(), "a")
    for folder in (project.home.cache / "kernels").iterdir():
        os.utime(folder, (0, 0))
    prune(Retention(), project.home)
    assert use(run_of(1)) == (True, set())


@pytest.mark.slow
def test_a_night_times_compilation_where_its_commits_touch_the_code(project):
    project.configure(base=PYTHON_SUITE)
    (project.path / "cases.py").write_text(CASES)
    timed = "SELECT count(compile_us) FROM results"
    for files, count in (({"mylib.py": ONE}, 1), ({"README": "a"}, 1), ({"mylib.py": ONE * 2}, 2)):
        project.repository.commit(files)
        measure_night(project.config, project.home)
        assert project.sql(timed) == [(count,)]


ONE = "def one():\n    return 1\n"
CASES = """
import mylib
from nightbench import case

@case(backends=["numpy"])
def one():
    return mylib.one()
"""
TRITON = """
from triton.testing import do_bench
import mylib

@triton.jit
def kernel(n):
    pass

do_bench(lambda: kernel[1,](8))
"""
INDUCTOR = """
import os, torch, torch._inductor.config, mylib
from torch._dynamo.utils import counters
from triton.testing import do_bench

torch._inductor.config.cpp.vec_isa_ok = False  # Finding out takes seconds.
x = torch.ones(4, requires_grad=True)
torch.compile(lambda x: mylib.double(x))(x).sum().backward()
hits = counters["inductor"]["fxgraph_cache_hit"]
print(int(x.grad[0]), hits, file=open(os.environ["NOTES"], "a"))
do_bench(lambda: None)
"""
OPERATOR = """
import torch

@torch.library.custom_op("mylib::double", mutates_args=())
def double(x: torch.Tensor) -> torch.Tensor:
    return 2 * x

double.register_fake(torch.empty_like)
double.register_autograd(lambda context, gradient: {})
"""


@pytest.fixture
def measure(project, run_of, tmp_path):
    """Measures a script at a new commit. Returns what it noted, and whether compiling was timed."""
    notes = tmp_path / "notes"

    def run(script, library="", **night):
        notes.write_text("")
        base = CONFIG.replace('"command"', '"script"').replace("python3 -S", "python")
        project.configure(f"[build.env]\nNOTES = '{notes}'", base)
        sha = project.repository.commit({"bench.py": script, "mylib.py": library, "n": str(night)})
        pinned = pin(project.config, project.home, sha)
        with draft_folder(project.home) as folder:
            ours = run_of(pins=pinned.pins, case_pins=pinned.case_pins, **night)
            ours = replace(ours, folder=folder)
            assert kind_of(ours.suite).run(ours) == ""
            [result] = read_results(ours.results).results
        return notes.read_text().split(), result.compile_us is not None

    return run


@pytest.mark.slow
def test_triton_finds_its_kernel_from_another_tree_and_in_a_copy_of_the_cache(measure, project):
    noted, is_timed = measure(DRIVER + TRITON)
    assert (noted[::2], is_timed) == (["compiled"], True)
    assert measure(DRIVER + TRITON, day=1) == ([], False)
    assert measure(DRIVER + TRITON, fresh=True, cases_of="compare") == ([], False)
    [kept] = (project.home.cache / "kernels").glob("*.*")
    kept.rename(project.path / "as in a container")
    assert measure(DRIVER + TRITON, fresh=True, cases_of="compare", day=2) == ([], False)


@pytest.mark.slow
def test_inductor_shares_what_is_unchanged_and_sees_a_new_gradient(measure):
    assert measure(INDUCTOR, OPERATOR.format("double(gradient)"))[0] == ["2", "0"]
    assert measure(INDUCTOR, OPERATOR.format("double(double(gradient))"), day=1)[0] == ["4", "1"]
