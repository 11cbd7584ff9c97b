"""Running other people's programs: logged, time-limited, and gone when we are."""

import contextlib
import os
import signal
import subprocess
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path

from nightbench.harness.process import kill_group_on_close

POLL_S = 0.25
GRACE_S = 5
TAIL_LINES = 25
TAIL_BYTES = 4000


@contextlib.contextmanager
def running(
    command: Sequence[str], log: Path, cwd: Path | None, env: Mapping[str, str] | None
) -> Iterator[subprocess.Popen[bytes]]:
    log.parent.mkdir(parents=True, exist_ok=True)
    # Even if we are killed, nothing may go on using a card whose lock has gone with us.
    lifeline, ours = os.pipe()
    with contextlib.ExitStack() as stack:
        stack.callback(os.close, ours)
        stack.callback(os.close, lifeline)
        process = subprocess.Popen(
            command,
            cwd=cwd,
            env=env,
            stdin=subprocess.DEVNULL,
            stdout=stack.enter_context(log.open("ab")),
            stderr=subprocess.STDOUT,
            pass_fds=[lifeline],
            start_new_session=True,
        )
        stack.callback(_end_group, process)
        kill_group_on_close(lifeline, process.pid)
        yield process


def run_logged(
    command: Sequence[str],
    *,
    log: Path,
    timeout_s: float,
    cwd: Path | None = None,
    env: Mapping[str, str] | None = None,
    tick: Callable[[], None] | None = None,
) -> int | None:
    """The exit status, or None when time ran out. `tick` is called while it runs."""
    deadline = time.monotonic() + timeout_s
    with running(command, log, cwd, env) as process:
        while time.monotonic() < deadline:
            with contextlib.suppress(subprocess.TimeoutExpired):
                return process.wait(POLL_S)
            if tick:
                tick()
    return None


def _end_group(process: subprocess.Popen[bytes]) -> None:
    """Ask first, so that the harness can end children that have a session of their own."""
    for how in (signal.SIGTERM, signal.SIGKILL):
        with contextlib.suppress(ProcessLookupError, subprocess.TimeoutExpired):
            os.killpg(process.pid, how)
            process.wait(GRACE_S)


def ending(status: int | None, timeout_s: float) -> str:
    if status is None:
        return f"did not finish in {timeout_s:g} s"
    if status < 0:
        return f"was killed by {signal.Signals(-status).name}"
    return f"exited with status {status}"


def tail(log: Path) -> str:
    with log.open("rb") as file:
        file.seek(max(log.stat().st_size - TAIL_BYTES, 0))
        return "\n".join(file.read().decode(errors="replace").splitlines()[-TAIL_LINES:])
