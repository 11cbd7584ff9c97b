"""How tensors lie in the memory that the judge shares with the models' processes."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import torch
from torch import empty
from torch._C import TensorBase

from nightbench.harness.devices.shared_memory import SharedMemory

ALIGNMENT = 512  # that of torch's allocator, on which vectorised kernels rely
DTYPES = {str(each): each for each in vars(torch).values() if isinstance(each, torch.dtype)}

# Taken before a solution is loaded, so that neither a tensor's attributes nor a patch is consulted.
_size, _stride, _set = TensorBase.size, TensorBase.stride, TensorBase.set_
_dtype, _device = (vars(TensorBase)[name].__get__ for name in ("dtype", "device"))


@dataclass(frozen=True)
class Layout:
    dtype: str
    device: str  # where the tensor came from
    shape: tuple[int, ...]
    order: tuple[int, ...]  # the axes, from the outermost in memory

    @classmethod
    def of(cls, tensor: torch.Tensor) -> Self:
        """Without gaps, but in the tensor's order, so that copying it is not a transposition."""
        strides = _stride(tensor)
        axes = range(len(strides))
        order = axes if 0 in strides else sorted(axes, key=lambda axis: -strides[axis])
        return cls(str(_dtype(tensor)), _device(tensor).type, tuple(_size(tensor)), tuple(order))

    @classmethod
    def parse(cls, fields: Any) -> Self:
        """From the JSON of a process that is not trusted. Raises ValueError if it is no layout."""
        dtype, device, shape, order = fields
        is_shape = all(type(size) is int and size >= 0 for size in shape)
        if not (dtype in DTYPES and is_shape and sorted(order) == list(range(len(shape)))):
            raise ValueError("no tensor has this layout")
        return cls(dtype, str(device), tuple(shape), tuple(map(int, order)))

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * DTYPES[self.dtype].itemsize

    @property
    def strides(self) -> list[int]:
        strides, step = [0] * len(self.shape), 1
        for axis in reversed(self.order):
            strides[axis] = step
            step *= max(self.shape[axis], 1)
        return strides


def packed_bytes(layouts: Sequence[Layout]) -> int:
    return sum(-(-layout.nbytes // ALIGNMENT) * ALIGNMENT for layout in layouts)


def views(memory: SharedMemory, layouts: Sequence[Layout]) -> list[torch.Tensor]:
    """Tensors that lie one after another in `memory`. Each has a storage of its own size."""
    made, start, device = [], 0, memory.storage.device
    for layout in layouts:
        view = empty(0, dtype=DTYPES[layout.dtype], device=device)
        storage = memory.storage[start : start + layout.nbytes]
        made.append(_set(view, storage, 0, layout.shape, layout.strides))
        start += packed_bytes([layout])
    return made
