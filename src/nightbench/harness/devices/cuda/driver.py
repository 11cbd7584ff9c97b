"""The few calls of the CUDA driver that the frameworks do not offer."""

import ctypes
import functools
from ctypes import byref, c_int, c_size_t, c_uint64, c_void_p

from nightbench.harness.clocks import seconds

# CUdevice_attribute
CLOCK_KHZ, MULTIPROCESSORS, L2_BYTES = 13, 16, 38
EVENT_WITHOUT_TIMING = 2
COPY_BYTES, COPIES = 2**28, 10


class Driver:
    """On the primary context of the first visible GPU, which torch and JAX use too."""

    def __init__(self) -> None:
        self._library = ctypes.CDLL("libcuda.so.1")
        self._context = c_void_p()
        self._call("cuInit", 0)
        self._call("cuDevicePrimaryCtxRetain", byref(self._context), 0)
        self._call("cuCtxSetCurrent", self._context)
        self._event = c_void_p()
        self._call("cuEventCreate", byref(self._event), EVENT_WITHOUT_TIMING)
        # Since CUDA 12.5.
        self.spans_streams = hasattr(self._library, "cuCtxRecordEvent")

    def _call(self, name: str, *arguments: object) -> None:
        if status := getattr(self._library, name)(*arguments):
            text = ctypes.c_char_p()
            self._library.cuGetErrorString(status, byref(text))
            raise RuntimeError(f"{name}: {(text.value or b'unknown error').decode()}")

    def attribute(self, which: int) -> int:
        value = c_int()
        self._call("cuDeviceGetAttribute", byref(value), which, 0)
        return value.value

    def synchronise(self) -> None:
        self._call("cuCtxSetCurrent", self._context)
        self._call("cuCtxSynchronize")

    def free_share(self) -> float:
        """How much of the GPU's memory no process holds."""
        free, total = c_size_t(), c_size_t()
        self._call("cuMemGetInfo_v2", byref(free), byref(total))
        return free.value / total.value

    def all_wait_for(self, stream: int) -> None:
        if self.spans_streams:
            self._call("cuEventRecord", self._event, c_void_p(stream))
            self._call("cuCtxWaitEvent", self._context, self._event)

    def wait_for_all(self, stream: int) -> None:
        if not self.spans_streams:
            return self.synchronise()
        self._call("cuCtxRecordEvent", self._context, self._event)
        return self._call("cuStreamWaitEvent", c_void_p(stream), self._event, 0)

    def _allocate(self, size: int) -> c_uint64:
        pointer = c_uint64()
        self._call("cuMemAlloc_v2", byref(pointer), c_size_t(size))
        return pointer

    @functools.cached_property
    def _flush_buffer(self) -> tuple[c_uint64, c_size_t]:
        size = 4 * self.attribute(L2_BYTES)  # with room to spare: eviction is not by age alone
        return self._allocate(size), c_size_t(size)

    def flush_l2(self, stream: int = 0) -> None:
        pointer, size = self._flush_buffer
        self._call("cuMemsetD8Async", pointer, 0, size, c_void_p(stream))

    @functools.cached_property
    def bandwidth(self) -> float:
        """Bytes read plus written per second, measured with a large device-to-device copy."""
        self.synchronise()
        buffer = self._allocate(2 * COPY_BYTES)

        def copy() -> None:
            for _ in range(COPIES):
                target = c_uint64(buffer.value + COPY_BYTES)
                self._call("cuMemcpyDtoD_v2", target, buffer, c_size_t(COPY_BYTES))
            self.synchronise()

        try:
            return 2 * COPY_BYTES * COPIES / seconds(copy)
        finally:
            self._call("cuMemFree_v2", buffer)


@functools.cache
def driver() -> Driver:
    return Driver()
