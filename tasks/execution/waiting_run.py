"""A run that is alive beside others, in a thread, and uses the device only in its turn.

Each run is still a process of its own, so the noise between processes is measured as ever.
"""

import threading
import time
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import suppress
from dataclasses import replace

from nightbench.config import Suite
from nightbench.config.suites import TestsSuite, TimedSuite
from nightbench.harness.environment.machine import cores, memory
from nightbench.records import turns
from nightbench.tasks.execution.suites import kind_of
from nightbench.tasks.execution.suites.context import SuiteRun

MOST_AT_ONCE = 16
BYTES_FOR_EACH = 4 * 2**30
POLL_S = 0.01


def at_once(suite: Suite) -> int:
    """How many runs of the suite may be alive together."""
    if not kind_of(suite).takes_turns:
        return 1
    if isinstance(suite, TimedSuite | TestsSuite) and suite.parallel_setup:
        return suite.parallel_setup
    return max(min(MOST_AT_ONCE, cores(), memory()[0] // BYTES_FOR_EACH), 1)


class Cancelled(Exception):
    pass


class WaitingRun:
    """The caller holds the GPU lock until it has closed this."""

    def __init__(self, run: SuiteRun) -> None:
        self.run, self._cancelled = run, threading.Event()
        self._waited_s = 0.0
        self._waits_since: float | None = None
        self._thread = ThreadPoolExecutor(1)
        self.seconds = 0.0  # once it has ended, less those that it waited
        self._failure = self._thread.submit(self._run, replace(run, turn=True, tick=self._tick))

    @property
    def has_ended(self) -> bool:
        return self._failure.done()

    @property
    def error(self) -> BaseException | None:
        """Wait for its end. Returns what it raised."""
        return self._failure.exception()

    def has(self, name: str) -> bool:
        """Whether its folder has this file of the protocol."""
        return (self.run.folder / name).exists()

    def is_ready(self) -> bool:
        """Whether it asks for the turn. Its time limits stand still from then until it gets it."""
        if self._waits_since is None and self.has(turns.READY):
            self._waits_since = time.time()
            self._write(turns.WAITED, self._waited_s, self._waits_since)
        return self._waits_since is not None

    def wait_until_ready(self) -> None:
        while not (self.has_ended or self.is_ready()):
            wait([self._failure], POLL_S)

    def grant(self, neighbours: Iterable[int] = ()) -> None:
        if self._waits_since is not None:
            self._waited_s += time.time() - self._waits_since
            self._waits_since = None
            self._write(turns.WAITED, self._waited_s)
        for name in (turns.READY, turns.WANTED):
            (self.run.folder / name).unlink(missing_ok=True)
        self._write(turns.GO, *neighbours)

    def ask_back(self) -> None:
        self._write(turns.WANTED)

    def take_back(self, name: str) -> bool:
        """Take the turn, if the run has left it under this name."""
        with suppress(FileNotFoundError):
            (self.run.folder / name).unlink()
            return True
        return False

    def pids(self) -> set[int]:
        with suppress(OSError, ValueError):
            return set(map(int, (self.run.folder / turns.PIDS).read_text().split()))
        return set()

    def result(self) -> str:
        """Wait for its end. Returns why it failed, or ""."""
        return self._failure.result()

    def finish(self) -> str:
        """Let it measure to its end."""
        self.grant()
        return self.result()

    def cancel(self) -> None:
        self._cancelled.set()

    def close(self) -> None:
        self.cancel()
        self._thread.shutdown()
        for file in self.run.folder.glob(turns.ALL_FILES):
            file.unlink()

    def _run(self, run: SuiteRun) -> str:
        start = run.clock()
        try:
            return kind_of(run.suite).run(run)
        finally:
            self.seconds = run.clock() - start

    def _write(self, name: str, *numbers: float) -> None:
        """Whole, and never through a link that the run has left."""
        (draft := self.run.folder / f"{name}.draft").unlink(missing_ok=True)
        with draft.open("x") as file:
            file.write(" ".join(map(str, numbers)))
        draft.replace(self.run.folder / name)

    def _tick(self) -> None:
        if self._cancelled.is_set():
            raise Cancelled
        if self.run.tick:
            self.run.tick()
