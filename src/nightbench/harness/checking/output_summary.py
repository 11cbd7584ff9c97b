"""Summarises a call's output, so that two commits can be compared without a reference."""

import hashlib
import math
from contextlib import suppress
from typing import Any

import numpy as np

from nightbench.harness.checking.verify import leaves
from nightbench.harness.values.arrays import library_of
from nightbench.records.explanations import OutputPart
from nightbench.records.params import ADDRESS

MAX_PARTS, MAX_TEXT, BLOCKS = 32, 60, 64
# Of a larger array, evenly spaced elements are read.
MAX_ELEMENTS = 2**24
# By the size of a float in bits. Narrower ones take the last.
ROUNDING = {"64": 1e-9, "32": 1e-4, "": 2e-2}


def summarise(output: Any) -> tuple[OutputPart, ...]:
    """Empty if the output cannot be read, since it may be any object at all."""
    with suppress(Exception):
        parts = leaves(output)
        has_numbers = any(isinstance(each, float) or library_of(each) for each in parts)
        return tuple(map(_part, parts[:MAX_PARTS] if has_numbers else [output]))
    return ()


def _part(value: Any) -> OutputPart:
    if isinstance(value, float | np.generic):
        value = np.asarray(value)
    if not (library := library_of(value)):
        text = ADDRESS.sub("", repr(value)).encode(errors="replace")
        short = text[:MAX_TEXT].decode(errors="ignore") + ("…" if len(text) > MAX_TEXT else "")
        return OutputPart(description=short, digest=hashlib.sha256(text).hexdigest())
    dtype, size = library.dtype(value), math.prod(value.shape)
    read = np.asarray(library.read(value.reshape(-1)[:: size // MAX_ELEMENTS + 1]))
    blocks = np.array_split(np.abs(read) if "complex" in dtype else read, BLOCKS)
    values = (v for b in blocks if b.size for v in (b[0], np.abs(b.astype(np.float64)).mean()))
    is_exact = "float" not in dtype and "complex" not in dtype
    return OutputPart(
        description=f"{dtype} {list(value.shape)}",
        values=tuple(map(float, values)),
        rounding=0 if is_exact else next(v for k, v in ROUNDING.items() if dtype.endswith(k)),
    )
