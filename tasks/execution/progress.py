"""What a command is doing and how long it may yet take, for a terminal or a log."""

import logging
import math
import threading
from collections.abc import Callable, Hashable, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from dataclasses import dataclass
from time import monotonic as now

log = logging.getLogger(__name__)

LOG_EVERY_S = 15
# A step that has outlasted its estimate is taken to need this share of its time again.
OVERRUN = 0.25


@dataclass(frozen=True)
class Status:
    doing: str
    spent_s: float
    left_s: float | None  # None if nothing tells

    def __str__(self) -> str:
        left = "" if self.left_s is None else f", about {duration(self.left_s)} left"
        return f"{duration(self.spent_s)} spent{left}: {self.doing}"


def duration(seconds: float) -> str:
    minutes, rest = divmod(round(seconds), 60)
    return (
        f"{minutes // 60}:{minutes % 60:02}:{rest:02}" if minutes >= 60 else f"{minutes}:{rest:02}"
    )


@dataclass(eq=False)
class _Step:
    describe: Callable[[], str]
    expected_s: float
    started: float


class Progress:
    """The stages tell it what they expect and do. Another thread reads its `status`."""

    def __init__(self) -> None:
        self.start()

    def start(self, budget_s: float = math.inf) -> None:
        """For a command that ends within this time."""
        self._started, self._budget_s = now(), budget_s
        self._expected: dict[Hashable, float] = {}
        self._steps: list[_Step] = []

    def expect(self, part: Hashable, seconds: float) -> None:
        """Work that is yet to begin. A later estimate for the same part replaces this one."""
        self._expected[part] = seconds

    @contextmanager
    def step(self, doing: str | Callable[[], str], part: Hashable = None) -> Iterator[None]:
        """Steps may nest. The status names the innermost."""
        describe = (lambda: doing) if isinstance(doing, str) else doing
        self._steps.append(step := _Step(describe, self._expected.pop(part, 0), now()))
        try:
            yield
        finally:
            self._steps = [each for each in self._steps if each is not step]

    @property
    def status(self) -> Status:
        spent_s, steps = now() - self._started, list(self._steps)
        timed = [(each.expected_s, now() - each.started) for each in steps]
        left_s = sum(max(whole - so_far, OVERRUN * so_far) for whole, so_far in timed if whole)
        left_s += sum(self._expected.copy().values())
        doing = "starting"
        with suppress(OSError):  # The run that it looks at has just ended.
            doing = steps[-1].describe() if steps else doing
        return Status(doing, spent_s, min(left_s, max(self._budget_s - spent_s, 0)) or None)

    @contextmanager
    def watched(self, show: Callable[[Status], object], every_s: float) -> Iterator[None]:
        done = threading.Event()

        def watch() -> None:
            while not done.wait(every_s):
                show(self.status)

        (watcher := threading.Thread(target=watch, daemon=True)).start()
        try:
            yield
        finally:
            done.set()
            watcher.join()

    def logged(self) -> AbstractContextManager[None]:
        return self.watched(lambda status: log.info("%s", status), LOG_EVERY_S)


# One process runs one command, or one of Airflow's tasks.
PROGRESS = Progress()
