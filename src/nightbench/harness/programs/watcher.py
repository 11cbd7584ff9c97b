"""Within a program: takes each step, and each call of a watched function, through one schedule.

A case is first timed with nothing else attached. Each later call serves one slower instrument.
"""

import atexit
import functools
import inspect
import math
import os
import stat
import sys
import threading
import time
import traceback
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, aclosing, contextmanager, suppress
from typing import Any

from nightbench.harness.clocks.launches import per_call
from nightbench.harness.devices import device_named
from nightbench.harness.failures import exception_reason
from nightbench.harness.measuring.compile_caches import trace_each_commit
from nightbench.harness.measuring.instruments import Instrument, Instruments
from nightbench.harness.processes import stacks
from nightbench.harness.processes.ranks import agreed, own_rank
from nightbench.harness.programs import reports
from nightbench.records.private import public
from nightbench.records.programs import CURVE, LOSS, OF_SERVER, STEP
from nightbench.records.results import Result, Status

STEP_WARM_UPS, CALL_WARM_UPS = 5, 1
POLL_S = 0.02

job = functools.cache(reports.read_job)
# Held during a call with a slow instrument, which would spoil any other's measurement.
_slow = threading.Lock()
_slow_calls = 0


class Watcher:
    """Of one case, in one process."""

    def __init__(self, case: str) -> None:
        watching = job().watching
        assert watching
        self.case, self.instruments = case, Instruments(case, job())
        self._most, self._number = watching.steps, [STEP, *watching.functions].index(case)
        self._warm_ups = STEP_WARM_UPS if case == STEP else CALL_WARM_UPS
        self._due = deque[Instrument]([self.instruments.wall] * self._warm_ups)
        self._path = reports.path_of(reports.own_folder(), os.getpid(), self._number)
        self._calls, self._is_planned = 0, False
        # For a step: when the first ended, and the parts of each one's loss.
        self.first_at: float | None = None
        self.losses: list[list[Any]] = []
        # The first step whose loss was not finite, and that loss, if it came after those.
        self.late_fault: tuple[int, float] | None = None
        atexit.register(self._report_if_ours, os.getpid())

    @property
    def is_done(self) -> bool:
        return not self._due

    @contextmanager
    def call(self) -> Iterator[None]:
        """One that raises, or that another case's instrument has slowed, does not count."""
        global _slow_calls
        instrument, before = self._due[0], _slow_calls
        is_slow = instrument != self.instruments.wall
        if _slow.locked() or (is_slow and not _slow.acquire(blocking=False)):
            yield
            return
        try:
            _slow_calls += is_slow
            with ExitStack() as attached:
                try:
                    attached.enter_context(instrument())
                except (RuntimeError, ValueError):  # The program has a profiler of its own on.
                    traceback.print_exc()
                yield
        finally:
            if is_slow:
                _slow.release()
        if is_slow or _slow_calls == before:
            self._advance()
        else:
            self.instruments.stamps.pop()

    def _advance(self) -> None:
        last, self._calls = self._due.popleft(), self._calls + 1
        if not (self._due or self._is_planned):
            self._is_planned = True
            self._due += self._schedule()
        has_timed = last == self.instruments.wall and last not in self._due
        if has_timed:
            self.instruments.note_peak_memory()
        # Reporting a step waits for the GPU. A server may be ended after any call.
        if self.case != STEP or self.is_done or self._calls.bit_count() == 1 or has_timed:
            self.report()
        else:
            os.utime(self._path)

    def _schedule(self) -> list[Instrument]:
        call_s = self.instruments.walls_us(self._warm_ups)[-1] / 1e6
        agree = functools.partial(agreed, reports.own_folder(), str(self._number))
        return self.instruments.schedule(call_s, self._most, agree)

    def report(self) -> None:
        tools, (rank, ranks) = self.instruments, own_rank()
        results = tools.results(self._warm_ups)
        report = reports.Report(
            case=self.case,
            pid=os.getpid(),
            rank=rank,
            ranks=ranks,
            results=(*results, *self._loss()),
            is_done=self.is_done,
            first_at=self.first_at,
            own_us=tools.own_us(self._warm_ups) if results else None,
        )
        reports.write(self._path, report)

    def _report_if_ours(self, pid: int) -> None:
        with suppress(Exception):  # The program may be ending because the GPU has failed.
            if pid == os.getpid() and self.case == STEP:
                steps().check_late_losses()
            if pid == os.getpid() and (self.late_fault or not self.is_done):
                self.report()

    def _loss(self) -> Iterator[Result]:
        self.losses[:] = [list(map(float, parts)) for parts in self.losses]
        if not (curve := [sum(parts) for parts in self.losses if parts]):
            return
        if fault := _first_fault(curve, 0) or self.late_fault:
            reason = f"the loss is not finite: it is {fault[1]} at step {fault[0]}"
            yield Result(case=LOSS, status=Status.INCORRECT, reason=reason)
        else:
            yield Result(case=LOSS, status=Status.VERIFIED_ONLY, details={CURVE: curve})


def _first_fault(curve: Iterable[float], before: int) -> tuple[int, float] | None:
    return next(((n, v) for n, v in enumerate(curve, before + 1) if not math.isfinite(v)), None)


