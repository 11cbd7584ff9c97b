"""Profiles one case, for an explanation. These calls come after those that are timed."""

import signal
import time
import traceback
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from statistics import median
from types import CodeType, FrameType
from typing import Any, TypeVar

from nightbench.harness.clocks import Call, Workload
from nightbench.harness.clocks.launches import Launch
from nightbench.harness.devices import disassembly
from nightbench.harness.frameworks import triton_launches
from nightbench.harness.frameworks.base import Backend
from nightbench.harness.measuring import compilations, lines
from nightbench.harness.measuring.counts import entered
from nightbench.harness.measuring.frames import bytecode, frame_of, named
from nightbench.records.explanations import LineCounts, Profile, Stack

INTERVAL_S, SAMPLING_S, TIMING_S = 0.0002, 0.4, 0.1
# The bounds on a profile's size.
MAX_STACKS, MAX_DEPTH, MAX_FUNCTIONS = 300, 40, 1000
MAX_LAUNCHES, MAX_DISASSEMBLED, MAX_TEXT = 5000, 20, 300

T = TypeVar("T")

# Seconds, by the stack that they were spent in, with its innermost frame first. A frame is its file
# and its function, since the code that torch.compile writes may hold constants that have no hash.
Weights = dict[tuple[tuple[str, str], ...], float]


def of_host(backend: Backend, workload: Workload, compiles: bool) -> Profile:
    """`compiles` says that its calls compile even after the warm-up."""
    on_cpu = not backend.device.is_gpu
    operators = backend.operators(workload, 2) if on_cpu else None
    with backend.one_thread():
        stacks, entries = _stacks(backend, workload), entered(workload.ready())
        allocations = _optional(lambda: lines.allocations(backend, workload.ready()))
        counted: tuple[LineCounts, ...] = ()
        if operators:
            counted += _optional(lambda: lines.work(backend.operators_between_marks, workload))
        if compiles:
            counted += _optional(lambda: compilations.by_line(workload.ready()))
    return Profile(
        stacks=stacks,
        calls=calls_of(entries),
        bytecode=bytecode_of(entries),
        allocations=allocations,
        lines=counted,
        timeline=timeline(operators or ()),
    )


def of_device(backend: Backend, workload: Workload, launches: Sequence[Launch]) -> Profile:
    with backend.one_thread():
        counted = _optional(lambda: lines.work(backend.device.work_between_marks, workload))
    opcodes = dict(_optional(lambda: _opcodes(backend, workload, launches)))
    return Profile(lines=counted, opcodes=opcodes, timeline=timeline(launches))


def _optional(find: Callable[[], Iterable[T]]) -> tuple[T, ...]:
    """For a detail that rests on a framework's internals. A case must not fail for lack of it."""
    try:
        return tuple(find())
    except Exception:
        traceback.print_exc()
        return ()


def _opcodes(
    backend: Backend, workload: Workload, launches: Sequence[Launch]
) -> Iterator[tuple[str, Mapping[str, int]]]:
    """Of the kernels that take longest, with the variants of one name added up."""
    cubins = defaultdict(set)
    for each in triton_launches.launched_by(workload.ready):
        if each.digest:
            cubins[each.name].add(each.compiled.asm["cubin"])
    backend.wait(None)
    times: Counter[str] = Counter()
    for launch in launches:
        times[launch.kernel.name] += launch.end_ns - launch.start_ns
    for name, _ in times.most_common(MAX_DISASSEMBLED):
        of_triton = sum(map(disassembly.of_cubin, cubins[name]), Counter[str]())
        if found := of_triton or backend.device.opcodes(name):
            yield name, dict(found)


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
            codes.append((frame.f_code.co_filename, frame.f_code.co_qualname))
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
        frames = tuple(filter(None, (named(*each) for each in reversed(codes))))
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


def bytecode_of(entries: Sequence[Any]) -> dict[str, str]:
    frames = ((frame_of(entry.code), entry.code) for entry in entries)
    own = [(str(frame), bytecode(code)) for frame, code in frames if frame and frame.own]
    return dict(sorted(own)[:MAX_FUNCTIONS])
