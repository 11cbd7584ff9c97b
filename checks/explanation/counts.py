"""Recompilations, synchronisations and copies that are new, and the lines that make them."""

from typing import NamedTuple

from nightbench.checks.explanation import line_pairs
from nightbench.checks.explanation.side import Side
from nightbench.checks.explanation.statements import place, stated
from nightbench.records.explanations import Cause, LineCounts, Statement
from nightbench.records.quantities import quantity

# The count of each kind of copy, by the name that a trace has for it.
COPIES = {"Memcpy DtoH": "bytes_to_host", "Memcpy HtoD": "bytes_from_host"}
# A smaller copy costs no more than the wait that comes with it.
LARGE_COPY_BYTES = 2**16


class Count(NamedTuple):
    """One of a result's counts that has risen."""

    name: str
    more: int
    # The line that has most of the rise, and how much.
    line: LineCounts | None = None
    at_line: int = 0

    @property
    def own_line(self) -> LineCounts | None:
        return self.line if self.line and self.line.frame.own else None


def risen(old: Side, new: Side, name: str) -> Count | None:
    before, after = old.count(name), new.count(name)
    if before is None or after is None or after <= before:
        return None
    for rise in line_pairs.rises(old.lines, new.lines, lambda line: line.counts.get(name, 0)):
        return Count(name, after - before, rise.line, min(rise.more, after - before))
    return Count(name, after - before)


def transfers(old: Side, new: Side) -> list[Count]:
    """The waits and the copies. A line that does both is told once."""
    copies = [count for name in COPIES.values() if (count := risen(old, new, name))]
    if not (wait := risen(old, new, "synchronisations")):
        return copies
    apart = [each for each in copies if each.line != wait.line]
    large = [each for each in copies if each.line == wait.line and each.more >= LARGE_COPY_BYTES]
    return [*(large or [wait]), *apart]


def statement(count: Count, amount: float | None = None) -> Statement:
    line = count.own_line
    subject, more = (place(line), count.at_line) if line else ("it", count.more)
    times = "once more" if more == 1 else f"{more:,} more times"
    if count.name == "compilations":
        cause, text = Cause.RECOMPILATION, f"recompiles {f'{times} ' * (more > 1)}in each call"
        if not count.line:  # It may be only in some calls.
            text = "compiles again after its warm-up"
        elif count.line.reason:
            text += f" ({count.line.reason})"
    elif count.name == "synchronisations":
        cause, text = Cause.SYNCHRONISATION, f"waits for the GPU {times} in each call"
        if more < count.more:
            text += f" ({count.more:,} with other lines)"
    else:
        way = "to" if count.name == "bytes_to_host" else "from"
        cause = Cause.HOST_COPY
        text = f"copies {quantity(more, 'bytes')} more {way} the host in each call"
    return stated(cause, f"{subject} {text}", amount, line)
