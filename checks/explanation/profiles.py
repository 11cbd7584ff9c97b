"""Compares the profiles of two commits. Each statement is a measured difference, and no guess."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from statistics import fmean
from typing import Any

from nightbench.checks.explanation import kernel_pairs
from nightbench.checks.explanation.kernel_pairs import is_copy, short_name, stem
from nightbench.checks.explanation.output_change import output_change
from nightbench.home import adapter
from nightbench.records.explanations import (
    ERRORS,
    PROFILE,
    Cause,
    ChangedFile,
    Explanation,
    Frame,
    KernelPair,
    Profile,
    StackPair,
    Statement,
)
from nightbench.records.metrics import Metric
from nightbench.records.programs import IDLE_SHARE, OF_SERVER, RANKS
from nightbench.records.quantities import quantity
from nightbench.records.results import COUNTS, Kernel, Result, Status

# A difference is stated if it is this share of the change. At most so many are, of one kind.
LEAST_SHARE, MAX_STATED = 0.1, 3
# Kernels explain a wall time if they make up so much of its change. On a GPU they must also fill
# most of that time, or else they run while the host is busy anyway.
KERNELS_SHARE, GPU_BOUND = 0.5, 0.6
MAX_KERNELS, MAX_STACKS, MAX_FILES, MAX_NAME = 200, 25, 50, 300
# A function that fetches a training loop's next batch, by its name.
LOADING = re.compile(r"(get|next|load|fetch|sample)_\w*(batch|data)|(Loader|Dataset)\w*\.__\w+__")
_SHAPE = {
    "launches": "launches",
    "grid": "grid",
    "block": "block",
    "registers": "registers",
    "spills": "spills",
    "shared_memory_bytes": "shared memory",
    "local_memory_bytes": "local memory",
    "config": "autotuned",
}


@dataclass(frozen=True)
class Side:
    """One commit's profiled results for one case and backend, from one or more processes."""

    results: Sequence[Result]

    def on(self, clock: str) -> list[Result]:
        return [r for r in self.results if r.clock == clock and r.status == Status.OK]

    def value(self, clock: str, metric: Metric) -> float | None:
        values = [v for r in self.on(clock) if (v := metric.spec.read(r)) is not None]
        # A busy host only adds time, and can add more to one process than the commit did.
        typical = min if clock == "wall" and metric.spec.timed else fmean
        return typical(values) if values else None

    def count(self, name: str) -> int | None:
        return min((n for r in self.results if (n := getattr(r, name)) is not None), default=None)

    def detail(self, clock: str, key: str) -> Any:
        return next((r.details[key] for r in self.on(clock) if key in r.details), None)

    def profiles(self, clock: str) -> list[Profile]:
        given = (r.details[PROFILE] for r in self.on(clock) if PROFILE in r.details)
        return list(map(adapter(Profile).validate_python, given))

    @property
    def wrong(self) -> Result | None:
        return next((r for r in self.results if r.status == Status.INCORRECT), None)

    @cached_property
    def kernels(self) -> list[Kernel]:
        return kernel_pairs.by_name([r.kernels for r in self.results if r.kernels])

    @cached_property
    def stacks(self) -> dict[tuple[Frame, ...], float]:
        """Those of the quickest process."""
        each_process = ({s.frames: s.time_us for s in p.stacks} for p in self.profiles("wall"))
        return min(filter(None, each_process), key=lambda times: sum(times.values()), default={})

    @cached_property
    def calls(self) -> dict[str, int]:
        return {name: n for each in self.profiles("wall") for name, n in each.calls.items()}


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
        return _of_server(pairs, before, after)
    if after <= before:
        statements = []
    elif metric == Metric.PEAK_MEMORY:
        statements = _memory(old, new, after - before)
    elif metric.spec.timed:
        statements = _time(old, new, pairs, clock, (before, after), of_package)
    else:
        others = (p for p in pairs if _cause(p) != Cause.SLOWER_KERNEL)
        statements = [replace(_kernel(p), amount=None) for p in others][:MAX_STATED]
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
    hidden = busy_us is not None and busy_us < GPU_BOUND * times[1]
    facts = [*(_waits(old, new, change) if clock == "wall" else ()), *_facts(old, new)]
    if clock == "device" or (in_kernels >= KERNELS_SHARE * change and not hidden):
        large = [pair for pair in pairs if pair.added_us >= LEAST_SHARE * change][:MAX_STATED]
        gone = [p for p in pairs if not p.after and -p.added_us >= LEAST_SHARE * change][-1:]
        stated = [_kernel(pair) for pair in (*large, *gone)]
        others = in_kernels - sum(each.amount or 0 for each in stated)
        noun = "operators" if busy_us is None else "kernels"
        outside = "from less overlap" if clock == "device" else f"outside the {noun}"
        rests = {f"in other {noun}": others, outside: change - in_kernels}
        return [*stated, *facts, *_rests(rests, change)]
    stated = _functions(old, new, change, of_package)
    on_host = sum(new.stacks.values()) - sum(old.stacks.values())
    others = on_host - sum(each.amount or 0 for each in stated)
    rests = {"in other functions": others, "not accounted for": change - on_host}
    counts = _rise(old, new, "launches", "python_calls", "c_calls")
    if counts and stated:
        stated.append(Statement(cause=Cause.HOST, text=counts))
    if busy_us is None:
        # A CPU's operators run inside those functions, so their time is not counted again.
        least_us = LEAST_SHARE * change if stated or facts else 0
        added = [pair for pair in pairs if not pair.before and pair.added_us >= least_us]
        stated += [replace(_kernel(pair), amount=None) for pair in added[:MAX_STATED]]
    return [*facts, *stated, *_rests(rests, change)]


