"""The first GPU that CUDA_VISIBLE_DEVICES names."""

import json
import os
from collections.abc import Iterable, Mapping
from contextlib import AbstractContextManager, suppress
from pathlib import Path

from nightbench.harness.clocks import Call, Marked, Timing, Wait, Workload
from nightbench.harness.clocks.fixed import Schedule
from nightbench.harness.clocks.launches import Traced
from nightbench.harness.clocks.sampling import SLOW_GPU_CASE_S
from nightbench.harness.devices.base import Device
from nightbench.harness.devices.cuda import busy_time, cupti, libraries, nvml
from nightbench.harness.devices.cuda.driver import CLOCK_KHZ, L2_BYTES, MULTIPROCESSORS, driver
from nightbench.harness.devices.cuda.health import GpuHealth
from nightbench.harness.devices.health import Health
from nightbench.harness.devices.roofline import Roofline


class Cuda(Device):
    name = "cuda"
    is_gpu = True
    # Wall first: a tracer that has been used may leave dispatch slower.
    clocks = ("wall", "device")
    # Sampling for longer gains little: most of the noise that is left is the process's.
    wall_budget_s = 0.04
    slow_case_s = SLOW_GPU_CASE_S

    def variables(self) -> Mapping[str, str]:
        # The order of nvidia-smi, so that the GPU that is measured is the one that is recorded.
        return {"CUDA_DEVICE_ORDER": "PCI_BUS_ID"}

    def describe(self) -> dict[str, str]:
        return nvml.describe_gpu() | _toolkit_libraries()

    def architecture(self) -> str:
        return nvml.compute_capability()

    def processes(self) -> frozenset[int]:
        return frozenset(nvml.Monitor().processes())

    def health(self, earlier: Iterable[int] | None = None) -> Health:
        return GpuHealth(earlier)

    def memory_is_short(self) -> bool:
        return driver().free_share() < 0.5

    def roofline(self) -> Roofline:
        gpu = driver()
        cycles = gpu.attribute(MULTIPROCESSORS) * gpu.attribute(CLOCK_KHZ) * 1e3
        return Roofline(gpu.bandwidth, gpu.attribute(L2_BYTES), cycles)

    def machine_code(self, kernel: str) -> str:
        return libraries.code_of(cupti.tracer().symbols[kernel])

    def opcodes(self, kernel: str) -> Mapping[str, int]:
        return libraries.opcodes_of(cupti.tracer().symbols[kernel], self.architecture())

    def work_between_marks(self, run: Marked) -> list[Traced]:
        return busy_time.work_between_marks(run)

    def synchronise(self) -> None:
        driver().synchronise()

    def sample_busy_time(
        self, workload: Workload, control: Workload, wait: Wait, cold: bool, uneven_budget_s: float
    ) -> Timing:
        return busy_time.sample(workload, control, wait, cold, uneven_budget_s)

    def sample_fixed_busy_time(
        self, workload: Workload, wait: Wait, cold: bool, schedule: Schedule
    ) -> Timing:
        return busy_time.sample_fixed(workload, wait, cold, schedule)

    def tracing(self) -> AbstractContextManager[Traced]:
        return busy_time.tracing()

    def time_all_streams(self, launch: Call, host_s: float) -> tuple[float, bool]:
        from nightbench.harness.devices.cuda import events  # which imports torch

        return events.all_streams_us(launch, host_s)


def _toolkit_libraries() -> dict[str, str]:
    """The libraries that come as wheels are among the packages."""
    listing = Path(os.environ.get("CUDA_HOME", "/usr/local/cuda"), "version.json")
    with suppress(OSError, ValueError, KeyError):
        parts = json.loads(listing.read_text())
        return {k: v["version"] for k, v in parts.items() if k.startswith(("lib", "cuda_cudart"))}
    return {}
