"""A profile as a trace in Chrome's JSON format, which Perfetto opens."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from nightbench.checks.explanation.side import Side
from nightbench.records.explanations import Frame

Event = dict[str, Any]
LAUNCHES, HOST = 1, 2
TITLES = {LAUNCHES: "Kernels or operators of one call", HOST: "Host time per call, summed by stack"}


def trace_of(side: Side) -> dict[str, list[Event]]:
    timelines = [p.timeline for clock in ("device", "wall") for p in side.profiles(clock)]
    names = [
        {"ph": "M", "name": "process_name", "pid": pid, "args": {"name": title}}
        for pid, title in TITLES.items()
    ]
    launches = _launches(next(filter(None, timelines), ()))
    return {"traceEvents": [*names, *launches, *_flame(side.stacks, 0)]}


def _launches(timeline: Sequence[tuple[str, float, float]]) -> Iterator[Event]:
    """Those that overlap go on tracks of their own, since a track's slices must nest."""
    free_at: list[float] = []
    for name, start, duration in timeline:
        track = next((n for n, end in enumerate(free_at) if end <= start), len(free_at))
        free_at[track : track + 1] = [start + duration]
        yield _slice(name, LAUNCHES, track + 1, round(start * 1e3), round(duration * 1e3))


def _flame(stacks: Mapping[tuple[Frame, ...], float], start_ns: int) -> Iterator[Event]:
    callees: dict[Frame, dict[tuple[Frame, ...], float]] = defaultdict(dict)
    for frames, time in stacks.items():
        if frames:
            callees[frames[0]][frames[1:]] = time
    for frame, below in sorted(callees.items(), key=lambda each: str(each[0])):
        duration_ns = sum(round(time * 1e3) for time in below.values())
        yield _slice(str(frame), HOST, 1, start_ns, duration_ns)
        yield from _flame(below, start_ns)
        start_ns += duration_ns


def _slice(name: str, pid: int, track: int, start_ns: int, duration_ns: int) -> Event:
    times = {"ts": start_ns / 1e3, "dur": duration_ns / 1e3}
    return {"ph": "X", "name": name, "pid": pid, "tid": track, **times}
