"""Compares the profiles of two commits. Each statement is a measured difference, and no guess."""

from collections.abc import Sequence
from dataclasses import replace

from nightbench.checks.explanation import host, kernel_pairs, kernels, memory
from nightbench.checks.explanation.output_change import output_change
from nightbench.checks.explanation.side import Side
from nightbench.checks.explanation.statements import LEAST_SHARE, MAX_CAUSES, MOST_SHARE, duration
from nightbench.records.explanations import (
    ERRORS,
    Cause,
    ChangedFile,
    Explanation,
    KernelPair,
    StackPair,
    Statement,
)
from nightbench.records.metrics import Metric
from nightbench.records.programs import OF_SERVER
from nightbench.records.results import Status

# On a GPU, kernels explain a wall time only if they fill so much of it. Otherwise they run while
# the host is busy anyway.
GPU_BOUND = 0.6
# A smaller share of the change is not worth a remainder, nor of a server's load a cause.
NEGLIGIBLE = 0.02
MAX_KERNELS, MAX_STACKS, MAX_FILES, MAX_NAME = 200, 25, 50, 300


def explain(old: Side, new: Side, clock: str, metric: Metric, of_package: bool) -> Explanation:
    """`of_package` says that the cause lies in a library, so that its functions are named."""
    if wrong := new.wrong:
        text = str(wrong.details.get(ERRORS) or wrong.reason)
        return Explanation(statements=(Statement(cause=Cause.ERRORS, text=text),))
    before, after = old.value(clock, metric), new.value(clock, metric)
    if before is None or after is None:
        reason = next((r.reason for r in (*new.results, *old.results) if r.status != Status.OK), "")
        return Explanation(note=f"the profiled case gave no value: {reason[:200]}".strip(": "))
    pairs = kernel_pairs.matched(old.kernels, new.kernels)
    if any(OF_SERVER in each.details for each in new.results):
        return _of_server(old, new, pairs, before, after)
    if after <= before:
        statements = []
    elif metric == Metric.PEAK_MEMORY:
        statements = memory.statements(old, new, after - before)
    elif metric.spec.timed:
        statements = _time(old, new, kernel_pairs.merged(pairs), clock, (before, after), of_package)
    else:
        others = [p for p in pairs if kernels.cause(p) != Cause.SLOWER_KERNEL][:MAX_CAUSES]
        statements = [replace(kernels.statement(old, new, p), amount=None) for p in others]
    return Explanation(
        statements=tuple(statements),
        before=before,
        after=after,
        kernels=tuple(map(_trimmed, _largest(pairs))),
        stacks=_stack_pairs(old, new),
        output_change=output_change(*([p.output for p in s.profiles("wall")] for s in (old, new))),
        note="" if after > before else "it was no worse in the profiled processes",
    )


def shows(old: Side, new: Side, ratio: float) -> bool:
    """Whether their wall times, if they have any, differ by half to twice a confirmed slowdown."""
    before, after = (side.value("wall", Metric.VALUE) for side in (old, new))
    return not (before and after) or ratio**0.5 <= after / before <= ratio**2


def with_files(explanation: Explanation, files: Sequence[ChangedFile], *sides: Side) -> Explanation:
    """Those on the profiled path come first, and then the ones with the largest changes."""
    ran = {name.rpartition(" (")[2][:-1] for side in sides for name in side.calls}
    marked = [replace(each, profiled=each.path in ran) for each in files]
    marked.sort(key=lambda f: (not f.profiled, -(f.added or 0) - (f.removed or 0), f.path))
    return replace(
        explanation, files=tuple(marked[:MAX_FILES]), more_files=max(len(marked) - MAX_FILES, 0)
    )