class Steps:
    """A step lasts from the end of one update to the end of the next."""

    def __init__(self) -> None:
        self.watcher, self.loss = Watcher(STEP), list[Any]()
        self._current = ExitStack()
        # The losses of the latest steps after the measured ones, and how many steps there were.
        self._late, self._count = list[list[Any]](), 0
        (folder := reports.own_folder() / str(os.getpid())).mkdir(exist_ok=True)
        self._dump = stacks.dump_on_faults(folder)

    def mark(self) -> None:
        watcher, self._count = self.watcher, self._count + 1
        (self._late if watcher.is_done else watcher.losses).append(self.loss)
        self.loss = []
        if watcher.is_done:
            if len(self._late) == LATE_LOSSES:
                self.check_late_losses()
            return
        self._current.close()
        if watcher.first_at is None:
            watcher.first_at = time.monotonic()
            watcher.report()
        if not watcher.is_done:
            self._current.enter_context(watcher.call())

    def check_late_losses(self) -> None:
        """A fault is reported only if the program ends by itself, and is not stopped."""
        curve, self._late = [sum(map(float, parts)) for parts in self._late], []
        fault = _first_fault(curve, self._count - len(curve))
        self.watcher.late_fault = self.watcher.late_fault or fault

    def add_to_loss(self, part: Any) -> None:
        """It is kept as it is, since reading it would wait for the GPU."""
        if len(self.loss) < MAX_PARTS:
            self.loss.append(part)


# A program may compute gradients and never take a step.
MAX_PARTS = 1024
# After the measured steps, losses are read so many at a time, since that waits for the GPU.
LATE_LOSSES = 100

steps = functools.cache(Steps)
_watcher = functools.cache(Watcher)
os.register_at_fork(after_in_child=_watcher.cache_clear)
os.register_at_fork(after_in_child=steps.cache_clear)


def watched(target: str, function: Callable[..., Any]) -> Callable[..., Any]:
    """A call within another call of it, or beside one, is left alone."""
    busy = threading.Lock()

    @contextmanager
    def measuring() -> Iterator[list[Any]]:
        outputs: list[Any] = []
        if _is_being_traced() or _watcher(target).is_done or not busy.acquire(blocking=False):
            yield outputs
            return
        try:
            _wait(None)
            with _watcher(target).call():
                yield outputs
                _wait(outputs)
        finally:
            busy.release()

    def plain(*args: Any, **kwargs: Any) -> Any:
        with measuring() as outputs:
            outputs.append(function(*args, **kwargs))
        return outputs[0]

    async def awaited(*args: Any, **kwargs: Any) -> Any:
        with measuring() as outputs:
            outputs.append(await function(*args, **kwargs))
        return outputs[0]

    def iterated(*args: Any, **kwargs: Any) -> Any:
        with measuring():
            return (yield from function(*args, **kwargs))

    async def streamed(*args: Any, **kwargs: Any) -> Any:
        with measuring():
            async with aclosing(function(*args, **kwargs)) as items:
                async for item in items:
                    yield item

    wrapper: Callable[..., Any] = plain
    if inspect.iscoroutinefunction(function):
        wrapper = awaited
    elif inspect.isgeneratorfunction(function):
        wrapper = iterated
    elif inspect.isasyncgenfunction(function):
        wrapper = streamed
    for name in (each for each in dir(function) if each[0] != "_"):  # such as `cache_clear`
        with suppress(AttributeError):
            setattr(wrapper, name, getattr(function, name))
    return functools.update_wrapper(wrapper, function)


def _is_being_traced() -> bool:
    """By a compiler, or into a CUDA graph."""
    torch, jax = sys.modules.get("torch.compiler"), sys.modules.get("jax._src.core")
    if (torch and torch.is_compiling()) or (jax and not jax.trace_state_clean()):
        return True
    cuda = sys.modules.get("torch.cuda")
    return bool(cuda and cuda.is_initialized() and cuda.is_current_stream_capturing())


def _wait(outputs: Any) -> None:
    if jax := sys.modules.get("jax"):
        jax.block_until_ready(outputs)
    if (cuda := sys.modules.get("torch.cuda")) and cuda.is_initialized():
        cuda.synchronize()


@functools.cache
def join() -> None:
    """Once a process has imported a framework."""
    trace_each_commit(job())
    watching = job().watching
    if watching and watching.serve and job().profile and device_named(job().device).is_gpu:
        threading.Thread(target=_trace_the_load, daemon=True).start()


def _trace_the_load() -> None:
    """A server's kernels are told apart by no call, so all of them count together."""
    folder, device = reports.own_folder(), device_named(job().device)
    while not (folder / reports.TRACING).exists():
        time.sleep(POLL_S)
    if os.getpid() in device.processes():
        with _slow, device.tracing() as traced:
            while (folder / reports.TRACING).exists():
                time.sleep(POLL_S)
        counted: dict[str, Any] = per_call([traced.launches])
        rank, ranks = own_rank()
        results = (Result(case=OF_SERVER, **counted),)
        report = reports.Report(
            case=OF_SERVER, pid=os.getpid(), rank=rank, ranks=ranks, results=results, is_done=True
        )
        reports.write(reports.path_of(folder, os.getpid(), -1), report)


def note_failure(error: BaseException) -> None:
    frames = traceback.walk_tb(error.__traceback__)
    lines = stacks.own_lines((f.f_code.co_filename, n, f.f_code.co_name) for f, n in frames)
    text = "\n".join([public(exception_reason(error)), *lines])
    with (reports.own_folder() / reports.FAILURES).open("a", errors="replace") as file:
        file.write(f"{text}\0")
    # The shell that leads the process group gives only a pipeline's last status.
    if os.getppid() == os.getpgrp() and stat.S_ISFIFO(os.fstat(1).st_mode):
        (reports.own_folder() / reports.IN_A_PIPELINE).touch()
