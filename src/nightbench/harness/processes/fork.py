"""A forked child that is not trusted: it answers in bytes, and runs only while it is asked."""

import gc
import os
import signal
import traceback
from collections.abc import Callable, Iterable
from contextlib import suppress
from multiprocessing import Pipe
from multiprocessing.connection import Connection
from pathlib import Path

from nightbench.harness.failures import exit_reason
from nightbench.harness.processes.child import ChildLost
from nightbench.harness.processes.group import kill_group_on_close

POLL_S = 0.2
MAX_ANSWER_BYTES = 2**24


class Fork:
    """It starts at once, with this process's imports. Make it before any GPU has been used."""

    def __init__(
        self, serve: Callable[[Connection], None], descriptors: Iterable[int], memory_bytes: float
    ) -> None:
        """The child runs `serve`, and of our open files keeps only `descriptors`."""
        self._memory_bytes = memory_bytes
        self._returncode: int | None = None
        self._connection, theirs = Pipe()
        lifeline, self._lifeline = os.pipe()
        self.pid = os.fork()
        if not self.pid:
            try:
                gc.freeze()  # or collecting would copy every page that it shares with its parent
                _close_all_but({theirs.fileno(), lifeline, *descriptors})
                with suppress(EOFError, BrokenPipeError):
                    serve(theirs)
            except BaseException:
                traceback.print_exc()
            finally:
                os._exit(1)
        os.setpgid(self.pid, self.pid)
        kill_group_on_close(lifeline, self.pid)
        os.close(lifeline)
        theirs.close()

    def send(self, request: bytes) -> None:
        """Let the child run, and give it a request."""
        self._signal(signal.SIGCONT)
        with suppress(OSError):  # It has died, which `receive` reports.
            self._connection.send_bytes(request)

    def receive(self) -> bytes:
        """Wait for the answer, then suspend the child with its threads and its own children.

        Raises ChildLost if it dies or exceeds its memory.
        """
        # Poll, since a dead child's children can hold the connection open.
        while not self._connection.poll(POLL_S):
            self._wait(os.WNOHANG)
            self.check_memory()
        try:
            answer = self._connection.recv_bytes(MAX_ANSWER_BYTES)
        except (EOFError, OSError):
            self._signal(signal.SIGKILL)  # which leaves the status of one that is exiting as it is
            self._wait(0)
            raise
        # The leader first: it could not stop while it waited in vfork for a suspended child.
        os.kill(self.pid, signal.SIGSTOP)
        self._wait(os.WUNTRACED)
        self._signal(signal.SIGSTOP)
        return answer

    def check_memory(self) -> None:
        with suppress(OSError):
            pages = int(Path(f"/proc/{self.pid}/statm").read_text().split()[1])
            if pages * os.sysconf("SC_PAGE_SIZE") > self._memory_bytes:
                limit_gb = self._memory_bytes / 1e9
                raise ChildLost(f"out of memory: it passed the limit of {limit_gb:g} GB")

    def close(self) -> None:
        if self._connection.closed:
            return
        self._signal(signal.SIGKILL)
        with suppress(ChildLost):
            self._wait(0)
        self._connection.close()
        os.close(self._lifeline)

    def _signal(self, number: int) -> None:
        # macOS refuses to signal a group in which every process has exited.
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(self.pid, number)

    def _wait(self, options: int) -> None:
        """As `waitpid`. Raises ChildLost if the child has ended."""
        if self._returncode is None:
            pid, status = os.waitpid(self.pid, options)
            if not pid or os.WIFSTOPPED(status):
                return
            self._returncode = os.waitstatus_to_exitcode(status)
        raise ChildLost(exit_reason(self._returncode))


def _close_all_but(kept: set[int]) -> None:
    """So that the child cannot answer in its parent's name, or talk to another child."""
    kept |= {0, 1, 2}
    for descriptor in set(map(int, os.listdir("/dev/fd"))) - kept:  # noqa: PTH208
        with suppress(OSError):  # It was the listing's own.
            os.close(descriptor)
