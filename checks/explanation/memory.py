"""Statements about more memory: the lines that allocate it, or the buffers that XLA plans."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from nightbench.checks.explanation import line_pairs
from nightbench.checks.explanation.side import Side
from nightbench.checks.explanation.statements import LEAST_SHARE, MAX_CAUSES, place, stated
from nightbench.records.explanations import Allocation, Cause, Statement
from nightbench.records.quantities import quantity

MAX_SOURCE, MAX_SHAPES = 80, 2


def statements(old: Side, new: Side, change: float) -> list[Statement]:
    planned = any(each.shape for each in new.allocations)
    found = (_buffers if planned else _lines)(old.allocations, new.allocations)
    large = (each for each in found if (each.amount or 0) >= LEAST_SHARE * change)
    kept = sorted(large, key=lambda each: -(each.amount or 0))[:MAX_CAUSES]
    rest = change - sum(each.amount or 0 for each in kept)
    if abs(rest) < LEAST_SHARE * change:
        return kept
    where = "in other buffers, or between them" if planned else "not accounted for by any line"
    text = f"{quantity(abs(rest), 'bytes')} is {where if rest > 0 else 'saved elsewhere'}"
    return [*kept, Statement(cause=Cause.REST, text=text, amount=rest)]


def _lines(old: Sequence[Allocation], new: Sequence[Allocation]) -> Iterator[Statement]:
    for rise in line_pairs.rises(old, new, lambda each: each.bytes):
        size = quantity(rise.more, "bytes") + " more" * bool(rise.before)
        text = f"{place(rise.line)} allocates {size} ({rise.line.source[:MAX_SOURCE]})"
        yield stated(Cause.MEMORY, text, rise.more, rise.line)


class _More(NamedTuple):
    """The added buffers of one kind."""

    line: Allocation  # that has the most of them
    buffers: int
    at_line: int
    bytes_each: int


def _buffers(old: Sequence[Allocation], new: Sequence[Allocation]) -> Iterator[Statement]:
    """Buffers are compared by kind first, since a fusion may come to count for another line."""
    before, by_line = _by_kind(old), defaultdict(list)
    for kind, after in _by_kind(new).items():
        more = sum(each.buffers for each in after) - sum(each.buffers for each in before[kind])
        if more > 0:
            rise = line_pairs.rises(before[kind], after, lambda each: each.buffers)[0]
            by_line[place(rise.line)].append(_More(rise.line, more, min(rise.more, more), kind[1]))
    return map(_of_one_line, by_line.values())


def _of_one_line(kinds: Sequence[_More]) -> Statement:
    amount = sum(each.buffers * each.bytes_each for each in kinds)
    at_line = sum(each.at_line * each.bytes_each for each in kinds)
    largest = sorted(kinds, key=lambda each: -each.buffers * each.bytes_each)[:MAX_SHAPES]
    shapes = ", ".join(f"{each.buffers:,} × {each.line.shape}" for each in largest)
    line, what = kinds[0].line, f"{quantity(amount, 'bytes')} more in buffers ({shapes})"
    if not line.line:
        text = f"XLA keeps {what}"
    elif at_line == amount:
        text = f"{place(line)} keeps {what}"
    else:
        text = f"XLA keeps {what}, {quantity(at_line, 'bytes')} of it for {place(line)}"
    return stated(Cause.MEMORY, text, amount, line)


def _by_kind(allocations: Sequence[Allocation]) -> dict[tuple[str, int], list[Allocation]]:
    """By dtype and size, which neither a transpose nor a reshape changes."""
    kinds = defaultdict(list)
    for each in allocations:
        if each.buffers:
            kinds[each.shape.partition("[")[0], each.bytes // each.buffers].append(each)
    return kinds
