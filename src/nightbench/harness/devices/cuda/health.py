"""Whether the GPU is throttled, or another process is using it."""

import os
from collections.abc import Iterable

from nightbench.harness.devices.cuda import nvml
from nightbench.harness.devices.health import Health, Reading


class GpuHealth(Health):
    def __init__(self, earlier: Iterable[int] | None = None) -> None:
        """`earlier` are the GPU's processes from before this one had a context."""
        self._gpu = nvml.Monitor()
        self._earlier = self._gpu.processes() if earlier is None else set(earlier)
        self._own = {os.getpid()}

    def context_created(self) -> None:
        # A container sees the host's process ids here, so ours is the one that has just appeared.
        if not self._own & (now := self._gpu.processes()):
            self._own = now - self._earlier

    def excuse(self, pids: frozenset[int]) -> None:
        self._own |= pids

    def read(self) -> Reading:
        foreign = self._gpu.processes() - self._own
        throttles = self._gpu.throttle_reasons()
        # Any heavy kernel reaches the power cap, so that is part of what is being measured.
        causes = [f"throttled by {why}" for why in throttles if why != nvml.POWER_CAP]
        # A process that only holds memory does no harm.
        if busy := foreign and self._gpu.busy(foreign):
            causes.append(f"process {', '.join(map(str, sorted(busy)))} is using the GPU")
        details = {"throttle_reasons": throttles, "foreign_processes": len(foreign)}
        return Reading("; ".join(causes), {**self._gpu.sensors(), **details})
