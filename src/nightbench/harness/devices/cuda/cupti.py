"""What ran on the GPU, from CUPTI's activity API. It sees every library, thread and stream.

Records are read by offset. CUPTI only appends fields to them, and those that are read here have
been in the same places since CUDA 11.
"""

import ctypes
import functools
import os
import re
import struct
import sys
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from ctypes import POINTER, byref, c_char_p, c_size_t, c_uint32, c_uint64, c_void_p
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from nightbench.harness.clocks.launches import Launch
from nightbench.records.results import Kernel

# CUpti_ActivityKind
MEMCPY, MEMSET, DRIVER, RUNTIME, KERNEL, PEER_MEMCPY = 1, 2, 4, 5, 10, 22
GPU_WORK, API_CALLS = (KERNEL, MEMCPY, MEMSET, PEER_MEMCPY), (DRIVER, RUNTIME)
# CUpti_ActivityMemcpyKind. The others stay on the device.
_FROM_HOST, _TO_HOST, _ON_HOST = (1, 3), (2, 4), 9
# Such a kernel runs for as long as it waits for the other ranks, so it is no work of this one's.
_COLLECTIVES = ("ncclKernel", "ncclDevKernel")
_FORCED_FLUSH = 1
_BUFFER_BYTES = 2**21
# std::chrono::system_clock::now, which is CUPTI's own clock. A Python function would need the GIL.
_SYSTEM_CLOCK = "_ZNSt6chrono3_V212system_clock3nowEv"

# registers, start, end, grid, block, static and dynamic shared memory, local memory,
# correlation id, name
_KERNEL = struct.Struct("<6xH8xQQ20x6iiiI4xI8xQ")
# direction, bytes, start, end, correlation id
_COPY = struct.Struct("<4xB3xQQQ12xI")
# function, start, correlation id
_API_CALL = struct.Struct("<4xIQ16xI")
# The functions that wait for the GPU, by their CUPTI ids, which never change: the Synchronize of a
# device, a context, a stream or an event, and the copies that are not Async.
_WAITS = {
    RUNTIME: {31, 32, 126, 131, 137, 165, 215, 216, 239},
    DRIVER: {17, 121, 126, 248, 276, 278, 287, 305, 397, 398, 405, 408, 440, 800},
}

_Requested = ctypes.CFUNCTYPE(None, POINTER(c_void_p), POINTER(c_size_t), POINTER(c_size_t))
_Completed = ctypes.CFUNCTYPE(None, c_void_p, c_uint32, c_void_p, c_size_t, c_size_t)


@dataclass
class Trace:
    launches: list[Launch] = field(default_factory=list)
    # When each call of CUDA began, and each that waits for the GPU, by its correlation id.
    calls: dict[int, int] = field(default_factory=dict)
    waits: dict[int, int] = field(default_factory=dict)
    # False if CUPTI dropped a record, or had no time for one.
    whole: bool = True


