"""NumPy arrays, torch tensors, JAX arrays and CuPy arrays, handled alike.

A case may make any of them, whichever backend it runs on. A framework that nobody has imported has
no arrays, so this imports none.
"""

import functools
import sys
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from nightbench.harness.values.dtypes import BFloat16, dtype_name

Array = NDArray[Any]

# Elements compared at a time. On a CPU they stay in its cache, and on a GPU they take little room.
CPU_CHUNK, GPU_CHUNK = 2**14, 2**24


class NumPyArrays:
    mutable = True

    def dtype(self, array: Any) -> str:
        return dtype_name(array)

    def read(self, array: Any) -> Array:
        """A copy on the host. Floats that NumPy lacks become float32, which holds them exactly."""
        values: Array = array.copy(order="K")
        return values

    def like(self, array: Any, values: Array, dtype: str | None = None) -> Any:
        """A new array of `values`, on the device of `array`, and by default of its dtype."""
        return np.array(values, dtype) if dtype else values.copy(order="K")

    def write(self, array: Any, values: Array) -> Any:
        """Put `values` into the array's own memory and return it, or else return a new one."""
        if not array.flags.writeable:
            return self.like(array, values)
        np.copyto(array, values)
        return array

    def mark_changed(self, array: Any) -> None:
        """Tell the framework of a write, which `write` does not."""

    def is_self_contained(self, array: Any) -> bool:
        """False if it carries state derived from its values, such as an autograd graph."""
        return True

    def is_gone(self, array: Any) -> bool:
        return False

    def copy(self, array: Any) -> Any:
        """A copy on the same device, which keeps no other memory alive."""
        return self.read(array)

    def converted(self, array: Any, dtype: str | None) -> Any:
        """A copy on the same device, in `dtype` if one is given."""
        return array.astype(dtype or array.dtype)

    def tiled(self, array: Any, pattern: Array) -> Any:
        """An array like this one, filled with repeats of `pattern`."""
        return np.resize(pattern, array.shape).astype(array.dtype)

    def restorer(self, array: Any) -> Callable[[], None]:
        """A function that puts the array back as it is now, from a copy on its device."""
        saved = self.copy(array)

        def restore() -> None:
            if getattr(array.flags, "writeable", True):
                array[...] = saved

        return restore

    def equal(self, ours: Any, theirs: Any) -> bool:
        return same_values(ours, theirs)

    def holds(self, array: Any, values: Array) -> bool:
        """Whether it has these values, as `read` would give them. NaNs count as equal."""
        return same_values(self.read(array), values)


class CuPyArrays(NumPyArrays):
    def read(self, array: Any) -> Array:
        values: Array = array.get(order="A")
        return values

    def like(self, array: Any, values: Array, dtype: str | None = None) -> Any:
        return sys.modules["cupy"].array(values, dtype or array.dtype)

    def write(self, array: Any, values: Array) -> Any:
        array[...] = self.like(array, values)
        return array

    def copy(self, array: Any) -> Any:
        return array.copy()

    def equal(self, ours: Any, theirs: Any) -> bool:
        return bool((ours == theirs).all())


