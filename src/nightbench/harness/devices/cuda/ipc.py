"""GPU memory that several processes map, through the driver's IPC handles.

torch's own sharing counts references in /dev/shm, and a killed process would leave that file there.
"""

import functools
from ctypes import Structure, byref, c_ubyte, c_uint64
from types import SimpleNamespace

import torch

from nightbench.harness.devices.cuda.driver import Driver

LAZY_ENABLE_PEER_ACCESS = 1  # the only flag, and a required one


class _Handle(Structure):
    _fields_ = (("reserved", c_ubyte * 64),)


class IpcDriver(Driver):
    """What it allocates or maps stays until the process ends."""

    def allocate_shared(self, size: int) -> tuple[torch.Tensor, bytes]:
        """New bytes on the GPU, and the handle by which another process maps them."""
        pointer, handle = self._allocate(size), _Handle()
        self._call("cuIpcGetMemHandle", byref(handle), pointer)
        return _bytes_at(pointer, size), bytes(handle)

    def map_shared(self, handle: bytes, size: int) -> torch.Tensor:
        pointer, by_value = c_uint64(), _Handle.from_buffer_copy(handle)
        self._call("cuIpcOpenMemHandle_v2", byref(pointer), by_value, LAZY_ENABLE_PEER_ACCESS)
        return _bytes_at(pointer, size)


def _bytes_at(pointer: c_uint64, size: int) -> torch.Tensor:
    array = {"shape": (size,), "typestr": "|u1", "data": (pointer.value, False), "version": 2}
    tensor = torch.as_tensor(SimpleNamespace(__cuda_array_interface__=array), device="cuda")
    assert tensor.data_ptr() == pointer.value, "torch copied the shared memory"
    return tensor


@functools.cache
def ipc_driver() -> IpcDriver:
    return IpcDriver()
