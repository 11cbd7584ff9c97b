from dataclasses import replace

import numpy as np
import pytest

from nightbench.harness import nn
from nightbench.harness.backends.base import Backend
from nightbench.harness.case import Case
from nightbench.harness.measurement import measure_cell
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


def offer(function, case=DOUBLE, **changes):
    case = replace(case, implementation=lambda framework: function, **changes)
    return measure_cell(Cell(case=case.name), case, Backend("numpy", "cpu"), seed=7)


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
        (lambda x: np.multiply(x, 2, out=x), "after sampling"),
    ],
)
@pytest.mark.filterwarnings("ignore:overflow")
def test_wrong_outputs_are_caught(function, reason):
    result = offer(function)
    assert (result.status, result.samples_us, result.error_ratio) == ("incorrect", (), None)
    assert reason in result.reason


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
        ("sigmoid_f64_n1024", lambda x: nn.REFERENCES["sigmoid"](x.astype("float32"))),
    ],
)
@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_nn_catches_plausible_shortcuts(name, function):
    assert offer(function, NN[name]).status == "incorrect"


def test_tolerances_follow_the_dtype_and_can_be_set():
    assert offer(lambda x: (2 * x).astype("float16")).status == "ok"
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