class TorchArrays(NumPyArrays):
    def dtype(self, array: Any) -> str:
        return str(array.dtype).removeprefix("torch.")

    def read(self, array: Any) -> Array:
        dtype = self.dtype(array)
        copy = array.detach().to("cpu", copy=True)
        return _marked((copy.float() if _is_narrow(dtype) else copy).numpy(force=True), dtype)

    def like(self, array: Any, values: Array, dtype: str | None = None) -> Any:
        import torch

        wanted = getattr(torch, dtype) if dtype else array.dtype
        made = torch.from_numpy(np.array(values)).to(array.device, wanted)
        return made.requires_grad_(array.requires_grad)

    def write(self, array: Any, values: Array) -> Any:
        import torch

        stored = _stored(array)
        with torch.inference_mode(array.is_inference()):
            array.data[stored].copy_(self.on_host(values)[stored])
        return array

    def on_host(self, values: Array, dtype: str | None = None) -> Any:
        """A tensor that is only to be read, since it shares the memory of `values` if it can."""
        import torch

        return torch.from_numpy(np.require(np.asarray(values), dtype, ["C", "W"]))

    def mark_changed(self, array: Any) -> None:
        import torch

        torch.autograd.graph.increment_version(array)

    def is_self_contained(self, array: Any) -> bool:
        return array.grad_fn is None and not vars(array)

    def copy(self, array: Any) -> Any:
        return array.detach().clone()

    def converted(self, array: Any, dtype: str | None) -> Any:
        import torch

        made = array.detach().to(getattr(torch, dtype) if dtype else array.dtype, copy=True)
        if isinstance(array, torch.nn.Parameter):
            made = torch.nn.Parameter(made, array.requires_grad)
        made.requires_grad_(array.requires_grad)
        if array.is_leaf and array.grad is not None:
            made.grad = array.grad.to(made.dtype, copy=True)
        return made

    def view_of_copy(self, array: Any, dtype: str | None, copies: dict[object, Any]) -> Any:
        """As `converted`, but tensors that share their memory share that of their copies."""
        storage = array.untyped_storage()
        if (key := (storage.data_ptr(), array.dtype)) not in copies:
            whole = array.detach().as_strided([storage.nbytes() // array.itemsize], [1], 0)
            copies[key] = self.converted(whole, dtype)
        return copies[key].as_strided(array.shape, array.stride(), array.storage_offset())

    def tiled(self, array: Any, pattern: Array) -> Any:
        repeats = -(-array.numel() // max(len(pattern), 1))
        row = self.like(array, pattern).detach().repeat(repeats)
        return row[: array.numel()].view(array.shape)

    def restorer(self, array: Any) -> Callable[[], None]:
        import torch

        data, leaf, requires_grad = array.data, array.is_leaf, array.requires_grad
        memory = data[_stored(data)]
        saved, grad = memory.clone(), array.grad if leaf else None
        restore_grad = None if grad is None else self.restorer(grad)

        def restore() -> None:
            with torch.inference_mode(data.is_inference()):
                memory.copy_(saved)
            if array.shape != data.shape or array.data_ptr() != data.data_ptr():
                array.data = data
            if leaf and not array.is_leaf:  # An in-place operator has given it a history.
                array.detach_().requires_grad_(requires_grad)
            if leaf:
                array.grad = grad
            if restore_grad:
                restore_grad()

        return restore

    def equal(self, ours: Any, theirs: Any) -> bool:
        return ours.device == theirs.device and bool(ours.equal(theirs))

    def holds(self, array: Any, values: Array) -> bool:
        narrow = _is_narrow(self.dtype(array))
        pairs = self.chunks(array.detach(), self.on_host(values))
        equal = ((ours.float() if narrow else ours).equal(theirs) for ours, theirs in pairs)
        # The device is quicker, but there a NaN differs from itself.
        return (array.shape == values.shape and all(equal)) or super().holds(array, values)

    def chunks(self, ours: Any, theirs: Any) -> Iterator[tuple[Any, Any]]:
        """The matching parts of two tensors of one shape, on the device of the first."""
        size = GPU_CHUNK if ours.is_cuda else CPU_CHUNK
        for part, other in zip(*(t.flatten().split(size) for t in (ours, theirs)), strict=True):
            yield part, other.to(part.device)


class JaxArrays(NumPyArrays):
    mutable = False

    def read(self, array: Any) -> Array:
        dtype = self.dtype(array)
        return _marked(np.asarray(array, "float32" if _is_narrow(dtype) else None), dtype)

    def like(self, array: Any, values: Array, dtype: str | None = None) -> Any:
        import jax

        return jax.device_put(np.asarray(values).astype(dtype or array.dtype), array.sharding)

    def write(self, array: Any, values: Array) -> Any:
        return self.like(array, values)

    def is_gone(self, array: Any) -> bool:
        return bool(array.is_deleted())  # it cannot change, but it can be donated

    def copy(self, array: Any) -> Any:
        return array

    def converted(self, array: Any, dtype: str | None) -> Any:
        return array.astype(dtype or array.dtype).copy()

    def tiled(self, array: Any, pattern: Array) -> Any:
        import jax

        return jax.numpy.resize(jax.numpy.asarray(pattern, array.dtype), array.shape)

    def equal(self, ours: Any, theirs: Any) -> bool:
        return ours.devices() == theirs.devices() and bool(_jax_equal()(ours, theirs))


NUMPY, TORCH, JAX, CUPY = NumPyArrays(), TorchArrays(), JaxArrays(), CuPyArrays()


def library_of(value: Any) -> NumPyArrays | None:
    """The library of a dense numeric array. None for anything else, such as a sparse tensor."""
    torch, jax = sys.modules.get("torch"), sys.modules.get("jax")
    if isinstance(value, np.ndarray):
        return None if value.dtype.hasobject else NUMPY
    if torch and type(value) in (torch.Tensor, torch.nn.Parameter):
        dense = value.layout == torch.strided and not (value.is_nested or value.is_meta)
        return TORCH if dense and _is_number(TORCH.dtype(value)) else None
    if jax and isinstance(value, jax.Array):
        return JAX if _is_number(value.dtype.name) else None
    cupy = sys.modules.get("cupy")
    return CUPY if cupy and isinstance(value, cupy.ndarray) else None


def is_float(value: Any) -> bool:
    """Real or complex."""
    library = library_of(value)
    return library is not None and widest(library.dtype(value)) is not None


def dense(value: Any) -> Any:
    return value.to_dense() if getattr(value, "is_sparse", False) is True else value


def widest(dtype: str) -> str | None:
    """The dtype in which a reference gets such numbers. None for integers, which stay."""
    return "float64" if "float" in dtype else "complex128" if "complex" in dtype else None


def to_numpy(value: Any) -> Array:
    library = library_of(value)
    return np.asarray(library.read(value) if library and library is not NUMPY else value)


def copied(value: Any) -> Any:
    library = library_of(value)
    return library.copy(value) if library else value


def identical(ours: Any, theirs: Any) -> bool:
    """Whether two values are known to be equal. Arrays are compared on their device."""
    if ours is theirs:
        return True
    if type(ours) is not type(theirs):
        return False
    if (library := library_of(ours)) and library_of(theirs):
        alike = (ours.shape, ours.dtype) == (theirs.shape, theirs.dtype)
        return alike and library.equal(ours, theirs)
    return isinstance(ours, int | float | complex | str | np.generic) and bool(ours == theirs)


def same_values(ours: Array, theirs: Array) -> bool:
    return np.array_equal(ours, theirs) or np.array_equal(ours, theirs, ours.dtype.kind in "fc")


def _stored(tensor: Any) -> tuple[slice, ...]:
    """The index of the elements that are in memory. An expanded axis has only one."""
    return tuple(slice(None) if stride else slice(1) for stride in tensor.stride())


def _is_narrow(dtype: str) -> bool:
    return dtype == "bfloat16" or dtype.startswith("float8")


def _is_number(dtype: str) -> bool:
    return _is_narrow(dtype) or hasattr(np, dtype)


def _marked(values: Array, dtype: str) -> Array:
    return values.view(BFloat16) if dtype == "bfloat16" else values


@functools.cache
def _jax_equal() -> Any:
    import jax

    return jax.jit(jax.numpy.array_equal)
