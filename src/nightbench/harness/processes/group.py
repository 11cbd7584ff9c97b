"""Starts a program in a process group of its own, which never outlives this process."""

import fcntl
import os
import signal
import subprocess
import sys
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any


@contextmanager
def process_group(
    command: Sequence[str | Path], grace_s: float = 0, pass_fds: Sequence[int] = (), **options: Any
) -> Iterator[subprocess.Popen[bytes]]:
    """A program that ends with the block, and its children too. `options` are those of Popen.

    With `grace_s`, it is asked to end, and has that long before it is killed.
    """
    lifeline, ours = os.pipe()
    with ExitStack() as stack:
        stack.callback(os.close, ours)
        stack.callback(os.close, lifeline)
        inherited = [*pass_fds, lifeline]
        process = stack.enter_context(
            subprocess.Popen(command, pass_fds=inherited, start_new_session=True, **options)
        )
        stack.callback(_end_group, process, grace_s)
        kill_group_on_close(lifeline, process.pid)
        yield process


def _end_group(process: subprocess.Popen[bytes], grace_s: float) -> None:
    for how in (signal.SIGTERM, signal.SIGKILL) if grace_s else (signal.SIGKILL,):
        # macOS refuses to signal a group in which every process has exited.
        with suppress(ProcessLookupError, PermissionError, subprocess.TimeoutExpired):
            os.killpg(process.pid, how)
            process.wait(grace_s or None)


def kill_group_on_close(read_end: int, group: int) -> None:
    """Have Linux kill a process group when the pipe's write end closes, as it does when we die.

    This holds when we get SIGKILL, when the child is stuck in C code, and for its children too.
    Elsewhere an orphan runs on until it next needs us.
    """
    if sys.platform == "linux":
        fcntl.fcntl(read_end, fcntl.F_SETOWN, -group)
        fcntl.fcntl(read_end, fcntl.F_SETSIG, signal.SIGKILL)
        fcntl.fcntl(read_end, fcntl.F_SETFL, os.O_ASYNC)
