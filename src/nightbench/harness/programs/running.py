"""One shell command that is running, with all that it prints."""

import os
import subprocess
import sys
import threading
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path

from nightbench.harness.processes.group import process_group
from nightbench.harness.programs.readings import plain

# It is asked to end, and so may free its shared memory, before it is killed.
GRACE_S = 2


class Running:
    def __init__(self, process: subprocess.Popen[bytes], log: Path, started_at: float) -> None:
        self._process, self._log, self._output = process, log, bytearray()
        self.started_at = started_at
        self._ended_at: float | None = None
        self._waiter = threading.Thread(target=self._note_the_end, daemon=True)
        self._waiter.start()

    def _note_the_end(self) -> None:
        """Polling would round its time up."""
        with suppress(ChildProcessError):
            os.waitid(os.P_PID, self._process.pid, os.WEXITED | os.WNOWAIT)
        self._ended_at = time.monotonic()

    def ended_at(self) -> float:
        self._waiter.join()
        assert self._ended_at
        return self._ended_at

    def poll(self) -> int | None:
        """Its exit status, if it has one. What it has printed is passed on to the suite's log."""
        status = self._process.poll()  # before reading: it may print, and then exit
        with self._log.open("rb") as file:
            file.seek(len(self._output))
            self._output += (new := file.read())
        sys.stderr.buffer.write(new)
        sys.stderr.buffer.flush()
        return status

    @property
    def output(self) -> str:
        """Whole lines only while it runs, since a number may be half printed."""
        text = plain(bytes(self._output))
        return text[: text.rfind("\n") + 1] if self._process.returncode is None else text


@contextmanager
def running(command: str, env: Mapping[str, str], log: Path) -> Iterator[Running]:
    started_at = time.monotonic()
    with (
        log.open("wb") as file,
        process_group(
            ["sh", "-ec", command],
            GRACE_S,
            env=env,
            stdin=subprocess.DEVNULL,
            stdout=file,
            stderr=subprocess.STDOUT,
        ) as process,
    ):
        yield Running(process, log, started_at)
