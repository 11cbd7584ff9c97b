"""Says where in an array its wrong elements lie, and how wrong they are."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

MAX_LISTED = 4


def describe(
    label: str, actual: NDArray[Any], expected: NDArray[Any], wrong: NDArray[np.bool_]
) -> str:
    """Such as "in output, 96 of 4,096 elements are wrong, in the last 3 of 128 columns; ..."."""
    got, wanted = actual[wrong], expected[wrong]
    if actual.size == 1:
        return f"{label} is {got[0]:.6g}, and should be {wanted[0]:.6g}"
    count = f"all {got.size:,}" if wrong.all() else f"{got.size:,} of {actual.size:,}"
    places = [] if wrong.all() else _places(wrong)
    where = f", only in {' and '.join(places)}" if places else ""
    return f"in {label}, {count} elements are wrong{where}: {_sizes(got, wanted)}"


def _places(wrong: NDArray[np.bool_]) -> list[str]:
    """A row is one line along the last axis."""
    table = wrong.reshape(-1, wrong.shape[-1])
    axes = {"rows": table.any(axis=1), "columns" if wrong.ndim > 1 else "places": table.any(axis=0)}
    return [text for noun, hit in axes.items() if (text := _part(noun, hit))]


def _part(noun: str, hit: Any) -> str:
    found, size = np.flatnonzero(hit), len(hit)
    if len(found) == size:
        return ""
    if found[-1] - found[0] + 1 == len(found):
        if found[-1] == size - 1 or found[0] == 0:
            return f"the {'last' if found[0] else 'first'} {len(found):,} of {size:,} {noun}"
        if len(found) > MAX_LISTED:
            return f"{noun} {found[0]} to {found[-1]} of {size:,}"
    if len(found) <= MAX_LISTED:
        return f"{noun} {', '.join(map(str, found))} of {size:,}"
    # Scattered errors miss some rows by chance.
    return (
        f"{len(found):,} of {size:,} {noun}" if 2 * len(found) <= size and noun != "places" else ""
    )


def _sizes(got: NDArray[Any], wanted: NDArray[Any]) -> str:
    with np.errstate(all="ignore"):
        errors = np.abs(got.astype(np.result_type(got, np.float64)) - wanted)
    finite = np.isfinite(errors)
    kinds = {"NaN": np.isnan(got), "infinite": np.isinf(got), "zero": got == 0}
    for name, are in kinds.items():
        if are.all():
            largest = f", where up to {errors.max():.3g} was expected" if finite.all() else ""
            return f"they are all {name}{largest}"
    parts = [f"{n:,} are {name}" for name in ("NaN", "infinite") if (n := kinds[name].sum())]
    parts = parts or ["none is NaN"]
    if finite.any():
        worst = np.where(finite, errors, -1).argmax()
        parts.append(f"the largest error is {errors[worst]:.3g}, on a value of {wanted[worst]:.3g}")
    return ", and ".join(parts)
