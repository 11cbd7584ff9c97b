"""A trace of kernels or operators, and the figures that are drawn from it."""

from bisect import bisect_right
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from statistics import fmean, median_low
from typing import NamedTuple

from nightbench.records.results import Kernel, trimmed_mean


class Launch(NamedTuple):
    start_ns: int
    end_ns: int
    kernel: Kernel  # without its time and its number of launches
    bytes_to_host: int = 0
    bytes_from_host: int = 0
    correlation: int = 0  # on a GPU, the id of the host's call that queued it


@dataclass
class Traced:
    """What a device did during a stretch of a program."""

    launches: list[Launch] = field(default_factory=list)
    synchronisations: int = 0


def busy_us(launches: Iterable[Launch]) -> float:
    """For how long at least one of them was running."""
    total = reached = 0
    for start, end in sorted((launch.start_ns, launch.end_ns) for launch in launches):
        total += max(end - max(start, reached), 0)
        reached = max(reached, end)
    return total / 1e3


def outermost(launches: Iterable[Launch]) -> list[Launch]:
    """Without the operators that another one called."""
    kept: list[Launch] = []
    for launch in sorted(launches, key=lambda each: (each.start_ns, -each.end_ns)):
        if not kept or launch.end_ns > kept[-1].end_ns:
            kept.append(launch)
    return kept


def between_marks(
    marks_ns: Sequence[int], queued: Iterable[tuple[int, Launch]], waits_ns: Iterable[int] = ()
) -> list[Traced]:
    """From each mark to the next. Each launch comes with the moment at which it was queued."""
    stretches = [Traced() for _ in range(len(marks_ns) + 1)]
    for moment, launch in queued:
        stretches[bisect_right(marks_ns, moment)].launches.append(launch)
    for moment in waits_ns:
        stretches[bisect_right(marks_ns, moment)].synchronisations += 1
    return stretches[1:-1]


def copied(traces: Sequence[Sequence[Launch]], calls: int = 1) -> dict[str, int]:
    """A result's bytes to and from the host, from traces of `calls` calls each."""
    return {
        key: median_low(sum(getattr(launch, key) for launch in trace) for trace in traces) // calls
        for key in ("bytes_to_host", "bytes_from_host")
    }


def per_call(traces: Sequence[Sequence[Launch]], calls: int = 1) -> dict[str, object]:
    """A result's `launches` and `kernels`, from traces of `calls` calls each."""
    times: dict[Kernel, list[float]] = defaultdict(lambda: [0.0] * len(traces))
    counts: Counter[Kernel] = Counter()
    for n, trace in enumerate(traces):
        for launch in trace:
            times[launch.kernel][n] += (launch.end_ns - launch.start_ns) / 1e3 / calls
            counts[launch.kernel] += 1
    kernels = [
        replace(
            kernel,
            time_us=round(trimmed_mean(each) or fmean(each), 4),
            launches=max(round(counts[kernel] / len(traces) / calls), 1),
        )
        for kernel, each in times.items()
    ]
    return {
        "launches": round(median_low(map(len, traces)) / calls),
        "kernels": tuple(sorted(kernels, key=lambda kernel: -kernel.time_us)),
    }
