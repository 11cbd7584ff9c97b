"""Attributes a call's memory, launches, copies and synchronisations to the lines that make them."""

import linecache
import sys
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from types import FrameType
from typing import Any, NamedTuple

from nightbench.harness.clocks import Call, Marked, Workload
from nightbench.harness.clocks.launches import Traced, copied
from nightbench.harness.frameworks.base import Backend
from nightbench.harness.frameworks.xla_buffers import Buffer
from nightbench.harness.measuring.frames import frame_of, named
from nightbench.records.explanations import Allocation, Frame, LineCounts

# The bounds on the lines that are followed, and on a profile's size.
MAX_MARKS, MAX_LINES, MAX_TEXT = 100_000, 500, 300
# Stands for the line of a buffer that XLA has added of its own accord.
COMPILER = Frame(function="", file="")


class Place(NamedTuple):
    frame: Frame
    filename: str
    line: int

    def fields(self) -> dict[str, Any]:
        """Those of a SourceLine."""
        source = linecache.getline(self.filename, self.line).strip()[:MAX_TEXT]
        return {"frame": self.frame, "line": self.line, "source": source}


def allocations(backend: Backend, call: Call) -> Iterator[Allocation]:
    """For each line, the most that one pass over it held, or all that its passes kept."""
    if buffers := backend.planned_buffers(call):
        yield from _planned(buffers)
        return
    tracer = _Tracer(call)
    stretches = backend.memory_between_marks(tracer.run)
    most: Counter[Place] = Counter()
    kept: Counter[Place] = Counter()
    for place, (peak, net) in zip(tracer.places, stretches, strict=False):
        most[place], kept[place] = max(most[place], peak), kept[place] + net
    for place, size in (most | kept).most_common(MAX_LINES):
        yield Allocation(**place.fields(), bytes=size)


def _planned(buffers: Sequence[Buffer]) -> Iterator[Allocation]:
    sizes: dict[tuple[Place, str], list[int]] = defaultdict(list)
    for buffer in buffers:
        frames = ((named(file, function), file, line) for file, function, line in buffer.stack)
        places = [Place(frame, file, line) for frame, file, line in frames if frame]
        own = [place for place in places if place.frame.own]
        sizes[(own or places or [Place(COMPILER, "", 0)])[0], buffer.shape].append(buffer.bytes)
    for (place, shape), each in sorted(sizes.items(), key=lambda pair: -sum(pair[1]))[:MAX_LINES]:
        yield Allocation(**place.fields(), bytes=sum(each), shape=shape, buffers=len(each))


def work(
    between_marks: Callable[[Marked], list[Traced]], workload: Workload
) -> Iterator[LineCounts]:
    """Of the measured commit's own lines."""
    tracer = _Tracer(workload.ready())
    stretches = between_marks(tracer.run)
    totals: dict[Place, Traced] = defaultdict(Traced)
    for place, stretch in zip(tracer.places, stretches, strict=False):
        if place.frame.own and (stretch.launches or stretch.synchronisations):
            totals[place].launches += stretch.launches
            totals[place].synchronisations += stretch.synchronisations
    for place, total in list(totals.items())[:MAX_LINES]:
        counts = {"launches": len(total.launches), "synchronisations": total.synchronisations}
        yield LineCounts(
            **place.fields(),
            counts={name: n for name, n in (counts | copied([total.launches])).items() if n},
            kernels=dict(Counter(launch.kernel.name for launch in total.launches)),
        )


class _Tracer:
    """Sets a mark wherever another line takes over, and one at the end."""

    def __init__(self, call: Call) -> None:
        self._call = call
        self.places: list[Place] = []  # one for each mark but the last

    def run(self, mark: Callable[[], None]) -> Any:
        """Returns the call's output, so that freeing it counts for no line."""
        marks, in_own_code = 0, False

        def trace(frame: FrameType, event: str, argument: Any) -> Any:
            nonlocal marks, in_own_code
            if marks > MAX_MARKS:
                return None
            if event == "call":  # The lines of a function that another answers for change nothing.
                name = frame_of(frame.f_code)
                return trace if name and (name.own or not in_own_code) else None
            place = place_of(frame.f_back if event == "return" else frame, _Tracer.run)
            in_own_code = bool(place and place.frame.own)
            if place and (event != "return" or self.places[-1:] != [place]):
                marks += 1
                self.places += [place] * (marks <= MAX_MARKS)
                mark()
            return trace

        previous = sys.gettrace()
        sys.settrace(trace)
        try:
            output = self._call()
        finally:
            sys.settrace(previous)
        mark()
        return output


def place_of(innermost: FrameType | None, below: Callable[..., object]) -> Place | None:
    """The innermost line of the measured commit or, if it has none, of any code but ours.

    It looks no further out than the function `below`.
    """
    other, frame = None, innermost
    while frame and frame.f_code is not below.__code__:
        if (name := frame_of(frame.f_code)) and (name.own or not other):
            other = Place(name, frame.f_code.co_filename, frame.f_lineno or 0)
            if name.own:
                break
        frame = frame.f_back
    return other
