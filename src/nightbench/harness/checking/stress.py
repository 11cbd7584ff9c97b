"""Numerically hard inputs, derived from the case's own inputs and with the same shapes."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray

from nightbench.harness.values.dtypes import cast, dtype_name

Array = NDArray[Any]

# Around where exp overflows or vanishes in float16, float32 and float64.
EDGES = np.array([0, 1e-30, 1e-7, 1, 11, 12, 20, 88, 89, 104, 200, 709, 710, 746])


def wide(x: Array, rng: Generator) -> Array:
    """Scales each row by a factor between 1e-5, where an epsilon matters, and 30."""
    scaled: Array = x * 10 ** rng.uniform(-5, 1.5, (*x.shape[:-1], 1) if x.ndim > 1 else x.shape)
    return scaled


def large_mean(x: Array, rng: Generator) -> Array:
    """Adds ±100 to each row, so that a naive exp overflows and a one-pass variance cancels."""
    shifted: Array = x + rng.choice([-100, 100], (*x.shape[:-1], 1)[: x.ndim])
    return shifted


def edges(x: Array, rng: Generator) -> Array:
    """Zeros of both signs, tiny values and the limits of exp, a zero row and a constant one."""
    values = rng.choice(np.concatenate([EDGES, -EDGES]), x.shape)
    if x.ndim > 1 and len(x) > 2:
        values[0], values[1] = 0, 2
    return values


KINDS: dict[str, Callable[[Array, Generator], Array]] = {
    each.__name__: each for each in (wide, large_mean, edges)
}


def stressed(arrays: Sequence[Array], kind: str, rng: Generator) -> list[Array]:
    """Only the first array of floats changes: those after it tend to be weights."""
    changed = list(arrays)
    for n, array in enumerate(arrays):
        if array.dtype.kind == "f":
            changed[n] = cast(KINDS[kind](np.asarray(array), rng), dtype_name(array))
            break
    return changed


def rescaled(arrays: Sequence[Array]) -> list[Array]:
    """Scales floats unevenly, but preserves signs, zeros, symmetry and positive definiteness."""

    def shrink(x: Array) -> Array:
        rows, columns = (np.linspace(0.5, 0.9, n, dtype="float32") for n in (1, 1, *x.shape)[-2:])
        return cast(x * np.outer(rows, columns).reshape(x.shape[-2:]), dtype_name(x))

    return [shrink(x) if x.dtype.kind == "f" else x for x in arrays]
