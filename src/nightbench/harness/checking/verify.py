"""Checks a case's outputs, element by element, against a float64 reference."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, fields, is_dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from nightbench.harness.cases.case import Case
from nightbench.harness.checking import error_pattern
from nightbench.harness.values.arrays import CPU_CHUNK, TORCH, library_of, to_numpy

# Room for the rounding of a long reduction. Those of float32 and float64 are still tight enough
# to catch the same sum done in the next precision down.
RTOL = {
    "bfloat16": 3e-2,
    "float16": 5e-3,
    "float32": 1e-4,
    "complex64": 1e-4,
    "float64": 1e-9,
    "complex128": 1e-9,
}
# One step of the last bit, since a value near a tie may round either way. That is so wide that it
# holds only for a case that takes or declares the dtype. Any other must match exactly.
FLOAT8_RTOL = {
    "float8_e5m2": 0.25,
    "float8_e5m2fnuz": 0.25,
    "float8_e4m3fn": 0.125,
    "float8_e4m3fnuz": 0.125,
}
# A gradient carries the rounding of both passes.
GRADIENT_SLACK = 3
# A gradient that is this small beside the largest one is zero, but for rounding.
ZERO_GRADIENT = 1e-9
# A gradient, or a stepped parameter, is also right if it is within so many times the reference's
# own rounding. The step's is more, since a few elements can make up all of it.
GRADIENT_ROUNDINGS, STEP_ROUNDINGS = 3, 10
_EPSILON = {"bfloat16": 2**-7, "float16": 2**-10, "float32": 2**-23, "float64": 2**-52}
NUMERIC_KINDS = "biufc"


@dataclass(frozen=True, eq=False)
class _Held:
    # A copy that nothing else can change. A tensor stays on its device, where comparing is quick.
    array: Any

    @cached_property
    def values(self) -> NDArray[Any]:
        return np.asarray(to_numpy(self.array))

    @cached_property
    def kind(self) -> str:
        """NumPy's letter for its kind of number."""
        return "f" if self.is_float_tensor else self.values.dtype.kind

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(self.array.shape) if self.is_float_tensor else self.values.shape

    @property
    def is_float_tensor(self) -> bool:
        return library_of(self.array) is TORCH and self.array.is_floating_point()


@dataclass(frozen=True, eq=False)
class Output(_Held):
    # The backend's own dtype, which NumPy may lack.
    dtype: str
    # True for an array that is not on the device being measured.
    wrong_device: bool = False


@dataclass(frozen=True, eq=False)
class Expected(_Held):
    label: str
    is_gradient: bool = False
    # For the gradient of a parameter that an optimizer has stepped.
    may_be_cleared: bool = False
    # For such a parameter, its earlier values.
    before_step: Any = None
    # The distance to what the reference gives in the inputs' own dtypes, where that was computed.
    rounding: float = 0

    @property
    def is_sensitive(self) -> bool:
        """Whether rounding can move it far: a ReLU flips, or Adam magnifies a tiny gradient."""
        return self.is_gradient or self.before_step is not None

    def distance(self, other: _Held) -> float:
        """The norm of their difference."""
        if self.is_float_tensor and other.is_float_tensor:
            return float((self.array.double() - other.array.to(self.array.device)).norm())
        return float(np.linalg.norm((self.values - other.values).ravel()))

    @cached_property
    def root_mean_square(self) -> float:
        if self.is_float_tensor and (size := self.array.numel()):
            norm = float(self.array.double().norm())
            if 0 < norm < math.inf:
                return norm / math.sqrt(size)
        return _root_mean_square(self.values)


class Incorrect(Exception):
    """A wrong output. `ratio` is its worst error divided by the tolerance, where known."""

    def __init__(self, message: str, ratio: float | None = None, where: str = "") -> None:
        super().__init__(message)
        self.ratio, self.where = ratio, where


def leaves(output: Any) -> list[Any]:
    """The values in nested tuples, lists, mappings and dataclasses, without any None among them.

    A mapping's are sorted by key.
    """
    if is_dataclass(output) and not isinstance(output, type | Mapping):
        output = [getattr(output, each.name) for each in fields(output)]
    if isinstance(output, Mapping):
        output = [output[key] for key in sorted(output)]
    if isinstance(output, tuple | list):
        return [leaf for part in output if part is not None for leaf in leaves(part)]
    return [output]


