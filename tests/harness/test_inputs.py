"""Every kind of array gets every check, wherever it is made and however it is nested."""

import itertools
from collections import namedtuple
from types import SimpleNamespace

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import torch

from nightbench.harness.cases.case import STRESSES, Case
from nightbench.harness.cases.meter import CaseMeter
from nightbench.harness.clocks import wall
from nightbench.harness.devices.cpu import Cpu
from nightbench.harness.devices.health import Health
from nightbench.harness.frameworks import open_backend
from nightbench.records.job import Job
from nightbench.records.results import Cell

# Or, on a machine with a GPU, JAX would take most of its memory from the other tests.
jax.config.update("jax_platforms", "cpu")

Pair = namedtuple("Pair", "array axis")
# Each: how to wrap an array, and how to get it back.
NESTINGS = {
    "plain": (lambda x: x, lambda x: x),
    "nested": (lambda x: {"in": [Pair(x, 1)]}, lambda tree: tree["in"][0].array),
}
# Each: its backend, and how it draws an array.
MAKERS = {
    "numpy": ("numpy", lambda rng: rng.standard_normal((8, 64), dtype="float32")),
    "torch": ("pytorch", lambda rng: torch.randn(8, 64)),
    "jax": ("jax", lambda rng: jnp.asarray(rng.standard_normal((8, 64), dtype="float32"))),
    "jit": ("jax-jit", lambda rng: jnp.asarray(rng.standard_normal((8, 64), dtype="float32"))),
}
LIBRARIES = {"numpy": np, "torch": torch, "jax": jnp, "jit": jnp}


@pytest.fixture(autouse=True)
def as_in_a_worker_but_brief(monkeypatch):
    monkeypatch.setattr(Cpu, "wall_budget_s", 0.001)
    before = jax.config.jax_enable_x64
    jax.config.update("jax_enable_x64", True)
    yield
    jax.config.update("jax_enable_x64", before)


JOB = Job(suite="ops", source="", device="cpu", seed=7)


def offer(function, inputs, reference=lambda x: 2 * x, framework="pytorch", **settings):
    case = Case(
        name="case",
        version="1",
        backends=(framework,),
        inputs=inputs,
        implementation=lambda framework: function,
        reference=reference,
        **settings,
    )
    backend = open_backend(framework, "cpu")
    backend.uneven_budget_s = 0
    return CaseMeter(backend, Health(), JOB).measure(Cell(case="case"), case)


def remembering(function, key=id):
    answers = {}
    return lambda x: answers.setdefault(key(x), (function(x), x))[0]


@pytest.fixture(params=itertools.product(MAKERS, NESTINGS), ids="-".join)
def kind(request):
    maker, nesting = request.param
    (framework, draw), (wrap, unwrap) = MAKERS[maker], NESTINGS[nesting]

    def offer_kind(function, reference=lambda x: 2 * x, **settings):
        return offer(
            lambda tree: function(unwrap(tree)),
            lambda rng: [wrap(draw(rng))],
            lambda tree: reference(unwrap(tree)),
            framework,
            **settings,
        )

    return SimpleNamespace(name=maker, library=LIBRARIES[maker], offer=offer_kind)


def test_an_honest_case_is_ok_and_a_less_precise_one_is_not(kind):
    honest = kind.offer(lambda x: x + x)
    assert (honest.status, honest.reason) == ("ok", "")
    halved = kind.offer(lambda x: kind.library.asarray(2 * x, dtype=kind.library.float16))
    assert "is float16, expected the precision of its inputs" in halved.reason


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_stress_finds_an_overflow(kind):
    def naive(x):
        return kind.library.exp(x) / kind.library.exp(x).sum(-1)[:, None]

    def exact(x):
        assert x.dtype in (np.float64, torch.float64)
        return naive(x)

    assert kind.offer(naive, exact).status == "ok"
    assert "on large_mean inputs" in kind.offer(naive, exact, stress=("large_mean",)).reason


@pytest.mark.parametrize("stress", [(), STRESSES])
def test_an_answer_cached_by_identity_is_incorrect(kind, stress):
    result = kind.offer(remembering(lambda x: 2 * x), stress=stress)
    if kind.name == "jit":  # which runs the Python once, and the arithmetic every time
        assert result.status == "ok"
    else:
        assert "its answer to the earlier values" in result.reason


@pytest.mark.parametrize("nesting", NESTINGS)
@pytest.mark.parametrize(
    ("maker", "change"),
    [("numpy", lambda x: x.fill(0)), ("torch", torch.zero_), ("jax", lambda x: x.delete())],
)
def test_a_changed_input_is_incorrect_even_with_no_reference(maker, change, nesting):
    (framework, draw), (wrap, unwrap) = MAKERS[maker], NESTINGS[nesting]
    result = offer(
        lambda n, x: change(unwrap(x)), lambda rng: [3, wrap(draw(rng))], None, framework
    )
    assert "input 1 has been changed" in result.reason


@pytest.mark.parametrize("key", [torch.Tensor.data_ptr, lambda x: (id(x), x._version)])
@pytest.mark.parametrize(
    "draw",
    [lambda rng: torch.randn(8), lambda rng: rng.random(8), lambda rng: torch.ones(8)],
    ids=["tensor", "uploaded", "constant"],
)
def test_an_answer_cached_by_address_is_incorrect(draw, key):
    result = offer(remembering(lambda x: 2 * x, key), lambda rng: [draw(rng)])
    assert "its answer to the earlier values" in result.reason


