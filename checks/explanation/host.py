"""Statements about the host's time: its functions, and what they compile or wait for."""

import re
from collections.abc import Callable, Sequence

from nightbench.checks.explanation import counts, functions
from nightbench.checks.explanation.functions import Added, Frames
from nightbench.checks.explanation.side import Side
from nightbench.checks.explanation.statements import LEAST_SHARE, MOST_SHARE, duration, stated
from nightbench.records.explanations import Cause, Frame, Statement
from nightbench.records.metrics import Metric
from nightbench.records.programs import IDLE_SHARE, RANKS

# A function that fetches a training loop's next batch, by its name.
LOADING = re.compile(r"(get|next|load|fetch|sample)_\w*(batch|data)|(Loader|Dataset)\w*\.__\w+__")
# A frame below which a framework traces or compiles, by its text.
COMPILING = re.compile(
    r"cache_miss \(jax/|jax/_src/compiler\.py|torch/_dynamo/convert_frame\.py"
    r"|triton/compiler/|cupy/cuda/compiler\.py"
)


def statements(old: Side, new: Side, change: float, of_package: bool) -> list[Statement]:
    """The main cause first. Time that one of them accounts for is left out of the others."""
    least = LEAST_SHARE * change
    leading = _slower_rank(old, new, least)  # Their cost is unknown.
    timed: list[Statement] = []
    minor: list[Statement] = []
    told: list[Callable[[Frames], bool]] = []
    if compiled := counts.risen(old, new, "compilations"):
        if (cost := _added_us(old, new, _compiles)) >= least:
            timed.append(counts.statement(compiled, min(cost, change)))
            told.append(_compiles)
        else:
            (minor if new.stacks else leading).append(counts.statement(compiled))
    if (cost := _added_us(old, new, _loads_data)) >= MOST_SHARE * change:
        idle = f" ({share})" if (share := _idle(old, new)) else ""
        text = f"it waits {duration(cost)} longer for its data{idle}"
        timed.append(Statement(cause=Cause.WAITING, text=text, amount=cost))
        told.append(_loads_data)
    elif share := _idle(old, new):
        minor.append(Statement(cause=Cause.WAITING, text=share))

    def is_told(frames: Frames) -> bool:
        return any(test(frames) for test in told)

    added = functions.added(old, new, of_package, is_told)
    for count in counts.transfers(old, new):
        if of_package or not (line := count.own_line):
            leading.append(counts.statement(count))
        elif line.frame in added and added[line.frame].time_us >= least:
            # It also waits for kernels that the caller used to wait for, which adds nothing.
            timed.append(counts.statement(count, min(added.pop(line.frame).time_us, change)))
        else:
            minor.insert(0, counts.statement(count))
    timed += [_function(old, new, *each) for each in added.items() if each[1].time_us >= least]
    return [*leading, *sorted(timed, key=lambda each: -(each.amount or 0)), *minor]


def beside_kernels(
    old: Side, new: Side, kernels: Sequence[Statement], change: float
) -> list[Statement]:
    """Those about the kernels that explain a wall time, with what else is new on the host."""
    copies = [(each.path, each.line) for each in kernels if each.cause == Cause.HOST_COPY]
    risen = filter(None, (counts.risen(old, new, "compilations"), *counts.transfers(old, new)))
    others = [each for each in map(counts.statement, risen) if (each.path, each.line) not in copies]
    return [*_slower_rank(old, new, LEAST_SHARE * change), *kernels, *others]


def _function(old: Side, new: Side, frame: Frame, added: Added) -> Statement:
    time, former = duration(added.time_us), added.former
    text, details = f"{frame} takes {time} longer", []
    if not former:
        text = f"{frame} is newly called, and adds {time}"
    else:
        if former.function != frame.function:
            text += f" than {former.function} did"
        before, after = old.calls.get(str(former), 0), new.calls.get(str(frame), 0)
        if before != after:
            details.append(f"calls {before:,} to {after:,}")
    launches = counts.risen(old, new, "launches")
    if launches and (line := launches.own_line) and line.frame == frame:
        noun = "operator" if new.value("device", Metric.VALUE) is None else "kernel"
        more = f"{launches.at_line:,} more {noun}{'s' * (launches.at_line > 1)}"
        details.append(f"line {line.line} launches {more}")
    else:
        line = None
    text += f" ({', '.join(details)})" if details else ""
    return stated(Cause.HOST, text, added.time_us, line)


def _slower_rank(old: Side, new: Side, least_us: float) -> list[Statement]:
    before, after = (side.detail("wall", RANKS) for side in (old, new))
    if not (before and after and before.keys() == after.keys()):
        return []
    added = {rank: after[rank] - before[rank] for rank in after}
    rank = max(added, key=added.__getitem__)
    if added[rank] - min(added.values()) < least_us:  # They are all slower alike.
        return []
    text = f"rank {rank} takes {duration(added[rank])} longer outside collectives"
    return [Statement(cause=Cause.RANK, text=text)]


def _idle(old: Side, new: Side) -> str:
    before, after = (side.detail("device", IDLE_SHARE) for side in (old, new))
    if before is None or after is None or after - before < LEAST_SHARE / 2:
        return ""
    return f"the GPU is idle for {after:.0%} of the time, up from {before:.0%}"


def _added_us(old: Side, new: Side, within: Callable[[Frames], bool]) -> float:
    before, after = (sum(t for s, t in side.stacks.items() if within(s)) for side in (old, new))
    return after - before


def _compiles(frames: Frames) -> bool:
    return any(COMPILING.search(str(frame)) for frame in frames)


def _loads_data(frames: Frames) -> bool:
    return any(
        (frame.own and LOADING.search(frame.function))
        or frame.file.endswith("torch/utils/data/dataloader.py")
        for frame in frames
    )