class Tracer:
    def __init__(self, library: Any) -> None:
        self._library = library
        self._buffers: dict[int, Any] = {}
        self._free: list[int] = []
        self._full: list[tuple[int, int]] = []
        self._kernels: dict[tuple[int, ...], Kernel] = {}
        # The symbols of the kernels that it has seen, by their demangled name.
        self.symbols: dict[str, set[bytes]] = defaultdict(set)
        self._callbacks = _Requested(self._lend_buffer), _Completed(self._take_buffer)

    @contextmanager
    def recording(self, kinds: tuple[int, ...]) -> Iterator[None]:
        # Each time, since a profiler in the measured code may have put its own in their place.
        self._call("cuptiActivityRegisterCallbacks", *self._callbacks)
        # torch's profiler leaves behind a clock that counts the CPU's cycles, not nanoseconds.
        # Not checked: where the clock cannot be set, nothing has changed it.
        self._library.cuptiActivityRegisterTimestampCallback(_cpp_runtime()[_SYSTEM_CLOCK])
        self._kernels.clear()  # An unloaded kernel's address may be given to another.
        try:
            for kind in kinds:
                self._call("cuptiActivityEnable", kind)
            yield
        finally:
            # Not checked: after a fault on the GPU, the case's own error says more.
            for kind in kinds:
                self._library.cuptiActivityDisable(kind)
            self._library.cuptiActivityFlushAll(_FORCED_FLUSH)
            while self._full:
                self._free.append(self._full.pop()[0])

    def now_ns(self) -> int:
        """The time on the clock of the records."""
        now = c_uint64()
        self._call("cuptiGetTimestamp", byref(now))
        return now.value

    def take(self) -> Trace:
        """All that was recorded since the last call. The GPU must have finished it."""
        self._call("cuptiActivityFlushAll", _FORCED_FLUSH)
        trace, dropped = Trace(), c_size_t()
        while self._full:
            buffer, size = self._full.pop()
            content, record = memoryview(self._buffers[buffer]), c_void_p()
            arguments = c_void_p(buffer), c_size_t(size), byref(record)
            while size and not self._library.cuptiActivityGetNextRecord(*arguments):
                self._read(content, (record.value or 0) - buffer, trace)
            self._free.append(buffer)
        self._call("cuptiActivityGetNumDroppedRecords", None, 0, byref(dropped))
        timed = all(0 < launch.start_ns <= launch.end_ns for launch in trace.launches)
        trace.whole = timed and not dropped.value
        return trace

    def _read(self, content: memoryview, offset: int, trace: Trace) -> None:
        (kind,) = struct.unpack_from("<I", content, offset)
        if kind == KERNEL:
            registers, start, end, *rest, correlation, name = _KERNEL.unpack_from(content, offset)
            kernel = self._kernel((registers, *rest, name))
            if not kernel.name.startswith(_COLLECTIVES):
                trace.launches.append(Launch(start, end, kernel, 0, 0, correlation))
        elif kind in GPU_WORK:
            direction, size, start, end, correlation = _COPY.unpack_from(content, offset)
            launch = functools.partial(Launch, start, end, correlation=correlation)
            if kind == MEMSET:
                trace.launches.append(launch(Kernel(name="Memset")))
            elif direction in _TO_HOST:
                trace.launches.append(launch(Kernel(name="Memcpy DtoH"), size, 0))
            elif direction in _FROM_HOST:
                trace.launches.append(launch(Kernel(name="Memcpy HtoD"), 0, size))
            elif direction != _ON_HOST:
                trace.launches.append(launch(Kernel(name="Memcpy DtoD")))
        elif kind in API_CALLS:
            function, start, correlation = _API_CALL.unpack_from(content, offset)
            trace.calls[correlation] = start
            if function in _WAITS[kind]:
                trace.waits[correlation] = start

    def _kernel(self, fields: tuple[int, ...]) -> Kernel:
        if fields not in self._kernels:
            registers, gx, gy, gz, bx, by, bz, static, dynamic, local, name = fields
            symbol = ctypes.string_at(name) if name else b"(unnamed)"
            self.symbols[demangled(symbol)].add(symbol)
            self._kernels[fields] = Kernel(
                name=demangled(symbol),
                grid=(gx, gy, gz),
                block=(bx, by, bz),
                registers=registers,
                shared_memory_bytes=static + dynamic,
                local_memory_bytes=local,
            )
        return self._kernels[fields]

    def _lend_buffer(self, address: Any, size: Any, max_records: Any) -> None:
        """CUPTI asks from any thread, and may hold one buffer for each."""
        try:
            address[0] = self._free.pop()
        except IndexError:
            buffer = (c_uint64 * (_BUFFER_BYTES // 8))()
            self._buffers[ctypes.addressof(buffer)] = buffer
            address[0] = ctypes.addressof(buffer)
        size[0], max_records[0] = _BUFFER_BYTES, 0

    def _take_buffer(self, context: int, stream: int, buffer: int, size: int, used: int) -> None:
        if buffer in self._buffers:
            self._full.append((buffer, used))

    def _call(self, name: str, *arguments: object) -> None:
        if status := getattr(self._library, name)(*arguments):
            text = c_char_p()
            self._library.cuptiGetResultString(status, byref(text))
            raise RuntimeError(f"{name}: {(text.value or b'unknown error').decode()}")


@functools.cache
def tracer() -> Tracer:
    for path in _libraries():
        return Tracer(ctypes.CDLL(str(path)))
    raise RuntimeError(
        "the device clock needs libcupti, which was not found: install the wheel nvidia-cuda-cupti"
        " for your CUDA version, or set CUDA_HOME"
    )


def _libraries() -> Iterator[Path]:
    """The one that the framework has loaded comes first, since a process can use only one."""
    yield from map(Path, re.findall(r"/.*libcupti.*", Path("/proc/self/maps").read_text()))
    for folder in sys.path:
        yield from sorted(Path(folder).glob("nvidia/*/lib/libcupti.so*"), reverse=True)
    toolkit = Path(os.environ.get("CUDA_HOME", "/usr/local/cuda"))
    for folder in ("extras/CUPTI/lib64", "lib64"):
        yield from (toolkit / folder).glob("libcupti.so*")


@functools.cache
def _cpp_runtime() -> ctypes.CDLL:
    return ctypes.CDLL("libstdc++.so.6")


@functools.cache
def demangled(name: bytes) -> str:
    if name.startswith(b"_Z"):
        demangle = _cpp_runtime()["__cxa_demangle"]
        demangle.restype = c_char_p
        name = demangle(name, None, None, None) or name
    return name.decode(errors="replace")