class Reference:
    """The right answer to one case on one set of inputs."""

    def __init__(
        self,
        case: Case,
        outputs: Sequence[Expected],
        changes: Sequence[Expected],
        dtypes: Sequence[str],
    ) -> None:
        """`changes` are labelled with their paths in the inputs. `dtypes` are the inputs' own."""
        self._case, self._outputs, self._changes = case, outputs, changes
        self._input_rtol = max(map(_rtol_of_input, dtypes), default=0.0)
        self._float8_rtol = {k: v for k, v in FLOAT8_RTOL.items() if k in (*dtypes, case.dtype)}
        gradients = (each.root_mean_square for each in (*outputs, *changes) if each.is_gradient)
        self._gradient_scale = max(gradients, default=0.0)

    def check(self, outputs: Sequence[Output], when: str) -> float:
        """The worst error ratio, which is at most 1. Raises Incorrect otherwise."""
        if self._changes and not self._outputs:
            return 0.0  # The reference gives its answer in its inputs alone.
        if len(outputs) != len(self._outputs):
            raise Incorrect(f"{when}, got {len(outputs)} outputs, expected {len(self._outputs)}")
        pairs = zip(outputs, self._outputs, strict=True)
        return max((self._compare(*pair, when) for pair in pairs), default=0.0)

    def check_state(self, state: Mapping[str, Output], when: str) -> float:
        """As `check`, for the arrays in the inputs after a call, by path."""
        ratios = []
        for expected in self._changes:
            if expected.label not in state:
                if expected.may_be_cleared:
                    continue
                raise Incorrect(f"{when}, {expected.label} is missing")
            if expected.before_step is None:
                ratios.append(self._compare(state[expected.label], expected, when, is_input=True))
            else:
                ratios.append(self._compare_step(state[expected.label], expected, when))
        return max(ratios, default=0.0)

    def _compare_step(self, output: Output, want: Expected, when: str) -> float:
        """The error is set against the update, beside which a parameter's own size hides it."""
        rtol, _ = self._tolerances(output.dtype, replace(want, is_gradient=True))
        error, length = want.distance(output), want.distance(_Held(want.before_step))
        size = want.root_mean_square * math.sqrt(math.prod(want.shape))
        allowed = rtol * length + _EPSILON.get(output.dtype, 0) * size
        ratio = error and error / (max(allowed, STEP_ROUNDINGS * want.rounding) or math.ulp(0))
        if not ratio <= 1:
            raise Incorrect(
                f"{when}, the optimizer's step differs from the reference's: {want.label} should"
                f" move by {length:.3g}, and is off by {error:.3g}. Is the optimizer in `mutates`?",
                ratio if math.isfinite(ratio) else None,
            )
        return ratio

    def _compare(self, output: Output, want: Expected, when: str, is_input: bool = False) -> float:
        label = f"{when}, {want.label}"
        if output.kind not in NUMERIC_KINDS:
            raise Incorrect(f"{label} is not numeric")
        if output.shape != want.shape:
            raise Incorrect(f"{label} has shape {output.shape}, expected {want.shape}")
        if output.wrong_device and not is_input:
            raise Incorrect(f"{label} is not on the device that is being measured")
        has_own_dtype = is_input or want.is_gradient
        if not has_own_dtype and (wanted := self._other_dtype(output.dtype, want)):
            raise Incorrect(f"{label} is {output.dtype}, expected {wanted}")
        if 0 in output.shape:
            return 0.0
        rtol, atol = self._tolerances(output.dtype, want)
        on_device = output.is_float_tensor and want.kind == "f"
        if on_device and (ratio := _tensor_ratio(output.array, want, rtol, atol)) <= 1:
            return ratio
        actual, expected = output.values, want.values
        ratio = max(float(part.max()) for part in _error_ratios(actual, expected, rtol, atol))
        if ratio <= 1:
            return ratio
        lenient = want.rounding > 0 and self._case.rtol is None
        if lenient and (share := want.distance(output) / want.rounding / GRADIENT_ROUNDINGS) <= 1:
            return share
        ratios = np.concatenate(list(_error_ratios(actual, expected, rtol, atol)))
        worst = int(ratios.argmax())
        index = [int(i) for i in np.unravel_index(worst, actual.shape)]
        raise Incorrect(
            f"{label}{f' at {index}' if index else ''} is {actual.flat[worst]!s},"
            f" expected {expected.flat[worst]!s}: error ratio {ratio:.3g},"
            f" with {np.count_nonzero(ratios > 1)} of {actual.size} elements wrong",
            ratio if math.isfinite(ratio) else None,  # JSON has no infinity.
            error_pattern.describe(want.label, actual, expected, ratios.reshape(actual.shape) > 1),
        )

    def _other_dtype(self, dtype: str, expected: Expected) -> str:
        """The expected dtype if `dtype` is wrong, or "". A coarser one would loosen the check."""
        if expected.kind not in "fc":
            return ""
        if self._case.dtype:
            return "" if dtype == self._case.dtype else self._case.dtype
        coarser = 0 < self._input_rtol < RTOL.get(dtype, 0)
        return "the precision of its inputs, unless the case declares a dtype" if coarser else ""

    def _tolerances(self, dtype: str, expected: Expected) -> tuple[float, float]:
        rtol, atol = self._case.rtol, self._case.atol
        if rtol is None:
            # Integers are exact. A float is no more precise than what it was computed from.
            rtol = max(RTOL[dtype], self._input_rtol) if dtype in RTOL else 0.0
            rtol = self._float8_rtol.get(dtype, rtol)
            if expected.is_gradient:
                rtol = max(rtol, RTOL.get(self._case.dtype or "", 0)) * GRADIENT_SLACK
        if atol is None:
            # Scaled to the output: a fixed atol would pass anything small, such as a long softmax.
            scale = expected.root_mean_square
            if expected.is_gradient and scale <= ZERO_GRADIENT * self._gradient_scale:
                scale = self._gradient_scale
            atol = rtol * (scale or 1.0)
        return rtol, atol


