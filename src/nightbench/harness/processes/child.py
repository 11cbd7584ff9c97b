"""Starts a child process and sends it requests. The caller survives its crashes and hangs."""

import math
import os
import subprocess
import sys
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from multiprocessing import Pipe
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

from nightbench.harness.devices import Device
from nightbench.harness.failures import exit_reason, timeout_reason
from nightbench.harness.processes.group import process_group
from nightbench.records import NightbenchError

# Set from outside, because a cases file may import a framework before its backend is opened.
_POLICY = {
    "OMP_NUM_THREADS": "1",
    "MKL_NUM_THREADS": "1",
    "OPENBLAS_NUM_THREADS": "1",
    "JAX_ENABLE_X64": "1",
    "JAX_DEFAULT_MATMUL_PRECISION": "highest",
    "XLA_PYTHON_CLIENT_PREALLOCATE": "false",
    "KINETO_LOG_LEVEL": "6",  # Otherwise torch's profiler logs each start and stop.
}
_POLL_S = 0.2


class ChildLost(Exception):
    """The child died or ran out of time. The message is the reason for a result."""


class Child:
    def __init__(
        self,
        module: str,
        device: Device,
        env: Mapping[str, str],
        clock: Callable[[], float] = time.monotonic,
    ) -> None:
        """`module` is run as a program, and answers through `connection_to_supervisor`."""
        self._stack, self._clock = ExitStack(), clock
        self._connection, theirs = Pipe()
        self._stack.callback(self._connection.close)
        python = [sys.executable, "-P", "-u", "-X", "faulthandler"]
        with theirs:
            group = process_group(
                [*python, "-m", module, str(theirs.fileno())],
                env={**env, **_POLICY, **device.variables()},
                stdin=subprocess.DEVNULL,
                stdout=2,  # What a case prints is a log, not data.
                pass_fds=[theirs.fileno()],
            )
            self._process = self._stack.enter_context(group)

    def ask(self, request: object, timeout_s: float, memory_bytes: float = math.inf) -> Any:
        """The child's answer. Raises ChildLost if it dies, or exceeds either limit."""
        deadline = self._clock() + timeout_s
        with suppress(EOFError, OSError):
            self._connection.send(request)
            # Poll, since a dead child's children can hold the connection open.
            alive = True
            while alive and self._clock() < deadline:
                alive = self._process.poll() is None  # Before reading: it may answer, then exit.
                if alive and self._resident_bytes() > memory_bytes:
                    raise ChildLost(
                        f"out of memory: it passed the limit of {memory_bytes / 1e9:g} GB"
                    )
                if self._connection.poll(_POLL_S):
                    answer = self._connection.recv()
                    if isinstance(answer, NightbenchError):
                        raise answer
                    return answer
        try:
            returncode = self._process.wait(max(0, deadline - self._clock()))
        except subprocess.TimeoutExpired:
            raise ChildLost(timeout_reason(timeout_s)) from None
        raise ChildLost(exit_reason(returncode))

    def _resident_bytes(self) -> int:
        """Polled, because a limit on the address space would keep CUDA from starting."""
        with suppress(OSError):
            pages = Path(f"/proc/{self._process.pid}/statm").read_text().split()[1]
            return int(pages) * os.sysconf("SC_PAGE_SIZE")
        return 0

    def close(self) -> None:
        """Kill the child. It has nothing to save, and a framework takes a second to shut down."""
        self._stack.close()


@contextmanager
def connection_to_supervisor() -> Iterator[Connection]:
    """The child's end of the connection. The block ends quietly once the supervisor has gone."""
    descriptor = int(sys.argv.pop())
    os.set_inheritable(descriptor, False)
    with suppress(EOFError, BrokenPipeError):
        yield Connection(descriptor)
