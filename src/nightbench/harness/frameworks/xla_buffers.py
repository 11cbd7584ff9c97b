"""Reads XLA's plan for the memory of a computation, from the text that it dumps."""

import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

# The files, functions and lines that made an instruction, the innermost first.
Stack = tuple[tuple[str, str, int], ...]

_ALLOCATION = re.compile(r"^allocation \d+: (.*)((?:\n value: .*)*)", re.MULTILINE)
# instruction, index within its tuple, size, offset, shape
_VALUE = re.compile(r"<\d+ ([^\s{]+)(\{.*?\})? .*?\(size=(\d+),offset=(\d+)\): (\w+\[.*?\])")
# instruction with index, first step, last step
_LIVE_RANGE = re.compile(r"^ +(\S+\{.*?\}):(\d+)-(\d+)", re.MULTILINE)
_INSTRUCTION = re.compile(r"^ +(?:ROOT )?%?(\S+) = (.*)", re.MULTILINE)
_COMPUTATION = re.compile(r"^%?(\S+) \(.*\{\n((?: .*\n)*)", re.MULTILINE)
# How far to look among its operands for the source of an instruction that has none.
MAX_HOPS = 4


class Buffer(NamedTuple):
    shape: str
    bytes: int
    stack: Stack


class _Value(NamedTuple):
    instruction: str
    shape: str
    bytes: int
    offset: int
    steps: range  # of the schedule, in which it is live


def at_peak(hlo: str, dump: Path) -> list[Buffer]:
    """The outputs, and the temporary buffers that are live when they take the most memory.

    `hlo` is the text of the optimised module.
    """
    module = hlo.split(maxsplit=2)[1].rstrip(",")
    # An older XLA has the live ranges in the file of the assignment.
    parts = (dump.glob(f"*.{module}.*-{name}.txt") for name in ("buffer-assignment", "live-range"))
    plan = "\n".join(path.read_text() for paths in parts for path in sorted(paths)[-1:])
    live = {name: range(int(a), int(b) + 1) for name, a, b in _LIVE_RANGE.findall(plan)}
    kept: list[_Value] = []
    for kind, listed in _ALLOCATION.findall(plan):
        values = [
            _Value(name, shape, int(size), int(offset), live[key])
            for name, index, size, offset, shape in _VALUE.findall(listed)
            if (key := name + (index or "{}")) in live
        ]
        if values and "preallocated-temp" in kind:
            kept += _fullest(values)
        elif values and "maybe-live-out" in kind:
            kept.append(max(values, key=lambda value: value.steps.stop))
    sources = _Sources(hlo)
    return [Buffer(each.shape, each.bytes, sources.of(each.instruction)) for each in kept]


def _fullest(values: Sequence[_Value]) -> list[_Value]:
    """Values that share an offset at one step are one buffer, which is updated in place."""

    def live_at(step: int) -> list[_Value]:
        return list({each.offset: each for each in values if step in each.steps}.values())

    candidates = map(live_at, sorted({each.steps.start for each in values}))
    return max(candidates, key=lambda live: sum(each.bytes for each in live))


class _Sources:
    """Where the instructions of a module come from."""

    def __init__(self, hlo: str) -> None:
        self._instructions = dict(_INSTRUCTION.findall(hlo))
        self._computations = dict(_COMPUTATION.findall(hlo))
        self._files, self._functions, self._locations, self._frames = (
            _table(hlo, title)
            for title in ("FileNames", "FunctionNames", "FileLocations", "StackFrames")
        )

    def of(self, instruction: str) -> Stack:
        """A fusion or a copy may have no source. It gets that of its parts, or of its input."""
        for _ in range(MAX_HOPS):
            text = self._instructions.get(instruction, "")
            fused = re.search(r"calls=%?([^\s,]+)", text)
            parts = self._computations.get(fused[1], "").splitlines() if fused else []
            if stack := next(filter(None, map(self._stack, (text, *reversed(parts)))), ()):
                return stack
            if not (operand := re.search(r"%([^\s,)]+)", text)):
                break
            instruction = operand[1]
        return ()

    def _stack(self, text: str) -> Stack:
        if older := re.search(r'source_file="(.*?)" source_line=(\d+)', text):
            return ((older[1], "", int(older[2])),)
        found = re.search(r"stack_frame_id=(\d+)", text)
        return tuple(self._outwards(int(found[1]))) if found else ()

    def _outwards(self, frame: int) -> Iterator[tuple[str, str, int]]:
        # The first frame has no parent, so it shows by how much XLA misprints the parents' ids.
        shift = _field(self._frames[1], "parent_frame_id") if self._frames else 0
        while frame in self._frames:
            location = self._locations[_field(self._frames[frame], "file_location_id")]
            yield (
                self._files[_field(location, "file_name_id")].strip('"'),
                self._functions[_field(location, "function_name_id")].strip('"'),
                _field(location, "line"),
            )
            frame = min(_field(self._frames[frame], "parent_frame_id") - shift, frame - 1)


def _table(hlo: str, title: str) -> Mapping[int, str]:
    found = re.search(rf"^{title}\n((?:\d+ .*\n)*)", hlo, re.MULTILINE)
    rows = (row.split(" ", 1) for row in found[1].splitlines()) if found else ()
    return {int(number): text for number, text in rows}


def _field(row: str, name: str) -> int:
    found = re.search(rf"\b{name}=(\d+)", row)
    return int(found[1]) if found else 0
