"""Profiles one case, for an explanation. These calls come after those that are timed."""

import linecache
import signal
import sys
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from statistics import median
from types import CodeType, FrameType
from typing import Any

from nightbench.harness.clocks import Call, Workload
from nightbench.harness.clocks.launches import Launch
from nightbench.harness.frameworks.base import Backend
from nightbench.harness.measuring.counts import entered
from nightbench.harness.measuring.frames import frame_of
from nightbench.records.explanations import Allocation, Profile, Stack

INTERVAL_S, SAMPLING_S, TIMING_S = 0.0002, 0.4, 0.1
# The bounds on a profile's size.
MAX_STACKS, MAX_DEPTH, MAX_FUNCTIONS, MAX_LINES = 300, 40, 1000, 100_000
MAX_LAUNCHES, MAX_ALLOCATIONS, MAX_TEXT = 5000, 50, 300

# Seconds, by the stack that they were spent in, with its innermost frame first.
Weights = dict[tuple[CodeType, ...], float]


def of_host(backend: Backend, workload: Workload, launches: Sequence[Launch]) -> Profile:
    with backend.one_thread():
        stacks, calls = _stacks(backend, workload), calls_of(entered(workload.ready()))
        allocations = _allocations(backend, workload.ready())
    return Profile(stacks=stacks, calls=calls, allocations=allocations, timeline=timeline(launches))


def timeline(launches: Sequence[Launch]) -> tuple[tuple[str, float, float], ...]:
    ordered = sorted(launches, key=lambda launch: launch.start_ns)[:MAX_LAUNCHES]
    return tuple(
        (kernel.name[:MAX_TEXT], (start - ordered[0].start_ns) / 1e3, (end - start) / 1e3)
        for start, end, kernel, *_ in ordered
    )


def _timed(call: Call) -> tuple[Any, float]:
    """Its frame marks the part of a stack that is the case's."""
    start = time.perf_counter()
    return call(), time.perf_counter() - start


def _repeat(backend: Backend, workload: Workload, seconds: float) -> list[float]:
    times: list[float] = []
    end = time.perf_counter() + seconds
    while not times or time.perf_counter() < end:
        output, taken = _timed(workload.ready())
        backend.wait(output)
        times.append(taken)
    return times


def _stacks(backend: Backend, workload: Workload) -> tuple[Stack, ...]:
    host_us = median(_repeat(backend, workload, TIMING_S)) * 1e6
    weights: Weights = defaultdict(float)
    with sampling_stacks(weights, _timed.__code__):
        _repeat(backend, workload, SAMPLING_S)
    return stacks_of(weights, host_us)


@contextmanager
def sampling_stacks(
    weights: Weights, below: CodeType | None = None, interval_s: float = INTERVAL_S
) -> Iterator[None]:
    """Add the main thread's time to `weights`. Unlike tracing, it slows no small function."""
    last, sampling = time.perf_counter(), True

    def sample(number: int, frame: FrameType | None) -> None:
        nonlocal last
        # A signal waits for C code to return, so a sample stands for all the time since the last.
        waited, codes = time.perf_counter() - last, []
        while frame and frame.f_code is not below:
            codes.append(frame.f_code)
            frame = frame.f_back
        if frame or not below:
            weights[tuple(codes)] += waited
        last = time.perf_counter()
        if sampling:
            signal.setitimer(signal.ITIMER_REAL, interval_s)

    previous = signal.signal(signal.SIGALRM, sample)
    signal.siginterrupt(signal.SIGALRM, False)
    signal.setitimer(signal.ITIMER_REAL, interval_s)
    try:
        yield
    finally:
        sampling = False
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(signal.SIGALRM, previous)


def stacks_of(weights: Weights, host_us: float) -> tuple[Stack, ...]:
    """A stack's time is its share of the samples, times how long an unsampled call takes."""
    shares: dict[Any, float] = defaultdict(float)
    for codes, weight in weights.items():
        frames = tuple(filter(None, map(frame_of, reversed(codes))))
        shares[frames[:MAX_DEPTH]] += weight
    total = sum(shares.values())
    largest = sorted(shares.items(), key=lambda each: -each[1])[:MAX_STACKS]
    return tuple(Stack(frames=k, time_us=round(v / total * host_us, 3)) for k, v in largest if k)


def calls_of(entries: Sequence[Any]) -> dict[str, int]:
    counts = Counter[str]()
    for entry in entries:
        if frame := frame_of(entry.code):
            counts[str(frame)] += entry.callcount
    return dict(counts.most_common(MAX_FUNCTIONS))


def _allocations(backend: Backend, call: Call) -> tuple[Allocation, ...]:
    """For each line, the most that one pass over it held, or all that its passes kept."""
    lines: list[tuple[CodeType, int]] = []

    def marked(mark: Callable[[], None]) -> None:
        def trace(frame: FrameType, event: str, argument: Any) -> Any:
            if event == "call":  # The lines of a function that another answers for change nothing.
                return trace if _accountable(frame) is frame else None
            at: FrameType | None = frame.f_back if event == "return" else frame
            if (at := _accountable(at)) and len(lines) < MAX_LINES:
                place = at.f_code, at.f_lineno
                if lines[-1:] != [place] or at is frame:
                    lines.append(place)
                    mark()
            return trace

        previous = sys.gettrace()
        sys.settrace(trace)
        try:
            output = call()  # kept until the tracing ends
        finally:
            sys.settrace(previous)
        del output

    most: Counter[tuple[CodeType, int]] = Counter()
    kept: Counter[tuple[CodeType, int]] = Counter()
    stretches = backend.memory_between_marks(marked)
    for place, (peak, net) in zip(lines, stretches, strict=False):
        most[place], kept[place] = max(most[place], peak), kept[place] + net
    return tuple(
        Allocation(
            frame=frame,
            line=line,
            source=linecache.getline(code.co_filename, line).strip()[:MAX_TEXT],
            bytes=size,
        )
        for (code, line), size in (most | kept).most_common(MAX_ALLOCATIONS)
        if (frame := frame_of(code))
    )


def _accountable(innermost: FrameType | None) -> FrameType | None:
    """The innermost frame of the measured commit or, if it has none, of any code but ours."""
    other, frame = None, innermost
    while frame and frame.f_code is not _allocations.__code__:
        if named := frame_of(frame.f_code):
            if named.own:
                return frame
            other = other or frame
        frame = frame.f_back
    return other
