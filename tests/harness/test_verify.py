from dataclasses import replace

import numpy as np
import pytest

from nightbench import cast
from nightbench.harness.cases import nn
from nightbench.harness.cases.case import STRESSES, Case
from nightbench.harness.cases.meter import CaseMeter
from nightbench.harness.devices.health import Health
from nightbench.harness.frameworks.base import Backend
from nightbench.records.job import Job
from nightbench.records.results import Cell

NN = {case.name: case for case in nn.cases()}
DOUBLE = Case(
    name="double",
    version="1",
    backends=("numpy",),
    inputs=lambda rng: [rng.standard_normal((4, 8), dtype="float32")],
    implementation=lambda framework: None,
    reference=lambda x: 2 * x,
)


JOB = Job(suite="ops", source="", device="cpu", seed=7)


def offer(function, case=DOUBLE, **changes):
    case = replace(case, implementation=lambda framework: function, **changes)
    return CaseMeter(Backend("numpy", "cpu"), Health(), JOB).measure(Cell(case=case.name), case)


def with_element(value):
    def function(x):
        out = 2 * x
        out[2, 5] = value
        return out

    return function


def test_an_incorrect_result_names_the_worst_element_and_has_no_time():
    result = offer(with_element(100))
    expected = 2 * float(DOUBLE.inputs(np.random.default_rng(7))[0][2, 5])
    assert (result.status, result.samples_us) == ("incorrect", ())
    assert f"at [2, 5] is 100.0, expected {expected}" in result.reason
    assert result.reason.endswith("1 of 32 elements wrong (seed 7)")
    assert result.error_ratio > 1


@pytest.mark.parametrize(
    ("function", "reason"),
    [
        (with_element(np.nan), "is nan"),
        (with_element(np.inf), "is inf"),
        (lambda x: 2 * x[None], "has shape (1, 4, 8), expected (4, 8)"),
        (lambda x: (2 * x, x), "got 2 outputs, expected 1"),
        (lambda x: None, "is not numeric"),
        (lambda x: np.multiply(x, 2, out=x), "input 0 has been changed"),
        (lambda x: (2 * x).astype("float16"), "is float16, expected the precision of its inputs"),
    ],
)
@pytest.mark.filterwarnings("ignore:overflow")
def test_wrong_outputs_are_caught(function, reason):
    result = offer(function)
    assert (result.status, result.samples_us, result.error_ratio) == ("incorrect", (), None)
    assert reason in result.reason


@pytest.mark.parametrize("value", [5, np.nan, -np.inf])
@pytest.mark.parametrize("place", [(0, 0), (500, 7), (1023, 1023)])
def test_one_wrong_element_among_a_million_is_found(place, value):
    def nearly_sigmoid(x):
        out = nn.REFERENCES["sigmoid"](x)
        out[place] = value
        return out

    result = offer(nearly_sigmoid, NN["sigmoid_f32_n1048576"])
    assert f"at {list(place)} is {float(value)}" in result.reason
    assert "1 of 1048576 elements wrong" in result.reason


@pytest.mark.parametrize("operation", nn.REFERENCES)
def test_a_reference_in_blocks_is_the_whole_one(operation):
    case = NN[f"{operation}_f64_n1048576"]
    inputs = case.inputs(np.random.default_rng(0))
    assert np.array_equal(case.reference(*inputs), nn.REFERENCES[operation](*inputs))


def overflowing_softmax(x):
    return np.exp(x) / np.exp(x).sum(-1, keepdims=True)


def one_pass_layer_norm(x):
    mean = x.mean(-1, keepdims=True)
    return (x - mean) / np.sqrt((x * x).mean(-1, keepdims=True) - mean * mean + nn.EPS)


@pytest.mark.parametrize(
    ("name", "function"),
    [
        ("gelu_f32_n1024", nn.REFERENCES["gelu_tanh"]),
        ("softmax_f32_n1048576", lambda x: np.full_like(x, 1 / 1024)),
        ("softmax_f32_n1024", overflowing_softmax),
        ("layer_norm_f32_n1048576", one_pass_layer_norm),
        ("sigmoid_f32_n1024", lambda x: nn.REFERENCES["sigmoid"](x).astype("float16")),
        ("sigmoid_f32_n1024", lambda x: nn.REFERENCES["sigmoid"](np.asarray(cast(x, "bfloat16")))),
        ("softplus_f32_n1024", lambda x: np.log1p(np.exp(x))),
        ("rms_norm_f32_n1024", lambda x: x / np.sqrt(np.mean(x * x, -1, keepdims=True) + 1e-6)),
        ("sigmoid_f64_n1024", lambda x: nn.REFERENCES["sigmoid"](x.astype("float32"))),
    ],
)
@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_nn_catches_plausible_shortcuts(name, function):
    def in_its_dtype(x):
        return function(x).astype(x.dtype)

    result = offer(in_its_dtype, NN[name])
    assert result.status == "incorrect"
    assert "error ratio" in result.reason


def test_an_answer_that_is_remembered_fails_on_fresh_inputs():
    remembered = {}
    assert "on fresh inputs" in offer(lambda x: remembered.setdefault("answer", 2 * x)).reason


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_a_case_of_ones_own_can_ask_for_hard_inputs():
    softmax = replace(DOUBLE, reference=nn.REFERENCES["softmax"])
    assert offer(overflowing_softmax, softmax).status == "ok"
    assert "on large_mean inputs" in offer(overflowing_softmax, softmax, stress=STRESSES).reason


def test_bfloat16_rounds_as_torch_does():
    import torch

    values = np.random.default_rng(0).standard_normal(10_000, dtype="float32") * 1e3
    assert (cast(values, "bfloat16") == torch.tensor(values).bfloat16().float().numpy()).all()


def test_tolerances_follow_the_dtype_and_can_be_set():
    assert offer(lambda x: (2 * x).astype("float16"), dtype="float16").status == "ok"
    assert "is float32, expected float64" in offer(lambda x: 2 * x, dtype="float64").reason
    assert offer(lambda x: (x / 3).astype("float64") * 6).status == "ok"
    assert offer(lambda x: 2.01 * x).status == "incorrect"
    assert offer(lambda x: 2.01 * x, rtol=0.01).status == "ok"
    assert offer(lambda x: 2 * x + 0.01, atol=0.02).status == "ok"
    assert offer(lambda x: 10**6 + 1, reference=lambda x: 10**6).status == "incorrect"
    assert offer(lambda x: x > 0, reference=lambda x: x > 0).error_ratio == 0


def test_a_faulty_case_is_an_error_and_not_a_wrong_result():
    assert "the reference raised ZeroDivisionError" in offer(abs, reference=lambda x: 1 / 0).reason
    assert offer(abs, reference=lambda x: None).reason.startswith("invalid value: the reference")
    assert offer(abs, inputs=lambda rng: None).reason.startswith("invalid value: inputs")
