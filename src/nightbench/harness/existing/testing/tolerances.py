"""Watches the comparisons that a test makes, for how large their errors are.

Each function still decides for itself. Only once it has passed two values are they looked at.
"""

import functools
import math
import os
import struct
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path, PurePosixPath
from typing import Any

import pytest

from nightbench.harness.environment.import_hook import after_import
from nightbench.records.results import PASSES, Result
from nightbench.records.testing import is_test_file

# Of a larger array, so many evenly spaced elements are looked at.
MAX_ELEMENTS = 2**14
# After so many of a test's comparisons, only one in so many is.
FIRST_COMPARISONS, THEN_ONE_IN = 20, 10
EPSILON_32, EPSILON_64 = 2.0**-23, 2.0**-52

# The share of the tolerance that is used, and the relative error.
Errors = tuple[float, float]


@dataclass
class Used:
    """By the test that is running."""

    comparisons: int = 0
    worst: Errors | None = None

    def note(self, measure: Callable[..., Errors | None], *arguments: Any) -> None:
        self.comparisons += 1
        if self.comparisons <= FIRST_COMPARISONS or not self.comparisons % THEN_ONE_IN:
            with suppress(Exception):  # The values may be of any class that the function takes.
                if (found := measure(*arguments)) and all(map(math.isfinite, found)):
                    old = self.worst or found
                    self.worst = max(old[0], found[0]), max(old[1], found[1])

    def added_to(self, result: Result) -> Result:
        if not (self.worst and result.status in PASSES):
            return result
        # In a narrow dtype, a function may pass what is beyond its tolerance by a rounding.
        return replace(result, error_ratio=min(self.worst[0], 1), relative_error=self.worst[1])


_used = Used()


@contextmanager
def recording() -> Iterator[Used]:
    _used.comparisons, _used.worst = 0, None
    yield _used


def watch() -> None:
    _watch_approx(type(pytest.approx(1.0)))
    after_import("numpy", _watch_numpy)
    after_import("numpy.testing._private.utils", _watch_almost_equal)
    after_import("torch", _watch_torch)


def _watch_approx(scalar: Any) -> None:
    """Lists, mappings and arrays are compared through this class too."""
    equals = scalar.__eq__

    def watched(self: Any, actual: Any) -> Any:
        __tracebackhide__ = True
        if (answer := equals(self, actual)) is True:
            _used.note(lambda: _of_numbers(actual, self.expected, 0, self.tolerance))
        return answer

    scalar.__eq__ = watched


def _watch_numpy(numpy: Any) -> None:
    """`allclose` and `assert_allclose` look `isclose` up in this module at each call."""
    numeric: Any = sys.modules.get("numpy._core.numeric") or sys.modules["numpy.core.numeric"]
    isclose = numeric.isclose

    def measure(answer: Any, *values: Any) -> Errors | None:
        return _of_arrays(*values) if answer.all() else None

    @functools.wraps(isclose)
    def watched(a: Any, b: Any, rtol: Any = 1e-5, atol: Any = 1e-8, equal_nan: Any = False) -> Any:
        answer, caller = isclose(a, b, rtol, atol, equal_nan), sys._getframe(1)
        is_boolean = caller.f_code.co_name == "allclose" and caller.f_back
        if not is_boolean or _is_a_tests(sys._getframe(2).f_code.co_filename):
            _used.note(measure, answer, a, b, rtol, atol)
        return answer

    numeric.isclose = watched


def _watch_almost_equal(module: Any) -> None:
    """Its tolerance is a number of decimals."""
    compare = module.assert_array_compare

    @functools.wraps(compare)
    def watched(comparison: Any, actual: Any, expected: Any, *args: Any, **kwargs: Any) -> None:
        __tracebackhide__ = True
        compare(comparison, actual, expected, *args, **kwargs)
        if kwargs.get("header", "").startswith("Arrays are not almost equal"):
            _used.note(_of_arrays, actual, expected, 0, 1.5 * 10.0 ** -kwargs["precision"])

    module.assert_array_compare = watched


def _watch_torch(torch: Any) -> None:
    """`allclose` is replaced as an operator, since the compilers know its function by identity."""

    def allclose(
        a: Any, b: Any, rtol: float = 1e-5, atol: float = 1e-8, equal_nan: bool = False
    ) -> bool:
        answer = bool(torch.isclose(a, b, rtol, atol, equal_nan).all())
        if answer and (caller := sys._getframe().f_back) and _is_a_tests(caller.f_code.co_filename):
            _used.note(_of_tensors, a, b, rtol, atol)
        return answer

    _LIBRARIES.append(library := torch.library.Library("aten", "IMPL"))
    for key in ("CPU", "CUDA"):
        library.impl("allclose", allclose, key)
    after_import("torch.testing._comparison", _watch_assert_close)


# An operator is put back when its library is collected.
_LIBRARIES: list[object] = []