def _rests(amounts: dict[str, float], change: float) -> list[Statement]:
    """What is left over. Where the statements exceed the change, that is said too."""
    rests = [
        Statement(cause=Cause.REST, text=f"{_us(amount)} is {where}", amount=amount)
        for where, amount in amounts.items()
        if amount >= change / 50
    ]
    if (saved := sum(amount for amount in amounts.values() if amount < 0)) <= -LEAST_SHARE * change:
        rests.append(
            Statement(cause=Cause.REST, text=f"the rest takes {_us(-saved)} less", amount=saved)
        )
    return rests


def _facts(old: Side, new: Side) -> Iterator[Statement]:
    """Their cost shows in the function that pays it."""
    for cause, names in {
        Cause.RECOMPILATION: ["compilations"],
        Cause.SYNCHRONISATION: ["synchronisations"],
        Cause.HOST_COPY: ["bytes_to_host", "bytes_from_host"],
    }.items():
        if text := _rise(old, new, *names):
            yield Statement(cause=cause, text=text)


def _waits(old: Side, new: Side, change: float) -> Iterator[Statement]:
    """What a program's step waits for: another rank, its data, or the host."""
    before, after = (side.detail("wall", RANKS) for side in (old, new))
    if before and after and before.keys() == after.keys():
        ranks = sorted(after, key=lambda rank: before[rank] - after[rank])[:MAX_STATED]
        shares = (f"{_us(before[n])} to {_us(after[n])} on rank {n}" for n in ranks)
        text = f"the time outside collectives goes from {', and from '.join(shares)}"
        yield Statement(cause=Cause.RANK, text=text)
    old_us, new_us = (
        sum(us for frames, us in side.stacks.items() if any(map(_loads_data, frames)))
        for side in (old, new)
    )
    for_data = new_us - old_us >= KERNELS_SHARE * change
    if for_data:
        text = f"it waits {_us(new_us - old_us)} longer for its data"
        yield Statement(cause=Cause.WAITING, text=text)
    was_idle, is_idle = (side.detail("device", IDLE_SHARE) for side in (old, new))
    if was_idle is not None and is_idle is not None and is_idle - was_idle >= LEAST_SHARE / 2:
        what = "the data" if for_data else "the host"
        text = f"the GPU waits for {what} in {is_idle:.0%} of the time, and did in {was_idle:.0%}"
        yield Statement(cause=Cause.WAITING, text=text)


def _loads_data(frame: Frame) -> bool:
    is_named_so = frame.own and LOADING.search(frame.function)
    return bool(is_named_so) or frame.file.endswith("torch/utils/data/dataloader.py")


def _of_server(pairs: Sequence[KernelPair], before: float, after: float) -> Explanation:
    """Its kernels are those of the whole load, so their times are no parts of a latency."""
    total = sum(pair.before.time_us for pair in pairs if pair.before)
    large = [pair for pair in pairs if pair.added_us >= total / 50][:MAX_STATED]
    statements = (
        Statement(cause=each.cause, text=f"over the whole load, {each.text}")
        for each in map(_kernel, large)
    )
    return Explanation(
        statements=tuple(statements),
        before=before,
        after=after,
        kernels=tuple(map(_trimmed, _largest(pairs))),
        note="" if large else "the server's kernels take as long as before",
    )