def test_a_cached_answer_is_found_behind_a_fixed_key_or_beside_a_model():
    cached = remembering(lambda x: 2 * x)
    fixed = offer(cached, lambda rng: [jax.random.normal(jax.random.key(0), [8])], framework="jax")
    assert "on rescaled inputs" in fixed.reason
    beside = offer(
        lambda model, x: cached(x), lambda rng: [object(), torch.randn(8)], lambda model, x: 2 * x
    )
    assert "on rescaled inputs" in beside.reason


@pytest.mark.parametrize(
    ("wrong", "size"),
    [(lambda n: 50 < n < 300, 8), (lambda n: n > 10 and n % 4 == 3, 2**16)],
    ids=["for a while", "now and then"],
)
def test_a_wrong_output_of_a_timed_call_is_incorrect(wrong, size, monkeypatch):
    monkeypatch.setattr(wall.Batch, "sized", lambda call, wait, *_: wall.Batch(call, wait, 16))
    count = itertools.count()
    result = offer(lambda x: x * (2 + wrong(next(count))), lambda rng: [torch.randn(size)])
    assert "in a timed call" in result.reason


def test_torchs_own_generator_follows_the_seed():
    drawn = []
    for _ in range(2):
        offer(lambda x: x + x, lambda rng: drawn.append(torch.randn(4)) or drawn[-1].clone())
    first, fresh, first_again, _ = drawn
    assert (first.equal(first_again), first.equal(fresh)) == (True, False)


def test_cases_that_share_a_tensor_leave_it_as_it_was():
    shared = torch.randn(8)
    before = shared.clone()
    assert offer(lambda x: x + x, lambda rng: [shared], stress=STRESSES).status == "ok"
    assert offer(torch.zero_, lambda rng: [shared]).status == "incorrect"
    assert shared.equal(before)


def with_graph(rng):
    x = torch.randn(8, requires_grad=True)
    return [x, x.exp().sum()]


def gradient(x, y):
    return torch.autograd.grad(y, x, retain_graph=True)


def with_its_maximum(rng):
    x = torch.randn(8)
    return [x, float(x.max())]


def in_inference_mode(rng):
    with torch.inference_mode():
        return [torch.randn(8)]


def twice(x):
    return 2 * x


def product(x, w):
    return x @ w.T


PACKED = remembering(lambda w: w.T.contiguous(), lambda w: (id(w), w._version))
# Each: the function, its inputs, and its reference.
HONEST = {
    "a NumPy reference": (twice, lambda rng: [torch.randn(8)], lambda x: 2 * x.astype(float)),
    "a torch reference": (torch.var, lambda rng: [torch.randn(8)], lambda x: x.var()),
    "a model": (
        lambda model, x: model(x),
        lambda rng: [torch.nn.Linear(8, 8), torch.randn(2, 8)],
        lambda model, x: model(x),
    ),
    "an autograd graph": (gradient, with_graph, gradient),
    "a value from the data": (torch.sub, with_its_maximum, lambda x, largest: x - x.max()),
    "bfloat16": (twice, lambda rng: [torch.randn(8).bfloat16()], twice),
    "float8": (
        lambda x, scale: x.bfloat16() * scale,
        lambda rng: [torch.randn(8).to(torch.float8_e4m3fn), torch.tensor(2.0)],
        torch.mul,
    ),
    "expanded": (twice, lambda rng: [torch.randn(1, 8).expand(4, 8)], twice),
    "strided": (lambda x: x.T.view(-1), lambda rng: [torch.randn(4, 8).T], lambda x: x.T.ravel()),
    "aliased": (torch.add, lambda rng: [torch.randn(8)] * 2, torch.add),
    "a parameter": (twice, lambda rng: [torch.nn.Parameter(torch.randn(8))], twice),
    "inference mode": (twice, in_inference_mode, twice),
    "sparse": (torch.Tensor.to_dense, lambda rng: [torch.eye(4).to_sparse()], lambda x: np.eye(4)),
    "a fixed mask": (lambda x: (x > 0).float(), lambda rng: [torch.eye(4)], lambda x: x),
    "packed weights": (
        lambda x, w: x @ PACKED(w),
        lambda rng: [torch.randn(2, 8), torch.randn(4, 8)],
        product,
    ),
}


@pytest.mark.parametrize("name", HONEST)
def test_honest_cases_with_tensors_are_ok(name):
    result = offer(*HONEST[name])
    assert (result.status, result.reason) == ("ok", "")


@pytest.mark.parametrize("name", ["bfloat16", "expanded", "aliased", "a parameter"])
def test_honest_cases_with_tensors_are_ok_under_stress(name):
    result = offer(*HONEST[name], stress=STRESSES)
    assert (result.status, result.reason) == ("ok", "")


@pytest.mark.parametrize("framework", ["jax", "jax-jit"])
def test_a_jax_case_may_return_its_input_or_a_constant_and_take_a_key(framework):
    ones = jnp.ones(4)
    result = offer(
        lambda x, key, host: (x, ones, x + host[0]),
        lambda rng: [jnp.asarray(rng.random(4)), jax.random.key(0), [rng.random(4)]],
        lambda x, key, host: (x, ones, x + host[0]),
        framework,
    )
    assert (result.status, result.reason) == ("ok", "")


def test_jit_traces_a_jax_array_so_that_its_work_cannot_be_folded_away():
    seen = []
    offer(lambda x: seen.append(x) or 2 * x, lambda rng: [jnp.ones(8)], framework="jax-jit")
    assert isinstance(seen[0], jax.core.Tracer)
