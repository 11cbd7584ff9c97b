"""From real profiles on a CPU to the line that compiles, launches or allocates."""

import json
import re
import textwrap

import pytest

from nightbench.checks.explanation.profiles import explain
from nightbench.checks.explanation.side import Side
from nightbench.home import adapter
from nightbench.records.explanations import PROFILE, Cause
from nightbench.records.job import TREE_VARIABLE
from nightbench.records.metrics import Metric
from nightbench.records.results import Result, Status, json_line
from triton_stand_in import DRIVER

CASE = """
import ops

@case(inputs=lambda rng: [rng.random((256, 256), "float32")], backends=[{backend!r}])
def {name}(x):
    return ops.{name}(x)
"""


@pytest.fixture
def profiled(run_cases, tmp_path, monkeypatch):
    """Profiles some functions of a repository's ops.py. Returns the result of each, as stored."""

    def run(backend, source, *names):
        (tree := tmp_path / "tree").mkdir()
        (tree / "ops.py").write_text(textwrap.dedent(source).removeprefix("\n"))
        monkeypatch.setenv(TREE_VARIABLE, str(tree))
        cases = "".join(CASE.format(backend=backend, name=name) for name in names)
        results = run_cases(f"sys.path.insert(0, {str(tree)!r})\n{cases}", profile=True)
        assert {each.status for each in results.values()} == {Status.OK}, results
        return [adapter(Result).validate_python(json.loads(json_line(results[n]))) for n in names]

    return run


def causes(old, new, metric=Metric.VALUE):
    found = explain(Side([old]), Side([new]), "wall", metric, False).statements
    return [each for each in found if each.cause != Cause.REST]


def lines(result, count):
    return {each.line: each.counts[count] for each in Side([result]).lines if count in each.counts}


JAX_COMPILES = """
import itertools, jax
numbers = itertools.count(300)
scaled = jax.jit(lambda x, n: x * n, static_argnums=1)
def steady(x):
    return scaled(x, 100)
def static(x):
    return scaled(x, next(numbers))
def shape(x):
    return negated(x.__array__().ravel()[: next(numbers)])
def fresh(x):
    return jax.jit(lambda x: x + 1)(x)
negated = jax.jit(lambda x: -x)
"""


@pytest.mark.slow
def test_a_recompilation_by_jax_names_its_line_and_its_argument(profiled):
    steady, *others = profiled("jax", JAX_COMPILES, "steady", "static", "shape", "fresh")
    found = [causes(steady, each)[0] for each in others]
    assert [re.sub(r"\d{3,}", "N", each.text) for each in found] == [
        "ops.py:7 recompiles in each call (static argument 1 is N, and was N)",
        "ops.py:9 recompiles in each call (x is f32[N], and was f32[N])",
        "ops.py:11 recompiles in each call (jit gets a new function, <lambda>)",
    ]
    assert [(each.path, each.line) for each in found] == [("ops.py", n) for n in (7, 9, 11)]


TORCH_COMPILES = """
import itertools, torch
torch._dynamo.config.recompile_limit = torch._dynamo.config.accumulated_recompile_limit = 10**6
numbers = itertools.count(300)
@torch.compile(backend="eager", dynamic=False)
def scaled(x, n):
    return x * n
def steady(x):
    return scaled(x, 2)
def guarded(x):
    y = x + 1
    return scaled(y, next(numbers))
"""


@pytest.mark.slow
def test_a_recompilation_by_torch_names_its_line_and_its_guard(profiled):
    first, *others = causes(*profiled("pytorch", TORCH_COMPILES, "steady", "guarded"))
    assert re.fullmatch(
        r"ops.py:11 recompiles in each call \(a guard fails: n == \d+\)", first.text
    )
    assert Cause.RECOMPILATION not in [each.cause for each in others]


TRITON_COMPILES = """
import itertools, torch
from stand_in import triton, tl
numbers = itertools.count(300)
@triton.jit
def fill(x, BLOCK: tl.constexpr, VALUE: tl.constexpr):
    tl.store(x + tl.arange(0, BLOCK), VALUE)
def steady(x):
    fill[(1,)](x, 64, 100)
def constant(x):
    fill[(1,)](x, 64, next(numbers))
"""


