"""Keeps a GPU busy with several runs, of which one at a time has the turn to use it.

A run gives the turn up while it imports, compiles or fills weights. Runs that come back from that
go first, since they are likely to leave again soon. The others go in the order of their starts.
"""

import math
import time
from collections.abc import Iterator
from dataclasses import dataclass, replace

from nightbench.config import Suite, Worker
from nightbench.harness.environment.machine import cores
from nightbench.records import turns
from nightbench.tasks.execution.suites import kind_of
from nightbench.tasks.execution.suites.context import SuiteRun
from nightbench.tasks.execution.waiting_run import POLL_S, WaitingRun, at_once

# With fewer, the runs that compile would slow the launches of the one that is timed.
LEAST_CORES = 8
# A shorter idle spell, such as a look into a cache, is not worth the wait for another turn.
GRACE_S = 0.1
# A run keeps its turn for this long, and then to the end of its case.
SLICE_S = 1.0


def has_spare_cores(worker: Worker) -> bool:
    """Whether anything may run beside what is timed. On a CPU, all cores share its memory."""
    return worker.device != "cpu" and cores() >= LEAST_CORES


def room_for(suite: Suite, worker: Worker) -> int:
    """How many runs may be alive while one of this suite is."""
    if not (has_spare_cores(worker) and kind_of(suite).gives_way):
        return 1
    return min(at_once(suite), max(cores(), LEAST_CORES) // 2)


@dataclass(frozen=True)
class Ended:
    run: SuiteRun
    seconds: float  # less those that it waited for a turn
    failure: str
    # What ended it early: Cancelled, or what it raised.
    error: BaseException | None
    # Whether it needs the GPU's memory to itself, or has lasted too long.
    is_given_up: bool


@dataclass(eq=False)
class _Live:
    waiting: WaitingRun
    give_up_at: float
    has_passed: bool = False  # whether its last turn ended because it was asked back
    is_given_up: bool = False


class Overlap:
    """For one worker. The caller holds the GPU lock until it has closed this."""

    def __init__(self) -> None:
        self._live: list[_Live] = []
        self._holder: _Live | None = None
        self._held_since = self._busy_at = 0.0
        self._pids: set[int] = set()

    def has_room_for(self, suite: Suite) -> bool:
        runs = [each.waiting.run for each in self._live]
        return all(len(runs) < room_for(s, run.worker) for run in runs for s in (suite, run.suite))

    def start(self, run: SuiteRun, give_up_at: float = math.inf) -> None:
        """`give_up_at` is by time.monotonic()."""
        self._live.append(_Live(WaitingRun(replace(run, gives_way=True)), give_up_at))

    def next_to_end(self) -> Ended:
        """Hand out turns until a run has ended."""
        while not (live := next((each for each in self._live if each.waiting.has_ended), None)):
            self._hand_out()
            time.sleep(POLL_S)
        ended = self._remove(live)
        self._hand_out()
        return ended

    def stop(self) -> list[Ended]:
        for each in self._live:
            each.waiting.cancel()
        return [self._remove(each) for each in list(self._live)]

    def close(self) -> None:
        self.stop()

    def _remove(self, live: _Live) -> Ended:
        waiting = live.waiting
        is_crowded = waiting.has(turns.CROWDED)
        self._pids |= waiting.pids()
        waiting.close()
        self._live.remove(live)
        self._holder = None if self._holder is live else self._holder
        error = waiting.error
        return Ended(
            waiting.run,
            waiting.seconds,
            failure="" if error else waiting.result(),
            error=error,
            is_given_up=live.is_given_up or is_crowded,
        )

    def _hand_out(self) -> None:
        for each in self._live:
            if each.waiting.has(turns.CROWDED) or time.monotonic() > each.give_up_at:
                each.is_given_up = True
                each.waiting.cancel()
        best = min(self._ready(), key=self._rank, default=None)
        if self._holder and self._has_left(self._holder, best):
            self._pids |= self._holder.waiting.pids()
            self._holder = None
        if best and not self._holder:
            self._holder, best.has_passed = best, False
            self._held_since = self._busy_at = time.monotonic()
            best.waiting.grant(self._pids)

    def _ready(self) -> Iterator[_Live]:
        others = (each for each in self._live if each is not self._holder and not each.is_given_up)
        return (each for each in others if not each.waiting.has_ended and each.waiting.is_ready())

    def _rank(self, live: _Live) -> tuple[bool, int]:
        return live.has_passed, self._live.index(live)

    def _has_left(self, holder: _Live, best: _Live | None) -> bool:
        """Whether the turn is free. If it is time for `best` to have it, this asks for it."""
        waiting, now = holder.waiting, time.monotonic()
        if waiting.take_back(turns.PASSED):
            holder.has_passed = True
            return True
        if not waiting.has(turns.IDLE):
            self._busy_at = now
        if best is None:
            return False
        is_outranked = self._rank(best) < (True, self._live.index(holder))
        if is_outranked and now - self._held_since >= SLICE_S and not waiting.has(turns.WANTED):
            waiting.ask_back()
        return now - self._busy_at >= GRACE_S and waiting.take_back(turns.IDLE)