def _rtol_of_input(dtype: str) -> float:
    """Arithmetic on 8-bit floats gives bfloat16 at worst."""
    return RTOL.get("bfloat16" if dtype.startswith("float8") else dtype, 0.0)


def _root_mean_square(values: NDArray[Any]) -> float:
    flat = values.ravel()
    with np.errstate(all="ignore"):
        if flat.dtype == np.float64 and 0 < (total := float(flat @ flat)) < math.inf:
            return math.sqrt(total / len(flat))
    magnitudes = np.abs(values[np.isfinite(values)].astype(np.result_type(values, np.float64)))
    largest = magnitudes.max(initial=0.0)
    # Divided by the largest first, so that the squares cannot overflow.
    return float(largest * np.sqrt(np.mean((magnitudes / largest) ** 2))) if largest else 0.0


def _tensor_ratio(actual: Any, want: Expected, rtol: float, atol: float) -> float:
    """As the largest of `_error_ratios`, but NaN wherever a value is not finite."""
    import torch

    expected = want.array if want.is_float_tensor else TORCH.on_host(want.values, "float64")
    wide = ((got.double(), wanted.double()) for got, wanted in TORCH.chunks(actual, expected))
    worst = [((got - wanted).abs() / (atol + rtol * wanted.abs())).max() for got, wanted in wide]
    return float(torch.stack(worst).max())


def _error_ratios(
    actual: NDArray[Any], expected: NDArray[Any], rtol: float, atol: float
) -> Iterator[NDArray[np.float64]]:
    """|actual - expected| / (atol + rtol |expected|). Infinities and NaNs must match exactly."""
    actual, expected = actual.ravel(), expected.ravel()
    for start in range(0, len(expected), CPU_CHUNK):
        got, wanted = actual[start : start + CPU_CHUNK], expected[start : start + CPU_CHUNK]
        wide = wanted.astype(np.result_type(wanted, np.float64), copy=False)
        with np.errstate(all="ignore"):
            ratios, allowed = np.abs(got - wide), np.abs(wide)
            allowed *= rtol  # in place, to spare temporary arrays
            allowed += atol
            ratios /= allowed
        if (undefined := np.isnan(ratios)).any():
            same = (got == wanted) | (np.isnan(got) & np.isnan(wanted))
            ratios[undefined] = np.where(same[undefined], 0, np.inf)
        yield ratios
