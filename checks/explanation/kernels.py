"""Statements about kernels, or about a CPU's operators."""

from collections.abc import Iterator, Sequence

from nightbench.checks.explanation import counts, line_pairs, machine_code
from nightbench.checks.explanation.kernel_pairs import is_copy, short_name, stem
from nightbench.checks.explanation.side import Side
from nightbench.checks.explanation.statements import LEAST_SHARE, duration, place, stated
from nightbench.records.explanations import Cause, KernelPair, LineCounts, Statement
from nightbench.records.quantities import quantity
from nightbench.records.results import Kernel

MAX_DETAILS = 3
# What may have changed about a launch, the most telling first.
_SHAPE = {
    "launches": "launches",
    "config": "autotuned",
    "spills": "spills",
    "registers": "registers",
    "local_memory_bytes": "local memory",
    "grid": "grid",
    "block": "block",
    "shared_memory_bytes": "shared memory",
}


def statements(old: Side, new: Side, pairs: Sequence[KernelPair], change: float) -> list[Statement]:
    """Those that add the most time, and then the largest that is gone."""
    large = [pair for pair in pairs if pair.added_us >= LEAST_SHARE * change]
    gone = [pair for pair in pairs if not pair.after and -pair.added_us >= LEAST_SHARE * change]
    return [statement(old, new, pair) for pair in (*large, *gone[-1:])]


def cause(pair: KernelPair) -> Cause:
    if not (pair.before and pair.after):
        copy = pair.after and is_copy(pair.after)
        return (
            Cause.HOST_COPY if copy else Cause.ADDED_KERNEL if pair.after else Cause.REMOVED_KERNEL
        )
    same = stem(pair.before.name) == stem(pair.after.name)
    return Cause.SLOWER_KERNEL if same else Cause.REPLACED_KERNEL


def statement(old: Side, new: Side, pair: KernelPair) -> Statement:
    before, after, amount = pair.before, pair.after, pair.added_us
    if not after:
        assert before
        text = f"{short_name(before)} is gone, which saves {duration(before.time_us)}"
        return Statement(cause=Cause.REMOVED_KERNEL, text=text, amount=amount)
    if is_copy(after) and (copied := counts.risen(old, new, counts.COPIES[after.name])):
        return counts.statement(copied, amount)
    is_same = cause(pair) == Cause.SLOWER_KERNEL
    more_often = not (before and is_same) or after.launches > before.launches
    line = _launcher(old, new, after) if more_often else None
    name = short_name(after) + (f" at {place(line)}" if line else "")
    if not before:
        times = f" in {after.launches:,} launches" if after.launches > 1 else ""
        return stated(cause(pair), f"the new {name} takes {duration(amount)}{times}", amount, line)
    text = f"{name} takes {duration(abs(amount))} {'longer' if amount > 0 else 'less'}"
    if not is_same:
        former = short_name(before)
        text += f" than {'its former variant' if former == short_name(after) else former} did"
    code = machine_code.changes(old.opcodes.get(before.name, {}), new.opcodes.get(after.name, {}))
    if details := [*code, *_shape_changes(before, after)][:MAX_DETAILS]:
        text += f" ({', '.join(details)})"
    return stated(cause(pair), text, amount, line)


def _launcher(old: Side, new: Side, kernel: Kernel) -> LineCounts | None:
    """The line with the most new launches of it."""

    def launches(line: LineCounts) -> int:
        return sum(n for name, n in line.kernels.items() if stem(name) == stem(kernel.name))

    return next((each.line for each in line_pairs.rises(old.lines, new.lines, launches)), None)


def _shape_changes(before: Kernel, after: Kernel) -> Iterator[str]:
    def shown(key: str, value: object) -> str:
        if isinstance(value, tuple):
            return "×".join(map(str, value)).removesuffix("×1").removesuffix("×1")
        return quantity(value, "bytes") if isinstance(value, int) and "bytes" in key else str(value)

    for key, title in _SHAPE.items():
        old, new = getattr(before, key), getattr(after, key)
        if key == "config" and old and new:  # Only the settings that differ.
            old, new = (
                ", ".join(s for s in a.split(", ") if s not in b.split(", "))
                for a, b in ((old, new), (new, old))
            )
        if old != new and None not in (old, new):
            yield f"{title} {shown(key, old)} to {shown(key, new)}"
