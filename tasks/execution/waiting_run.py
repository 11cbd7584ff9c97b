"""A run that sets itself up in the background, beside others, and then waits to be timed alone.

Most of a short run is imports and the making of inputs, which need no quiet machine. Each run is
still a process of its own, so the noise between processes is measured as ever.
"""

import os
import threading
from concurrent.futures import ThreadPoolExecutor, wait
from dataclasses import replace

from nightbench.config import Suite
from nightbench.config.suites import TimedSuite
from nightbench.harness.environment.machine import memory
from nightbench.records.job import GO, READY
from nightbench.tasks.execution.suites import kind_of
from nightbench.tasks.execution.suites.context import SuiteRun

MOST_AT_ONCE = 16
BYTES_FOR_EACH = 4 * 2**30
POLL_S = 0.02


def at_once(suite: Suite) -> int:
    """How many runs of the suite may be set up together."""
    if not kind_of(suite).takes_turns:
        return 1
    if isinstance(suite, TimedSuite) and suite.parallel_setup:
        return suite.parallel_setup
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else 1
    return max(min(MOST_AT_ONCE, cores, memory()[0] // BYTES_FOR_EACH), 1)


class _Cancelled(Exception):
    pass


class WaitingRun:
    """The caller holds the GPU lock until it has closed this."""

    def __init__(self, run: SuiteRun) -> None:
        self.run, self._cancelled = run, threading.Event()
        self._thread = ThreadPoolExecutor(1)
        waiting = replace(run, turn=True, tick=self._stop_if_cancelled)
        self._failure = self._thread.submit(kind_of(run.suite).run, waiting)

    def wait_until_ready(self) -> None:
        while not (self._failure.done() or (self.run.folder / READY).exists()):
            wait([self._failure], POLL_S)

    def finish(self) -> str:
        """Let it measure. Returns why it failed, or ""."""
        (self.run.folder / GO).touch()
        return self._failure.result()

    def cancel(self) -> None:
        self._cancelled.set()

    def close(self) -> None:
        self.cancel()
        self._thread.shutdown()

    def _stop_if_cancelled(self) -> None:
        if self._cancelled.is_set():
            raise _Cancelled