def _time(
    old: Side,
    new: Side,
    pairs: Sequence[KernelPair],
    clock: str,
    times: tuple[float, float],
    of_package: bool,
) -> list[Statement]:
    change, in_kernels = times[1] - times[0], sum(pair.added_us for pair in pairs)
    busy_us = new.value("device", Metric.VALUE)
    causes = kernels.statements(old, new, pairs, change)
    if busy_us is None:
        # A function tells more than many small operators. And on a busy CPU, their threads may
        # have waited while they were traced.
        named_us = sum(each.amount or 0 for each in causes)
        are_kernels_telling = named_us >= MOST_SHARE * change and in_kernels <= change / MOST_SHARE
    else:
        are_kernels_telling = busy_us >= GPU_BOUND * times[1]
    if clock == "device" or (causes and in_kernels >= MOST_SHARE * change and are_kernels_telling):
        if clock == "wall":
            causes = host.beside_kernels(old, new, causes, change)
        noun = "operators" if busy_us is None else "kernels"
        outside = "from less overlap" if clock == "device" else f"outside the {noun}"
        return _with_rest(causes, change, in_kernels, f"in other {noun}", outside)
    causes = host.statements(old, new, change, of_package)
    if busy_us is None and not causes:
        # A CPU's operators run within the functions, so they are named only in place of those.
        causes = [kernels.statement(old, new, pair) for pair in pairs if not pair.before]
    on_host = sum(new.stacks.values()) - sum(old.stacks.values())
    return _with_rest(causes, change, on_host, "in other functions", "not accounted for")


def _with_rest(
    causes: Sequence[Statement], change: float, profiled: float, within: str, beyond: str
) -> list[Statement]:
    """The first causes, and the net remainder, which is `within` the profiled time or `beyond`."""
    kept = list(causes[:MAX_CAUSES])
    rest, unprofiled = change - sum(each.amount or 0 for each in kept), change - profiled
    if rest <= -LEAST_SHARE * change:
        text = f"{duration(-rest)} is saved elsewhere"
    elif rest < NEGLIGIBLE * change:
        return kept
    else:
        share = unprofiled / rest
        where = beyond if share > MOST_SHARE else within
        is_split = LEAST_SHARE < share < 1 - LEAST_SHARE
        text = f"{duration(rest)} is {'mostly ' * is_split}{where}"
    return [*kept, Statement(cause=Cause.REST, text=text, amount=rest)]


def _of_server(
    old: Side, new: Side, pairs: Sequence[KernelPair], before: float, after: float
) -> Explanation:
    """Its kernels are those of the whole load, so their times are no parts of a latency."""
    total = sum(pair.before.time_us for pair in pairs if pair.before)
    large = [pair for pair in pairs if pair.added_us >= NEGLIGIBLE * total][:MAX_CAUSES]
    statements = (
        replace(each, text=f"over the whole load, {each.text}", amount=None)
        for each in (kernels.statement(old, new, pair) for pair in large)
    )
    return Explanation(
        statements=tuple(statements),
        before=before,
        after=after,
        kernels=tuple(map(_trimmed, _largest(pairs))),
        note="" if large else "the server's kernels take as long as before",
    )


def _largest(pairs: Sequence[KernelPair]) -> list[KernelPair]:
    kept = set(sorted(pairs, key=lambda pair: -abs(pair.added_us))[:MAX_KERNELS])
    return [pair for pair in pairs if pair in kept]


def _trimmed(pair: KernelPair) -> KernelPair:
    before, after = (k and replace(k, name=k.name[:MAX_NAME]) for k in (pair.before, pair.after))
    return KernelPair(before=before, after=after)


def _stack_pairs(old: Side, new: Side) -> tuple[StackPair, ...]:
    pairs = [
        StackPair(
            frames=tuple(map(str, frames)),
            before_us=old.stacks.get(frames, 0),
            after_us=new.stacks.get(frames, 0),
        )
        for frames in old.stacks | new.stacks
    ]
    pairs.sort(key=lambda pair: -abs(pair.after_us - pair.before_us))
    return tuple(sorted(pairs[:MAX_STACKS], key=lambda pair: pair.before_us - pair.after_us))
