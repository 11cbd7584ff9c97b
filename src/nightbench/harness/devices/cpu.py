"""The host's CPU, on which a call has done its work when it returns."""

from collections.abc import Iterable, Mapping
from contextlib import AbstractContextManager

from nightbench.harness.clocks import Call, Timing, Wait, Workload
from nightbench.harness.clocks.fixed import Schedule
from nightbench.harness.clocks.launches import Traced
from nightbench.harness.clocks.sampling import SLOW_CASE_S
from nightbench.harness.devices.base import Device
from nightbench.harness.devices.health import Health


class Cpu(Device):
    name = "cpu"
    is_gpu = False
    clocks = ("wall",)
    wall_budget_s = 0.075
    slow_case_s = SLOW_CASE_S

    def variables(self) -> Mapping[str, str]:
        # torch would warn of each tensor that was made before its memory was profiled.
        return {"JAX_PLATFORMS": "cpu", "PJRT_NPROC": "1", "TORCH_CPP_LOG_LEVEL": "ERROR"}

    def describe(self) -> dict[str, str]:
        return {}

    def architecture(self) -> str:
        return ""

    def processes(self) -> frozenset[int]:
        return frozenset()

    def health(self, earlier: Iterable[int] | None = None) -> Health:
        return Health()

    def memory_is_short(self) -> bool:
        return False

    def roofline(self) -> None:
        return None

    def synchronise(self) -> None:
        pass

    def sample_busy_time(
        self, workload: Workload, control: Workload, wait: Wait, cold: bool, uneven_budget_s: float
    ) -> Timing:
        raise NotImplementedError("a CPU has no device clock")

    def sample_fixed_busy_time(
        self, workload: Workload, wait: Wait, cold: bool, schedule: Schedule
    ) -> Timing:
        raise NotImplementedError("a CPU has no device clock")

    def tracing(self) -> AbstractContextManager[Traced]:
        raise NotImplementedError("a CPU has no device clock")

    def time_all_streams(self, launch: Call, host_s: float) -> tuple[float, bool]:
        raise NotImplementedError("a CPU has no streams")
