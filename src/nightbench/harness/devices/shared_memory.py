"""Memory on a device that a process shares with its forked children, without copies."""

import mmap
import os
import tempfile
from abc import ABC, abstractmethod
from dataclasses import dataclass

import torch

from nightbench.harness.devices.base import Device
from nightbench.harness.devices.cuda.ipc import ipc_driver

# A GPU's page. The driver packs smaller allocations together, and would share their neighbours.
PAGE_BYTES = 2**21
# A GPU's outgrown memory is not freed, so it must not grow in small steps.
GROWTH = 1.25


@dataclass(frozen=True)
class Handle:
    size: int = 0
    token: bytes = b""


class SharedMemory(ABC):
    """Made before the fork. The parent reserves, and a child attaches to the parent's `handle`."""

    descriptors: tuple[int, ...] = ()  # which a child must keep open
    storage: torch.UntypedStorage

    def __init__(self) -> None:
        self.handle = Handle()

    def reserve(self, size: int) -> None:
        """Make room for `size` bytes. If it has to grow, its content is lost."""
        if max(size, 1) > self.handle.size:
            size = (max(size, int(GROWTH * self.handle.size)) // PAGE_BYTES + 1) * PAGE_BYTES
            memory, token = self._allocate(size)
            self.storage, self.handle = memory.untyped_storage(), Handle(size, token)

    def attach(self, handle: Handle) -> None:
        if handle != self.handle:
            self.storage, self.handle = self._map(handle).untyped_storage(), handle

    @abstractmethod
    def _allocate(self, size: int) -> tuple[torch.Tensor, bytes]: ...

    @abstractmethod
    def _map(self, handle: Handle) -> torch.Tensor: ...


class _HostMemory(SharedMemory):
    def __init__(self) -> None:
        super().__init__()
        # Unlike /dev/shm, which is small in a container, a memfd is limited only by memory.
        self._file = (
            os.fdopen(os.memfd_create("nightbench"), "r+b")
            if hasattr(os, "memfd_create")
            else tempfile.TemporaryFile()  # noqa: SIM115
        )
        self.descriptors = (self._file.fileno(),)

    def _allocate(self, size: int) -> tuple[torch.Tensor, bytes]:
        self._file.truncate(size)
        return self._map(Handle(size)), b""

    def _map(self, handle: Handle) -> torch.Tensor:
        return torch.frombuffer(mmap.mmap(self._file.fileno(), handle.size), dtype=torch.uint8)


class _GpuMemory(SharedMemory):
    def _allocate(self, size: int) -> tuple[torch.Tensor, bytes]:
        return ipc_driver().allocate_shared(size)

    def _map(self, handle: Handle) -> torch.Tensor:
        return ipc_driver().map_shared(handle.token, handle.size)


def shared_memory(device: Device) -> SharedMemory:
    """It is empty, and touches no GPU until it is reserved or attached."""
    return _GpuMemory() if device.is_gpu else _HostMemory()
