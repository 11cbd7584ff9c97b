"""The planner's guesses, its order, and its promise that no budget hides a regression for good."""

from dataclasses import replace

import pytest

from nightbench.checks.planning import choice, order
from nightbench.checks.planning.imports import Imports
from nightbench.checks.planning.touching import Diff, Touch
from nightbench.records.history import History
from nightbench.records.plans import KnownCase, KnownSuite, Portion
from simulation.budgets import broken_rules

FILES = {
    "src/lib/__init__.py": "from . import filters\nfrom .wrappers import *\nfrom .lazy import late",
    "src/lib/filters/__init__.py": "from .blur import blur as smooth\nfrom .edges import *",
    "src/lib/filters/blur.py": "from ..kernels import row\ndef blur(x): return row[1](x)",
    "src/lib/filters/edges.py": "from lib.sizes import BLOCK\nclass Sobel:\n  size = BLOCK",
    "src/lib/wrappers.py": "import lib.norm as n, lib.loss\ndef f(): n.rms()\ng = lib.loss.mse",
    "src/lib/kernels.py": "import triton\n@triton.jit\ndef row(x): pass",
    "src/lib/lazy.py": "from lib import late",
    "src/lib/norm.py": "def rms(): pass",
    "src/lib/loss.py": "def mse(): pass",
    "src/lib/sizes.py": "BLOCK = 64",
    "src/lib/old.py": "print 'Python 2'",
    "csrc/scan.cu": "template <int N> __global__ void __launch_bounds__(64) scan(float* x) {}",
    "bench/helper.py": "import lib\ndef timed(): lib.f()",
    "bench/test_all.py": """
import lib, helper
from lib import filters, old
from lib.filters import Sobel
def model(): return Sobel()
def test_blur(): filters.smooth(1)
def test_edges(model): pass
def test_norm(): helper.timed()
def test_loss(): lib.g()
def test_odd(): lib.late(), old.x
""",
}


def touch(case, changed=FILES, **known):
    imports = Imports({k: v for k, v in FILES.items() if k.endswith(".py")}, [".", "src"])
    diff = Diff({*changed} - {"bench/test_all.py"}, FILES.get, lambda: imports)
    return diff.touch(KnownCase(name=case, **known), ["bench/test_all.py"])


@pytest.mark.parametrize(
    ("case", "files"),
    [
        ("bench/test_all.py::test_blur[cpu-1]", ["blur", "kernels"]),
        ("test_all.test_edges(4)", ["edges", "sizes"]),
        ("test_norm", ["helper", "wrappers", "norm"]),
        ("test_loss", ["wrappers", "loss"]),
    ],
)
def test_with_no_run_a_case_touches_what_its_names_lead_to_the_nearest_first(case, files):
    assert [each.rpartition("/")[2][:-3] for each in touch(case).files] == files


def test_a_circle_of_imports_or_a_file_that_does_not_parse_stops_nothing():
    assert "src/lib/old.py" in touch("test_odd").files


def test_a_case_of_no_known_name_touches_what_its_whole_file_does():
    assert {"src/lib/kernels.py", "src/lib/loss.py"} <= {*touch("*").files}


def test_a_run_shows_what_a_case_touches_its_kernels_files_too():
    ran = {"files": ("src/lib/filters/edges.py", "src/lib/filters/blur.py")}
    found = touch(
        "test_norm", kernels=("row", "void (anonymous namespace)::scan<4>(float*)"), **ran
    )
    assert {*found.files} == {*ran["files"], "src/lib/kernels.py", "csrc/scan.cu"}
    assert found.distances["src/lib/sizes.py"] == 1


def test_compiled_code_runs_none_of_its_files_and_so_is_guessed():
    assert touch("test_loss", files=("bench/test_all.py",)).files == touch("test_loss").files


