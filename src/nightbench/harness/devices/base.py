"""What the harness asks of a device."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping
from contextlib import AbstractContextManager

from nightbench.harness.clocks import Call, Marked, Timing, Wait, Workload
from nightbench.harness.clocks.fixed import Schedule
from nightbench.harness.clocks.launches import Traced
from nightbench.harness.devices.health import Health
from nightbench.harness.devices.roofline import Roofline
from nightbench.records.job import DeviceName
from nightbench.records.results import Clock


class Device(ABC):
    """It holds no state, and touches no hardware until a method is called."""

    # The config, torch and JAX all call it this.
    name: DeviceName
    # A GPU has memory of its own, and works on after the call that gave it the work has returned.
    is_gpu: bool
    # In the order in which they are measured.
    clocks: tuple[Clock, ...]
    # How long the wall clock samples a steady case.
    wall_budget_s: float
    # How long it samples a slow one.
    slow_case_s: float

    @abstractmethod
    def variables(self) -> Mapping[str, str]:
        """The environment variables for a child that measures on it."""

    @abstractmethod
    def describe(self) -> dict[str, str]:
        """What it adds to the host's entries in a run's environment.

        Raises NightbenchError if the machine has no such device.
        """

    @abstractmethod
    def architecture(self) -> str:
        """What kernels are compiled for, such as "9.0", or "" if the compiler need not be told."""

    @abstractmethod
    def processes(self) -> frozenset[int]:
        """The ids of the processes that have a context on it."""

    @abstractmethod
    def health(self, earlier: Iterable[int] | None = None) -> Health:
        """`earlier` are its `processes` from before this one had a context. The default is now."""

    @abstractmethod
    def memory_is_short(self) -> bool:
        """Whether too much of its own memory is in use to set up another case."""

    @abstractmethod
    def roofline(self) -> Roofline | None:
        """Its limits, if they are known."""

    def machine_code(self, kernel: str) -> str:
        """A digest of the code of a kernel that its clock has traced, or "" if that is unknown."""
        return ""

    def opcodes(self, kernel: str) -> Mapping[str, int]:
        """Those of a traced kernel that is in a library, and how often each occurs, if known."""
        return {}

    def work_between_marks(self, run: Marked) -> list[Traced]:
        """What the host has it do from each mark to the next, if its clock can trace that."""
        return []

    @abstractmethod
    def synchronise(self) -> None:
        """Return once it has finished all its work, whichever framework started that."""

    @abstractmethod
    def sample_busy_time(
        self, workload: Workload, control: Workload, wait: Wait, cold: bool, uneven_budget_s: float
    ) -> Timing:
        """The device clock. Raises NotImplementedError if the call keeps no device busy."""

    @abstractmethod
    def sample_fixed_busy_time(
        self, workload: Workload, wait: Wait, cold: bool, schedule: Schedule
    ) -> Timing:
        """The device clock, with no call beyond the schedule's."""

    @abstractmethod
    def tracing(self) -> AbstractContextManager[Traced]:
        """The device clock, for a stretch of a program that cannot be called again."""

    @abstractmethod
    def time_all_streams(self, launch: Call, host_s: float) -> tuple[float, bool]:
        """KernelBench's clock for a GPU: microseconds, and whether work ran on another stream.

        `host_s` is how long the host takes to queue the work.
        """
