"""A tensor is checked on its own device, in chunks, and gets the verdict that NumPy would give."""

import numpy as np
import pytest
import torch

from nightbench.harness.cases.case import Case
from nightbench.harness.checking.verify import Expected, Incorrect, Output, Reference
from nightbench.harness.values import arrays
from nightbench.harness.values.arrays import TORCH

pytestmark = pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])

CASE = Case(name="", version="", backends=(), inputs=None, implementation=None)
DTYPES = ["bool", "uint8", "uint32", "int64", "float8_e4m3fn", "bfloat16", "float32", "complex64"]
LAYOUTS = {
    "plain": lambda values: values,
    "by columns": np.asfortranarray,
    "backwards": lambda values: values[::-1].copy()[::-1],
    "read-only": lambda values: np.broadcast_to(values, values.shape),
}


@pytest.fixture(autouse=True)
def small_chunks(monkeypatch):
    monkeypatch.setattr(arrays, "CPU_CHUNK", 16)
    monkeypatch.setattr(arrays, "GPU_CHUNK", 16)


def ratio(output, expected):
    reference = Reference(CASE, [Expected(expected, "output")], [], ["float32"])
    return reference.check([Output(output, "float32")], "now")


@pytest.mark.parametrize("layout", LAYOUTS)
def test_the_error_ratio_against_a_numpy_reference_is_numpys(device, layout):
    expected = LAYOUTS[layout](np.random.default_rng(0).standard_normal((5, 7)))
    output = np.ascontiguousarray(expected, "float32")
    output[4, 6] *= 1 + 1e-5
    assert 0.01 < ratio(torch.tensor(output, device=device), expected) == ratio(output, expected)


@pytest.mark.parametrize("value", [1.01, np.nan, np.inf])
def test_a_wrong_element_in_the_last_chunk_is_found(device, value):
    output, expected = torch.ones(5, 7, device=device), np.ones((5, 7))
    output[4, 6] = value
    with pytest.raises(Incorrect, match=r"at \[4, 6\] .* 1 of 35 elements wrong"):
        ratio(output, expected)
    expected[4, 6] = value
    assert ratio(output, expected) < 0.01


@pytest.mark.parametrize("dtype", DTYPES)
def test_an_input_holds_its_values_until_one_of_them_changes(device, dtype):
    def tensor(values):
        return torch.tensor(values).to(getattr(torch, dtype)).to(device).T

    values = np.tri(5, 7, dtype="float32")
    before = TORCH.read(tensor(values))
    assert TORCH.holds(tensor(values), before)
    assert not TORCH.holds(tensor(values).reshape(5, 7), before)
    values[4, 6] = 1
    assert not TORCH.holds(tensor(values), before)


def test_an_input_may_hold_nan_but_may_not_be_rounded(device):
    values = np.array([np.nan, 0.1], "float32")
    assert TORCH.holds(torch.tensor(values, device=device), values)
    assert not TORCH.holds(torch.tensor(values[1:], device=device).half(), values[1:])