def ordered(cases, touches=None, rotating=False):
    suite = KnownSuite(worker="w", suite="s", cases=tuple(cases), startup_s=2, lists_cases=True)
    every = order.candidates(suite, lambda _, case: Touch((touches or {}).get(case.name, {})))
    return order.ordered(every, rotating)


def names(candidates):
    return [each.case.name for each in candidates]


def test_touched_cases_lead_and_a_file_that_all_run_hides_no_other():
    cases = [KnownCase(name=name, seconds=1, measured_at=n) for n, name in enumerate("fedcba")]
    common = {"common.py": 0}
    touches = {"a": {"rare.py": 0} | common, "b": {"far.py": 1}, "c": common, "d": common}
    assert names(ordered(cases, touches)) == ["d", "a", "c", "b", "f", "e"]


def test_each_function_comes_before_a_second_size_and_costs_follow_parameters():
    cases = [KnownCase(name=f"t/x.py::{f}[{how}]") for f in "fg" for how in ("compiled", "eager")]
    cases[:2] = replace(cases[0], seconds=30), replace(cases[1], seconds=0.1)
    found = [(each.case.name[8:], each.seconds) for each in ordered(cases)]
    assert found == [("f[eager]", 0.1), ("g[eager]", 0.1), ("f[compiled]", 30), ("g[compiled]", 30)]


def test_a_budget_pays_for_a_suites_start_once_and_passes_over_what_does_not_fit():
    costs = {"a": 1, "b": 50, "c": 2, "d": 2}
    cases = [KnownCase(name=k, seconds=v, measured_at=ord(k)) for k, v in costs.items()]
    [work] = choice.for_a_night(ordered(cases, rotating=True), 5)
    assert (work.portion, work.seconds) == (
        Portion(names=("a", "c"), without=("b", "d"), owed="a"),
        5,
    )


@pytest.mark.parametrize(
    ("start", "wanted"), [("f[n=1", False), ("f[n=16", True), ("f[n=2", True), ("f[n=3", True)]
)
def test_a_script_skips_a_cell_only_if_all_that_is_known_of_it_is_left_out(start, wanted):
    portion = Portion(names=("f[n=2,a]",), without=("f[n=1]", "f[n=2,b]", "f[n=32]"))
    assert portion.may_include(start) == wanted


@pytest.mark.slow_variants
@pytest.mark.parametrize("seeds", [range(8), range(8, 80)])
def test_no_budget_or_order_hides_a_regression_for_good(seeds):
    assert [(seed, rule) for seed in seeds for rule in broken_rules(seed)] == []


def always_take_touched_cases_first(patch):
    patch.setattr(order, "_merged", lambda touched, waiting: touched)


def stop_at_the_budget_whatever_is_owed(patch):
    patch.setattr(
        choice, "for_a_night", lambda o, seconds: choice.works_of(choice.within(o, seconds))
    )


def take_what_is_left_out_for_gone(patch):
    patch.setattr(History, "left_out", property(lambda it: it.status != it.status))


@pytest.mark.slow_variants
@pytest.mark.parametrize(
    ("sabotage", "rule"),
    [
        (take_what_is_left_out_for_gone, "a case that was left out is called missing"),
        (always_take_touched_cases_first, "a case waits for too long"),
        (stop_at_the_budget_whatever_is_owed, "a case waits for too long"),
    ],
)
def test_a_planner_that_is_broken_on_purpose_breaks_a_rule(monkeypatch, sabotage, rule):
    sabotage(monkeypatch)
    assert any(rule in broken_rules(seed) for seed in range(80))


def test_what_only_an_added_file_touches_comes_after_the_other_touched_cases():
    cases = tuple(KnownCase(name=name, seconds=1) for name in ("other", "new", "edited"))
    suite = KnownSuite(worker="w", suite="s", cases=cases, lists_cases=True)

    def touches(_, case):
        return Touch({} if case.name == "other" else {f"{case.name}.py": 0}, added={"new.py"})

    found = order.ordered(order.candidates(suite, touches), rotating=False)
    assert names(found) == ["edited", "new", "other"]
