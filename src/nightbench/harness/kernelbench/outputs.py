"""Reads what a model returned without running any code that came with it.

A method, property or mode of the solution's could do its work here, after the clock has stopped.
So containers are read through their built-in base class, and tensors through torch's C functions.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from inspect import getattr_static
from types import MemberDescriptorType
from typing import Any

import torch
from torch import Tensor
from torch._C import DisableTorchFunction, TensorBase, _DisableTorchDispatch, _dispatch_keys
from torch.nn import Parameter

_copy = TensorBase.copy_


@contextmanager
def without_overrides() -> Iterator[None]:
    """Turns off `__torch_function__` and `__torch_dispatch__`, of subclasses and of modes."""
    with DisableTorchFunction(), _DisableTorchDispatch():
        yield


def stored_leaves(output: Any) -> list[Any]:
    """What `verify.leaves` finds, in its order, from the values that the containers hold now."""
    kind = type(output)
    if issubclass(kind, TensorBase):
        return [output]
    if issubclass(kind, tuple):
        parts = [*tuple.__iter__(output)]
    elif issubclass(kind, list):
        parts = [*list.__iter__(output)]
    elif issubclass(kind, dict) and _has_plain_keys(output):
        parts = [value for _, value in sorted(dict.items(output))]
    elif type(fields := getattr_static(kind, "__dataclass_fields__", None)) is dict:
        parts = [_stored_field(output, name) for name in fields]
    else:
        return [output]
    return [leaf for part in parts if part is not None for leaf in stored_leaves(part)]


def _has_plain_keys(mapping: dict[Any, Any]) -> bool:
    return all(type(key) is str or type(key) is int for key in dict.keys(mapping))


def _stored_field(instance: Any, name: str) -> Any:
    found = getattr_static(instance, name, None)
    return found.__get__(instance) if type(found) is MemberDescriptorType else found  # a slot


def is_plain(value: Any) -> bool:
    return type(value) is Tensor or type(value) is Parameter


def ordinary_keys(device: str) -> int:
    """The dispatch keys of dense tensors. Any other makes torch compute values as they are read."""
    on_host, on_device = (torch.empty(1, dtype=torch.cfloat, device=d) for d in ("cpu", device))
    return int(_dispatch_keys(on_host.conj()).raw_repr() | _dispatch_keys(on_device).raw_repr())


def holds_its_values(value: Any, keys: int) -> bool:
    """Whether it is a tensor whose memory is all there is to it. `keys` are `ordinary_keys`."""
    return issubclass(type(value), TensorBase) and not _dispatch_keys(value).raw_repr() & ~keys


def copy_all(targets: Sequence[Tensor], sources: Sequence[Tensor]) -> None:
    for target, source in zip(targets, sources, strict=True):
        _copy(target, source)
