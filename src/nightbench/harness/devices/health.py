"""Detects what taints a measurement: throttling, or another process that is using the GPU."""

import time
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, TypeVar

T = TypeVar("T")

ATTEMPTS = 3
PAUSE_S = 0.1


@dataclass(frozen=True)
class Reading:
    taint_reason: str = ""  # empty if nothing interfered
    details: dict[str, Any] = field(default_factory=dict)  # for the result's `details`


class Health:
    """The check for a CPU, which never finds anything."""

    def context_created(self) -> None:
        """Call this right after this process has created its context on the device."""

    def excuse(self, pids: frozenset[int]) -> None:
        """These processes only wait for their turn."""

    def read(self) -> Reading:
        return Reading()

    def retry_if_tainted(
        self, measure: Callable[[], T], attempts: int = ATTEMPTS
    ) -> tuple[T, Reading]:
        """Returns the last result of `measure`, and the reading for it."""
        for attempt in range(1, attempts + 1):
            before, measured, after = self.read(), measure(), self.read()
            taint_reason = after.taint_reason or before.taint_reason
            if not taint_reason or attempt == attempts:
                break
            time.sleep(PAUSE_S)
        retries = {"attempts": attempt} if attempt > 1 else {}
        return measured, Reading(taint_reason, after.details | retries)
