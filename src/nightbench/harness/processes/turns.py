"""A process's side of taking turns at the device. `records/turns.py` has the protocol."""

import fcntl
import os
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from pathlib import Path

from nightbench.records.turns import CROWDED, GO, IDLE, OWNER, PASSED, READY, SHARED, WANTED

POLL_S = 0.005


def wait_for_turn(folder: Path) -> float:
    """Returns the seconds that it waited, which are none if the run has the turn."""
    with suppress(FileNotFoundError):
        (folder / IDLE).rename(folder / GO)
    if (folder / GO).exists():
        return 0
    start = time.perf_counter()
    (folder / READY).touch()
    while not (folder / GO).exists():
        time.sleep(POLL_S)
    return time.perf_counter() - start


class Turn:
    """For a run that gives way to others. Until `join`, every method does nothing."""

    def __init__(self) -> None:
        self.waited_s = 0.0
        self._folder: Path | None = None
        self._owner = 0
        self._is_idle = False
        self._keepers = 0

    def join(
        self,
        folder: Path,
        leave_device: Callable[[], bool],
        aside: Callable[[], AbstractContextManager[object]] = nullcontext,
    ) -> None:
        """The first process of a run takes the turn. Those that it starts work within that turn.

        `leave_device` makes the device ready for another process, and says whether it could.
        `aside` is entered for the work that is done without the turn.
        """
        self._folder, self._leave_device, self._aside = folder, leave_device, aside
        descriptor = os.open(folder / OWNER, os.O_CREAT | os.O_RDWR, 0o666)
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)  # held until this process ends
        except OSError:
            os.close(descriptor)
        else:
            self._owner = os.getpid()
            self.take()

    @property
    def is_joined(self) -> bool:
        return self._folder is not None

    @property
    def is_kept(self) -> bool:
        return self._keepers > 0

    def take(self) -> None:
        if self._folder:
            if self._owner != os.getpid():
                (self._folder / SHARED).touch()
            self.waited_s += wait_for_turn(self._folder)
            self._is_idle = False

    def taken(self) -> AbstractContextManager[None]:
        """For work that may use the device, and may be idle in parts."""
        self.take()
        return nullcontext()

    @contextmanager
    def kept(self) -> Iterator[None]:
        """For anything that is timed."""
        self.take()
        self._keepers += 1
        try:
            yield
        finally:
            self._keepers -= 1

    @contextmanager
    def idle(self) -> Iterator[None]:
        """For work on the host alone. Another run may use the device, until `take` or the end."""
        if not (self._may_give_way() and self._rename_go(IDLE)):
            yield
            return
        self._is_idle = True
        try:
            with self._aside():
                yield
        finally:
            self.take()

    def pass_if_wanted(self) -> None:
        """Call this between cases."""
        is_wanted = self._folder and (self._folder / WANTED).exists()
        if is_wanted and self._may_give_way() and self._rename_go(PASSED):
            self.take()

    def neighbours(self) -> frozenset[int]:
        """The other runs' processes, which leave the device alone during this turn."""
        with suppress(OSError, ValueError):
            if self._folder:
                return frozenset(map(int, (self._folder / GO).read_text().split()))
        return frozenset()

    def ask_to_run_alone(self) -> None:
        if self._folder:
            (self._folder / CROWDED).touch()

    def _may_give_way(self) -> bool:
        if not self._folder or self._is_idle or self.is_kept or self._owner != os.getpid():
            return False
        # The main thread waits for a framework's own threads, such as autograd's, but not for
        # those of the program.
        thread = threading.current_thread()
        is_alone = thread is threading.main_thread() or isinstance(thread, threading._DummyThread)
        return is_alone and not (self._folder / SHARED).exists() and self._leave_device()

    def _rename_go(self, name: str) -> bool:
        assert self._folder
        with suppress(FileNotFoundError):
            (self._folder / GO).rename(self._folder / name)
            return True
        return False


TURN = Turn()
