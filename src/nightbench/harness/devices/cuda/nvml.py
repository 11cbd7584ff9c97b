"""Every query to NVML, NVIDIA's management library. Nothing here changes a GPU's settings.

`pynvml` is imported on first use, so that measuring on a CPU does not need it.
"""

import time
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from nightbench.harness.devices.cuda.visible import first_visible_gpu, no_gpu
from nightbench.records import NightbenchError

# NVML samples each process's use of the GPU about once a second.
LOOK_BACK_S = 2
POWER_CAP = "power cap"
# The bits of nvmlClocksEventReasons. The names are stored in `details`.
THROTTLE_REASONS = {
    0x4: POWER_CAP,
    0x8: "hardware slowdown",
    0x20: "heat",
    0x40: "heat",
    0x80: "power brake",
}


@dataclass(frozen=True)
class Identity:
    uuid: str
    # Among the GPUs that NVML lists. A MIG instance has that of its GPU.
    index: int


def describe_gpu() -> dict[str, str]:
    """The first visible GPU's entries for a run's environment. Raises NightbenchError if none."""
    try:
        import pynvml
    except ImportError as error:
        raise NightbenchError("no GPU was found for cuda: nvidia-ml-py is not installed") from error
    try:
        pynvml.nvmlInit()
        try:
            handle = _handle(pynvml, first_visible_gpu())
            cuda = pynvml.nvmlSystemGetCudaDriverVersion()
            return {
                "gpu": pynvml.nvmlDeviceGetName(handle),
                "gpu_uuid": pynvml.nvmlDeviceGetUUID(handle),
                "driver": pynvml.nvmlSystemGetDriverVersion(),
                "cuda": f"{cuda // 1000}.{cuda % 1000 // 10}",
            }
        finally:
            pynvml.nvmlShutdown()
    except pynvml.NVMLError as error:
        raise NightbenchError(f"no GPU was found for cuda: {error}") from error


def compute_capability() -> str:
    """The first visible GPU's compute capability, such as "9.0"."""
    import pynvml

    pynvml.nvmlInit()
    handle = _whole_gpu(pynvml, _handle(pynvml, first_visible_gpu()))
    return ".".join(map(str, pynvml.nvmlDeviceGetCudaComputeCapability(handle)))


def identify(gpu: str) -> Identity | None:
    """None if NVML is unavailable, or does not list this GPU."""
    import pynvml

    with suppress(pynvml.NVMLError, NightbenchError):
        pynvml.nvmlInit()
        handle = _handle(pynvml, gpu)
        index = pynvml.nvmlDeviceGetIndex(_whole_gpu(pynvml, handle))
        return Identity(pynvml.nvmlDeviceGetUUID(handle), index)
    return None


class Monitor:
    """Reads the current state of the first visible GPU."""

    def __init__(self) -> None:
        import pynvml

        pynvml.nvmlInit()
        self._nvml = pynvml
        self._handle = _handle(pynvml, first_visible_gpu())
        self._whole_gpu = _whole_gpu(pynvml, self._handle)

    def processes(self) -> set[int]:
        """The ids of the processes that have a context on the GPU."""
        queries = ("ComputeRunningProcesses", "GraphicsRunningProcesses")
        return {each.pid for what in queries for each in self._query(what, self._handle) or ()}

    def busy(self, pids: set[int]) -> set[int]:
        """Those of `pids` that ran kernels recently, or all of them if the GPU cannot tell."""
        since_us = int((time.time() - LOOK_BACK_S) * 1e6)
        try:
            samples = self._nvml.nvmlDeviceGetProcessUtilization(self._handle, since_us)
        except self._nvml.NVMLError as error:
            return set() if error.value == self._nvml.NVML_ERROR_NOT_FOUND else pids
        return pids & {sample.pid for sample in samples if sample.smUtil}

    def throttle_reasons(self) -> list[str]:
        """Why the clocks are being held down, sorted."""
        bits = self._query("CurrentClocksThrottleReasons", self._whole_gpu) or 0
        return sorted({name for bit, name in THROTTLE_REASONS.items() if bits & bit})

    def sensors(self) -> dict[str, int | None]:
        """The clocks and the temperature, under their keys in a result's `details`."""
        gpu = self._whole_gpu
        return {
            "sm_clock_mhz": self._query("ClockInfo", gpu, self._nvml.NVML_CLOCK_SM),
            "memory_clock_mhz": self._query("ClockInfo", gpu, self._nvml.NVML_CLOCK_MEM),
            "temperature_c": self._query("Temperature", gpu, self._nvml.NVML_TEMPERATURE_GPU),
        }

    def _query(self, what: str, *arguments: Any) -> Any:
        """The answer of `nvmlDeviceGet<what>`, or None if this GPU does not support it."""
        with suppress(self._nvml.NVMLError):
            return getattr(self._nvml, f"nvmlDeviceGet{what}")(*arguments)


def _handle(nvml: Any, gpu: str) -> Any:
    """For an index, a UUID or a MIG id. NVML itself ignores CUDA_VISIBLE_DEVICES."""
    if gpu.startswith("MIG-"):
        return nvml.nvmlDeviceGetHandleByUUID(gpu)
    for index in range(nvml.nvmlDeviceGetCount()):
        if gpu == str(index):
            return nvml.nvmlDeviceGetHandleByIndex(index)
        if gpu.startswith("GPU-"):  # CUDA accepts the start of a UUID.
            with suppress(nvml.NVMLError):  # Another GPU may be broken, or closed to us.
                handle = nvml.nvmlDeviceGetHandleByIndex(index)
                if nvml.nvmlDeviceGetUUID(handle).startswith(gpu):
                    return handle
    raise no_gpu()


def _whole_gpu(nvml: Any, handle: Any) -> Any:
    """A MIG instance has its own processes, but its clocks and architecture are its GPU's."""
    if nvml.nvmlDeviceGetUUID(handle).startswith("MIG-"):
        return nvml.nvmlDeviceGetDeviceHandleFromMigDeviceHandle(handle)
    return handle
