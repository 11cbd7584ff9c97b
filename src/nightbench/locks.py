"""File locks between processes. Whoever waits for one is told who holds it."""

import getpass
import logging
import math
import os
import socket
import sys
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from filelock import FileLock, Timeout

log = logging.getLogger(__name__)

# A shorter wait is not worth a line in the log. A waiter looks this often for a new holder.
QUIET_S = 0.5
MAX_HOLDER_BYTES = 1000


class Held(Timeout):
    """The lock was still held when the wait ended."""

    def __str__(self) -> str:
        return f"gave up waiting for {self.lock_file}, held by {_holder(Path(self.lock_file))}"


class Lock:
    """A thread may take it again while holding it. The system releases it if its holder dies."""

    def __init__(self, path: Path, for_all_users: bool = False) -> None:
        self._path = path
        self._file = (
            FileLock(path, mode=0o666, is_singleton=True)
            if for_all_users
            else FileLock(path, is_singleton=True)
        )
        self._entered = ExitStack()

    def __enter__(self) -> None:
        self._entered.enter_context(self.acquire())

    def __exit__(self, *_: object) -> None:
        self._entered.close()

    @property
    def is_ours(self) -> bool:
        return self._file.is_locked

    @contextmanager
    def acquire(self, timeout: float = math.inf, blocking: bool = True) -> Iterator[None]:
        """Hold it for the block. Raises `Held` after `timeout` seconds."""
        if self.is_ours:
            yield
            return
        self._wait(timeout if blocking else 0)
        try:
            _write_holder(self._path)
            yield
        finally:
            with suppress(OSError):
                _holder_file(self._path).unlink()
            self._file.release()

    def _wait(self, timeout: float) -> None:
        deadline, logged = time.monotonic() + timeout, ""
        while True:
            with suppress(Timeout):
                self._file.acquire(timeout=min(QUIET_S, max(deadline - time.monotonic(), 0)))
                return
            if time.monotonic() >= deadline:
                raise Held(str(self._path))
            holder = _holder(self._path)
            # Our own threads wait for each other as a matter of course.
            if holder != logged and not holder.startswith(_this_process().partition(" since ")[0]):
                log.info("Waiting for %s, held by %s", self._path.stem, holder)
                logged = holder


def _holder_file(lock: Path) -> Path:
    """A file of its own, since filelock may empty or delete the one that it locks."""
    return lock.with_name(f"{lock.stem}.holder")


def _write_holder(lock: Path) -> None:
    # A new file, since the one that a killed holder left may be another user's.
    with suppress(OSError):
        _holder_file(lock).unlink(missing_ok=True)
        with _holder_file(lock).open("x", encoding="utf-8", errors="replace") as file:
            os.fchmod(file.fileno(), 0o644)
            file.write(_this_process())


def _this_process() -> str:
    """Without the command's arguments, since every user of the machine can read this."""
    task = [os.environ.get(f"AIRFLOW_CTX_{part}_ID", "") for part in ("DAG", "TASK")]
    command = [Path(sys.argv[0]).name, *filter(str.isalpha, sys.argv[1:2])]
    name = ".".join(task) if all(task) else " ".join(command)
    try:
        user = getpass.getuser()
    except (KeyError, OSError):  # A container's user may have no name.
        user = f"user {os.getuid()}"
    return (
        f"process {os.getpid()} of {user} on {socket.gethostname()}"
        f" ({name}, in {Path.cwd()}) since {time.strftime('%Y-%m-%d %H:%M:%S %Z')}"
    )


def _holder(lock: Path) -> str:
    holder = ""
    # Another user may have written it.
    flags = os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK
    with suppress(OSError), os.fdopen(os.open(_holder_file(lock), flags), "rb", 0) as file:
        holder = (file.read(MAX_HOLDER_BYTES) or b"").decode(errors="replace")
    return "".join(filter(str.isprintable, holder)) or f"the process that has locked {lock}"
