"""bfloat16, which NumPy lacks."""

from typing import Any

import numpy as np
from numpy.typing import NDArray


class BFloat16(np.ndarray[Any, np.dtype[np.float32]]):
    """float32 values that bfloat16 holds exactly. A backend uploads them as that."""


def dtype_name(array: NDArray[Any]) -> str:
    return "bfloat16" if isinstance(array, BFloat16) else array.dtype.name


def cast(values: NDArray[Any], dtype: str) -> NDArray[Any]:
    """As `astype`, and to "bfloat16" too."""
    if dtype != "bfloat16":
        return np.asarray(values).astype(dtype)
    bits = np.asarray(values).astype(np.float32).view(np.uint32)
    # Ties go to even.
    rounded = (bits + np.uint32(0x7FFF) + ((bits >> 16) & 1)) & np.uint32(0xFFFF0000)
    return np.asarray(rounded).view(np.float32).view(BFloat16)