def _rise(old: Side, new: Side, *names: str) -> str:
    counts = ((COUNTS[name], old.count(name), new.count(name)) for name in names)
    return ", ".join(
        f"{what} go from {a:,} to {b:,}" for what, a, b in counts if a is not None and b and b > a
    )


def _cause(pair: KernelPair) -> Cause:
    if not (pair.before and pair.after):
        copy = pair.after and is_copy(pair.after)
        return (
            Cause.HOST_COPY if copy else Cause.ADDED_KERNEL if pair.after else Cause.REMOVED_KERNEL
        )
    same = stem(pair.before.name) == stem(pair.after.name)
    return Cause.SLOWER_KERNEL if same else Cause.REPLACED_KERNEL


def _kernel(pair: KernelPair) -> Statement:
    before, after, cause = pair.before, pair.after, _cause(pair)
    if before and after:
        shape = _shape_changes(before, after)
        longer = f"takes {_us(abs(pair.added_us))} {'longer' if pair.added_us > 0 else 'less'}"
        name = short_name(after)
        if cause == Cause.REPLACED_KERNEL:
            former = short_name(before)
            name += f" replaces {'another variant of itself' if former == name else former}, and"
        text = f"{name} {longer}{f' ({shape})' if shape else ''}"
    elif after:
        times = f" in {after.launches} launches" if after.launches > 1 else ""
        text = f"{short_name(after)} is new, and takes {_us(after.time_us)}{times}"
    else:
        assert before
        text = f"{short_name(before)} is gone, which took {_us(before.time_us)}"
    return Statement(cause=cause, text=text, amount=pair.added_us)


def _shape_changes(before: Kernel, after: Kernel) -> str:
    def shown(key: str, value: object) -> str:
        if isinstance(value, tuple):
            return "×".join(map(str, value)).removesuffix("×1").removesuffix("×1")
        return quantity(value, "bytes") if isinstance(value, int) and "bytes" in key else str(value)

    changes = []
    for key, title in _SHAPE.items():
        old, new = getattr(before, key), getattr(after, key)
        if key == "config" and old and new:  # Only the settings that differ.
            old, new = (
                ", ".join(s for s in a.split(", ") if s not in b.split(", "))
                for a, b in ((old, new), (new, old))
            )
        if old != new and None not in (old, new):
            changes.append(f"{title} {shown(key, old)} to {shown(key, new)}")
    return ", ".join(changes)


def _functions(old: Side, new: Side, change: float, of_package: bool) -> list[Statement]:
    """A function of the measured commit also answers for the library code that it calls."""
    added: dict[Frame, float] = defaultdict(float)
    for sign, side in ((-1, old), (1, new)):
        for frames, time in side.stacks.items():
            own = [] if of_package else [frame for frame in frames if frame.own]
            added[(own or frames)[-1]] += sign * time
    statements = []
    for frame, amount in sorted(added.items(), key=lambda each: -each[1])[:MAX_STATED]:
        before, after = (side.calls.get(str(frame), 0) for side in (old, new))
        text = f"{frame} takes {_us(amount)} longer"
        if after and not before:
            text = f"{frame} is newly called, and takes {_us(amount)}"
        elif after != before:
            text += f" (calls {before:,} to {after:,})"
        if amount >= LEAST_SHARE * change:
            statements.append(Statement(cause=Cause.HOST, text=text, amount=amount))
    return statements


def _memory(old: Side, new: Side, change: float) -> list[Statement]:
    """Lines are matched by their text, since their numbers move."""
    before, after = (
        [each for profile in side.profiles("wall")[:1] for each in profile.allocations]
        for side in (old, new)
    )
    held = {(each.frame, each.source): each.bytes for each in before}
    grown = [(each.bytes - held.get((each.frame, each.source), 0), each) for each in after]
    statements = [
        Statement(
            cause=Cause.MEMORY,
            text=f"{each.frame.file}:{each.line} allocates {quantity(more, 'bytes')}"
            f"{' more' if more < each.bytes else ''} ({each.source[:80]})",
            amount=more,
            path=each.frame.file if each.frame.own else "",
            line=each.line if each.frame.own else 0,
        )
        for more, each in sorted(grown, key=lambda pair: -pair[0])[:MAX_STATED]
        if more >= LEAST_SHARE * change
    ]
    if (rest := change - sum(each.amount or 0 for each in statements)) >= LEAST_SHARE * change:
        text = f"{quantity(rest, 'bytes')} is not accounted for by any line"
        statements.append(Statement(cause=Cause.REST, text=text, amount=rest))
    return statements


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


def _us(time: float) -> str:
    return quantity(float(f"{time:.3g}"), "us")