def _watch_assert_close(module: Any) -> None:
    tensors, numbers = module.TensorLikePair, module.NumberPair
    compare_tensors = getattr(tensors, "_compare_regular_values_close", None)
    compare_numbers = numbers.compare

    def of_tensors(self: Any, actual: Any, expected: Any, **options: Any) -> None:
        assert compare_tensors
        compare_tensors(self, actual, expected, **options)
        _used.note(_of_tensors, actual, expected, self.rtol, self.atol)

    def of_numbers(self: Any) -> None:
        compare_numbers(self)
        _used.note(_of_numbers, self.actual, self.expected, self.rtol, self.atol)

    numbers.compare = of_numbers
    if compare_tensors:
        tensors._compare_regular_values_close = of_tensors


@functools.cache
def _is_a_tests(file: str) -> bool:
    """The library's own code may ask whether values are close, which is no check of a test's."""
    path = PurePosixPath(os.path.relpath(file, _TREE))
    is_helper = any(part.startswith("testing") for part in path.parts)
    return file.startswith("<doctest") or is_test_file(path) or is_helper


_TREE = Path.cwd()


def _of_numbers(actual: Any, expected: Any, rtol: float, atol: float) -> Errors | None:
    if not any(isinstance(each, float) or hasattr(each, "dtype") for each in (actual, expected)):
        return None
    if hasattr(actual, "dtype"):
        is_tensor = hasattr(actual, "detach")
        return None if is_tensor else _of_arrays(actual, expected, rtol, atol)
    error, size = abs(actual - expected), max(abs(actual), abs(expected))
    is_narrow = abs(actual) < 1e38 and struct.unpack("f", struct.pack("f", actual))[0] == actual
    share = error / (atol + rtol * abs(expected)) if error else 0
    return float(share), _relative(error, size, atol, EPSILON_32 if is_narrow else EPSILON_64)


def _of_tensors(actual: Any, expected: Any, rtol: float, atol: float) -> Errors | None:
    torch = sys.modules["torch"]
    is_plain = {type(actual), type(expected)} <= {torch.Tensor, torch.nn.Parameter}
    is_observed = torch._C._len_torch_dispatch_stack() or torch.compiler.is_compiling()
    if is_observed or not (is_plain and (actual.is_floating_point() or actual.is_complex())):
        return None
    with torch._C.DisableTorchFunction():
        both = [actual.detach(), expected.detach()]
        if actual.shape != expected.shape:
            both = torch.broadcast_tensors(*both)
        if (count := both[0].numel()) > MAX_ELEMENTS:
            both = [each.reshape(-1)[:: _step(count)] for each in both]
        if actual.dtype.itemsize < 4:  # NumPy has no bfloat16.
            both = [each.cpu().float() for each in both]
        a, b = (each.numpy(force=True) for each in both)
    return _of_arrays(a, b, rtol, atol, torch.finfo(actual.dtype).eps)


def _step(count: int) -> int:
    """Odd, so that it does not keep to a few columns."""
    return (count // MAX_ELEMENTS + 1) | 1


def _of_arrays(
    actual: Any, expected: Any, rtol: float, atol: float, epsilon: float = 0
) -> Errors | None:
    np = sys.modules["numpy"]
    if any(
        type(e) not in (np.ndarray, list, tuple) and not np.isscalar(e) for e in (actual, expected)
    ):
        return None
    a, b = np.asarray(actual), np.asarray(expected)
    if not (inexact := [each.dtype for each in (a, b) if each.dtype.kind in "fc"]):
        return None
    if a.shape != b.shape:
        a, b = np.broadcast_arrays(a, b)
    if a.size > MAX_ELEMENTS:
        a, b = a.flat[:: _step(a.size)], b.flat[:: _step(a.size)]
    wide = complex if "c" in (a.dtype.kind, b.dtype.kind) else float
    a, b = a.astype(wide).ravel(), b.astype(wide).ravel()
    epsilon = max(epsilon, *(float(np.finfo(each).eps) for each in inexact))
    with np.errstate(all="ignore"):
        errors = np.abs(a - b)
        if not math.isfinite(errors.sum()):
            a, b, errors = (each[np.isfinite(errors)] for each in (a, b, errors))
        # Values that were computed in float32 may have been widened for the comparison.
        if epsilon < EPSILON_32 and (a.real.astype("float32") == a.real).all():
            epsilon = EPSILON_32
        sizes = np.abs(b)
        share = np.fmax.reduce(errors / (atol + rtol * sizes), initial=0)
        error, size = (
            (math.sqrt(np.square(each).mean()) for each in (errors, sizes)) if a.size else (0, 0)
        )
    return (float(share), _relative(error, size, atol, epsilon)) if a.size else None


def _relative(error: float, size: float, atol: float, epsilon: float) -> float:
    """Absolute for values that the test takes for zero, and never less than one rounding."""
    return float(max(error / (size if size > atol else 1), epsilon))
