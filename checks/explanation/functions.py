"""How much time each Python function adds, though functions are renamed, moved and split."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from difflib import get_close_matches
from typing import NamedTuple

from nightbench.checks.explanation.side import Side
from nightbench.records.explanations import Frame

Frames = tuple[Frame, ...]


class Added(NamedTuple):
    time_us: float
    # What it was at the older commit, or None if it is newly called.
    former: Frame | None


class _Times:
    """Each function's own time, and its main caller. A caller comes before what it calls."""

    def __init__(self, side: Side, of_package: bool, skip: Callable[[Frames], bool]) -> None:
        self.side = side
        self.own_us: dict[Frame, float] = defaultdict(float)
        self.callers: dict[Frame, Frame | None] = {}
        for frames, time in sorted(side.stacks.items(), key=lambda each: -each[1]):
            chain = frames if of_package else [each for each in frames if each.own] or frames
            for caller, frame in zip((None, *chain), chain, strict=False):
                self.callers.setdefault(frame, caller)
            self.own_us[chain[-1]] += 0 if skip(frames) else time

    def has(self, frame: Frame) -> bool:
        return frame in self.callers or str(frame) in self.side.calls


def added(
    old: Side, new: Side, of_package: bool, skip: Callable[[Frames], bool]
) -> dict[Frame, Added]:
    """By function of the newer commit, without the stacks to `skip`.

    A function of the measured commit also answers for the library code that it calls, unless the
    cause lies in a package.
    """
    before, after = _Times(old, of_package, skip), _Times(new, of_package, skip)
    renamed = _renamed(before, after)
    times = defaultdict(float, after.own_us)
    for frame, time in before.own_us.items():
        heir: Frame | None = frame
        while heir and heir not in renamed and not after.has(heir):  # Its work may be inlined.
            heir = before.callers[heir]
        times[renamed.get(heir, heir) if heir else frame] -= time
    formers = {now: was for was, now in renamed.items()}
    # Work that has moved from a function into a new one is no new work.
    fresh = [each for each in after.callers if each not in formers and not before.has(each)]
    for frame in sorted(fresh, key=lambda each: -times[each]):
        caller = after.callers[frame]
        while caller in fresh:
            caller = after.callers[caller]
        if caller and (moved := min(times[frame], -times[caller])) > 0:
            times[frame] -= moved
            times[caller] += moved
    return {
        frame: Added(time, None if frame in fresh else formers.get(frame, frame))
        for frame, time in times.items()
    }


def _renamed(before: _Times, after: _Times) -> dict[Frame, Frame]:
    """For each function that is gone, the new one with its bytecode, its name or its caller."""
    gone = [each for each in before.callers if not after.has(each)]
    fresh = [each for each in after.callers if not before.has(each)]
    renamed: dict[Frame, Frame] = {}

    def pair_up(candidates: Callable[[Frame], Iterable[Frame]]) -> None:
        for frame in [each for each in gone if each not in renamed]:
            if found := next(iter(candidates(frame)), None):
                renamed[frame] = found
                fresh.remove(found)

    def same_code(frame: Frame) -> Iterable[Frame]:
        code = before.side.bytecode.get(str(frame))
        return (each for each in fresh if code and after.side.bytecode.get(str(each)) == code)

    def same_caller(frame: Frame) -> Iterable[Frame]:
        was = before.callers[frame]
        caller = renamed.get(was, was) if was else None
        others = _by_name(each for each in fresh if after.callers[each] == caller)
        rivals = [each for each in gone if each not in renamed and before.callers[each] == was]
        if len(others) == len(rivals) == 1:
            return others.values()
        return (others[name] for name in get_close_matches(frame.function, others, 1))

    pair_up(same_code)
    pair_up(lambda frame: (each for each in fresh if _name(each) == _name(frame)))
    pair_up(same_caller)
    return renamed


def _by_name(frames: Iterable[Frame]) -> Mapping[str, Frame]:
    return {each.function: each for each in frames}


def _name(frame: Frame) -> str:
    """Without its class, unless it is a name that many functions have."""
    last = frame.function.rpartition(".")[2]
    return frame.function if last.startswith(("<", "__", "forward", "backward")) else last
