"""Running child processes with a log and a time limit, so that none outlives nightbench."""

import contextlib
import signal
import subprocess
import threading
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from nightbench.harness.processes.group import process_group
from nightbench.tasks.execution.output_limits import bounded_log

POLL_S = 0.25
GRACE_S = 5
TAIL_LINES = 25
TAIL_BYTES = 4000


def supervised(
    command: Sequence[str | Path], **options: Any
) -> contextlib.AbstractContextManager[subprocess.Popen[bytes]]:
    """A program that ends with the block, and its children too. `options` are those of Popen.

    Even if we are killed, nothing may go on using a GPU or a mirror whose lock has gone with us.
    """
    # Ask first, so that the harness can end children that have a session of their own.
    return process_group(command, GRACE_S, **options)


@contextlib.contextmanager
def running(
    command: Sequence[str], log: Path, cwd: Path | None, env: Mapping[str, str] | None
) -> Iterator[subprocess.Popen[bytes]]:
    with (
        bounded_log(log) as file,
        supervised(
            command, cwd=cwd, env=env, stdin=subprocess.DEVNULL, stdout=file, stderr=file
        ) as process,
    ):
        yield process


def run_logged(
    command: Sequence[str],
    *,
    log: Path,
    timeout_s: float,
    cwd: Path | None = None,
    env: Mapping[str, str] | None = None,
    tick: Callable[[], None] | None = None,
    clock: Callable[[], float] = time.monotonic,
) -> int | None:
    """The exit status, or None when time ran out. `tick` is called while it runs."""
    deadline = clock() + timeout_s
    with running(command, log, cwd, env) as process:
        # Popen's own timed wait sleeps between looks, for up to 50 ms after the program has ended.
        waiter = threading.Thread(target=process.wait, daemon=True)
        waiter.start()
        while clock() < deadline:
            waiter.join(POLL_S)
            if process.returncode is not None:
                return process.returncode
            if tick:
                tick()
    return None


def ending(status: int | None, timeout_s: float) -> str:
    """How a process ended, as words that follow its name. A status of None is a timeout."""
    if status is None:
        return f"did not finish in {timeout_s:g} s"
    if status < 0:
        names = {each.value: each.name for each in signal.Signals}  # real-time ones have none
        return f"was killed by {names.get(-status, f'signal {-status}')}"
    return f"exited with status {status}"


def tail(log: Path) -> str:
    with log.open("rb") as file:
        file.seek(max(log.stat().st_size - TAIL_BYTES, 0))
        return "\n".join(file.read().decode(errors="replace").splitlines()[-TAIL_LINES:])
