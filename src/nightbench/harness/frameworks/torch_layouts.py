"""Moves a call's tensors to other addresses, and in the end back.

The old memory stays allocated and keeps its values, for whatever holds a bare pointer to it, such
as a CUDA graph or a table of pointers.
"""

import sys
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import Any

import torch

from nightbench.harness.clocks import Call
from nightbench.harness.values import state

# The smallest inputs are moved, up to this much.
MOST_MOVED_BYTES = 2**28


@contextmanager
def moving(inputs: Iterable[Any], device: str, shift: Call) -> Iterator[Call]:
    """Gives the function that moves them. It calls `shift` while their copies are freed."""
    buffers = _movable(inputs, device)

    def each(step: Callable[[_Buffer], None]) -> None:
        for buffer in buffers:
            step(buffer)

    def move() -> None:
        each(_Buffer.put_back)
        shift()
        each(_Buffer.move)

    try:
        yield move
    finally:
        each(_Buffer.put_back)


class _Buffer:
    """A storage, with all the tensors that use it."""

    def __init__(self, tensors: list[torch.Tensor]) -> None:
        self._tensors, self._own = tensors, tensors[0].untyped_storage()
        self._copy: torch.UntypedStorage | None = None
        self.size = self._own.nbytes()

    def has_other_users(self) -> bool:
        """A tensor that stayed behind would not see what is written to the others."""
        return bool(torch._C._storage_Use_Count(self._own._cdata) > len(self._tensors) + 1)

    def move(self) -> None:
        self._copy = self._own.clone()
        self._repoint(self._own, self._copy)

    def put_back(self) -> None:
        copy, self._copy = self._copy, None
        if copy is None:
            return
        if copy.nbytes() != self._own.nbytes():  # The call has resized it.
            self._own.resize_(copy.nbytes())
        self._own.copy_(copy)
        self._repoint(copy, self._own)

    def _repoint(self, old: torch.UntypedStorage, new: torch.UntypedStorage) -> None:
        for tensor in self._tensors:
            if tensor.untyped_storage()._cdata == old._cdata:
                with torch.inference_mode(tensor.is_inference()):
                    place = tensor.storage_offset(), tensor.size(), tensor.stride()
                    tensor.data = tensor.detach().new_empty(0).set_(new, *place)


def _movable(inputs: Iterable[Any], device: str) -> list[_Buffer]:
    # Inductor's CUDA graphs are recorded anew, or refuse to run, when a parameter has moved.
    if "torch._inductor.cudagraph_trees" in sys.modules:
        return []
    found = [each for _, each in state.walk(state.named(inputs)) if _is_plain(each, device)]
    bases = [each._base for each in found if _is_plain(each._base, device)]
    by_storage = defaultdict(list)
    for tensor in {id(each): each for each in found + bases}.values():
        by_storage[tensor.untyped_storage()._cdata].append(tensor)
    chosen, left = [], MOST_MOVED_BYTES
    for buffer in sorted(map(_Buffer, by_storage.values()), key=lambda each: each.size):
        if 0 < buffer.size <= left and not buffer.has_other_users():
            chosen.append(buffer)
            left -= buffer.size
    return chosen


def _is_plain(value: Any, device: str) -> bool:
    return bool(
        type(value) in (torch.Tensor, torch.nn.Parameter)
        and value.device.type == device
        and value.layout == torch.strided
        and torch._C._has_storage(value)
        and not (value.is_quantized or value.is_nested or value.is_conj() or value.is_neg())
    )
