"""Every query to NVML, NVIDIA's management library. Nothing here changes a GPU's settings.

`pynvml` is imported on first use, so that measuring on a CPU does not need it.
"""

import os
import time
from contextlib import suppress
from typing import Any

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


def describe_gpu() -> dict[str, str]:
    """The first visible GPU's entries for a run's environment. Raises NightbenchError if none."""
    try:
        import pynvml
    except ImportError as error:
        raise NightbenchError("no GPU was found for cuda: nvidia-ml-py is not installed") from error
    try:
        pynvml.nvmlInit()
        try:
            handle = _first_visible_gpu(pynvml)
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
    handle = _first_visible_gpu(pynvml)
    return ".".join(map(str, pynvml.nvmlDeviceGetCudaComputeCapability(handle)))


def index_of(uuid: str) -> int | None:
    """The index of the GPU with this UUID, or None if NVML is unavailable or does not list it."""
    import pynvml

    with suppress(pynvml.NVMLError, NightbenchError):
        pynvml.nvmlInit()
        return int(pynvml.nvmlDeviceGetIndex(_first_visible_gpu(pynvml, uuid)))
    return None


class Monitor:
    """Reads the current state of the first visible GPU."""

    def __init__(self) -> None:
        import pynvml

        pynvml.nvmlInit()
        self._nvml = pynvml
        self._handle = _first_visible_gpu(pynvml)

    def processes(self) -> set[int]:
        """The ids of the processes that have a context on the GPU."""
        kinds = (self._query(f"{kind}RunningProcesses") for kind in ("Compute", "Graphics"))
        return {process.pid for processes in kinds for process in processes or ()}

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
        bits = self._query("CurrentClocksThrottleReasons") or 0
        return sorted({name for bit, name in THROTTLE_REASONS.items() if bits & bit})

    def sensors(self) -> dict[str, int | None]:
        """The clocks and the temperature, under their keys in a result's `details`."""
        return {
            "sm_clock_mhz": self._query("ClockInfo", self._nvml.NVML_CLOCK_SM),
            "memory_clock_mhz": self._query("ClockInfo", self._nvml.NVML_CLOCK_MEM),
            "temperature_c": self._query("Temperature", self._nvml.NVML_TEMPERATURE_GPU),
        }

    def _query(self, what: str, *arguments: int) -> Any:
        """The answer of `nvmlDeviceGet<what>`, or None if this GPU does not support it."""
        with suppress(self._nvml.NVMLError):
            return getattr(self._nvml, f"nvmlDeviceGet{what}")(self._handle, *arguments)


def _first_visible_gpu(nvml: Any, visible: str = "") -> Any:
    """The handle of the GPU that CUDA calls device 0. NVML itself ignores CUDA_VISIBLE_DEVICES."""
    visible = visible or os.environ.get("CUDA_VISIBLE_DEVICES", "0")
    first = visible.split(",")[0].strip()
    if first.startswith("MIG-"):
        return nvml.nvmlDeviceGetHandleByUUID(first)
    for index in range(nvml.nvmlDeviceGetCount()):
        if first == str(index):
            return nvml.nvmlDeviceGetHandleByIndex(index)
        if first.startswith("GPU-"):  # CUDA accepts the start of a UUID.
            handle = nvml.nvmlDeviceGetHandleByIndex(index)
            if nvml.nvmlDeviceGetUUID(handle).startswith(first):
                return handle
    raise NightbenchError(f"no GPU was found for cuda with CUDA_VISIBLE_DEVICES={visible!r}")