@pytest.mark.slow
def test_a_recompilation_by_triton_names_its_line_and_its_constant(profiled, tmp_path, monkeypatch):
    (tmp_path / "stand_in.py").write_text(DRIVER)
    monkeypatch.setenv("NOTES", str(tmp_path / "notes"))
    monkeypatch.setenv("TRITON_CACHE_DIR", str(tmp_path / "cache"))
    first = causes(*profiled("pytorch", TRITON_COMPILES, "steady", "constant"))[0]
    assert re.sub(r"\d{3,}", "N", first.text) == (
        "ops.py:10 recompiles in each call (fill's VALUE is N, and was N)"
    )


LAUNCHES = """
def twice(x):
    return x + x
def more(x):
    y = twice(x)
    for _ in range(3):
        y = y * y
    (x @ x).sum()
    return twice(x[0, :1])
"""


@pytest.mark.slow
@pytest.mark.parametrize("backend", ["pytorch", "jax"])
def test_each_operator_counts_for_the_innermost_line_that_launches_it(profiled, backend):
    [result] = profiled(backend, LAUNCHES, "more")
    found = lines(result, "launches")
    assert (found.keys(), found[2], found[6]) == ({2, 6, 7, 8}, 2, 3)
    assert sum(found.values()) == result.launches


COMPILED = """
import torch
@torch.compile(backend="eager")
def doubled(x):
    return x + x
def op(x):
    y = doubled(x)
    return y.sort()
"""


@pytest.mark.slow
def test_following_the_lines_makes_torch_compile_nothing(profiled):
    [result] = profiled("pytorch", COMPILED, "op")
    kernels = {name: each.line for each in Side([result]).lines for name in each.kernels}
    assert (kernels.keys(), kernels["aten::sort"]) == ({"aten::add", "aten::sort"}, 7)
    assert (result.compilations, lines(result, "compilations")) == (0, {})


BUFFERS = """
import jax.numpy as jnp
def small(x):
    return x @ x
def large(x):
    wide = jnp.tile(x, (1, 8))
    return wide @ wide.T
"""


@pytest.mark.slow
def test_more_memory_under_jax_names_the_buffer_and_its_line(profiled):
    small, large = profiled("jax-jit", BUFFERS, "small", "large")
    [cause] = causes(small, large, Metric.PEAK_MEMORY)
    assert re.fullmatch(r"ops.py:5 keeps 2 MiB more in buffers \(1 × f32\[.*\]\)", cause.text)
    assert (cause.path, cause.line) == ("ops.py", 5)
    assert cause.amount == large.peak_memory_bytes - small.peak_memory_bytes


RENAMED = """
def one(x):
    return x * 2
def two(x):  # The same.

    return x * 2
def three(x):
    return x * 3
def op(x):
    return one(x), two(x), three(x)
"""


def test_a_profile_knows_a_function_by_its_bytecode(profiled):
    [result] = profiled("numpy", RENAMED, "op")
    one, two, three = (Side([result]).bytecode[f"{n} (ops.py)"] for n in ("one", "two", "three"))
    assert one == two != three


AVERSE = """
import sys
def op(x):
    if sys.gettrace():
        raise RuntimeError("no debuggers")
    return x + x
"""


def test_a_case_whose_lines_cannot_be_followed_is_still_measured_and_profiled(profiled):
    [result] = profiled("numpy", AVERSE, "op")
    profile = result.details[PROFILE]
    assert (bool(result.samples_us), "op (ops.py)" in profile["calls"]) == (True, True)
    assert "allocations" not in profile


def test_generated_code_whose_constants_have_no_hash_is_profiled(profiled):
    source = """
        def generated(x):
            return sum(range(5000)) and x

        code = generated.__code__
        generated.__code__ = code.replace(co_consts=(*code.co_consts, {}))
    """
    [result] = profiled("numpy", source, "generated")
    assert next(str(frames[-1]) for frames in Side([result]).stacks) == "generated (ops.py)"
