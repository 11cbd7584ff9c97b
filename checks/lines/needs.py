"""Which edits need which, going by the names that they bring in and take away.

It saves measurements, and keeps dead code out of a patch. A need that it misses breaks a mixture,
and the search goes on.
"""

import itertools
import re
import textwrap
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence

from nightbench.checks.lines.diff import Diff, Edit

# These define a name that other files can use too.
SHARED = re.compile(
    r"^(?:(?:async |pub )?(?:def|class|fn|struct|enum|const)|#\s*define) +(\w+)"
    r"|^(\w+)(?::[^=\n]+)? =|^\w[\w *&:<>]*[ *&](\w+)\(",
    re.MULTILINE,
)
LOCAL = re.compile(
    r"\b(?:def|class|fn|let(?: mut)?|as|for) +(\w+)|(\w+)(?:\[\w*\])? *(?::[^=\n]+)?=(?!=)"
    r"|^ *(?:from .*)?(?:import|use) (.*)|^ +(\w+),\s*$",
    re.MULTILINE,
)
LEAVES = re.compile(r"(return|raise|throw|continue|break)\b")
# A shorter line may well be in two places by chance.
LEAST_MOVED = 16
OLD, NEW = 0, 1


class Needs:
    def __init__(self, diff: Diff) -> None:
        # The second of each pair cannot be made without the first.
        pairs = [
            *_definers_and_users(diff, NEW),
            *((user, definer) for definer, user in _definers_and_users(diff, OLD)),
            *_moves(diff),
            *_after_an_exit(diff),
        ]
        self._undone, self._made = (
            defaultdict[Edit, set[Edit]](set),
            defaultdict[Edit, set[Edit]](set),
        )
        for first, second in pairs:
            self._undone[first].add(second)
            self._made[second].add(first)

    def undone_with(self, edits: Iterable[Edit]) -> frozenset[Edit]:
        return _reached(edits, self._undone)

    def made_with(self, edits: Iterable[Edit]) -> frozenset[Edit]:
        return _reached(edits, self._made)


def _reached(starts: Iterable[Edit], links: Mapping[Edit, set[Edit]]) -> frozenset[Edit]:
    found = set(left := list(starts))
    while left:
        more = links.get(left.pop(), set()) - found
        found |= more
        left += more
    return frozenset(found)


def _code(diff: Diff, edit: Edit, side: int) -> list[str]:
    source = diff.files[edit.path][side]
    return [source.code[n] for n in diff.lines(edit)[side]] if source.is_code else []


def _names(pattern: re.Pattern[str], text: str) -> set[str]:
    return {*re.findall(r"\w+", " ".join(" ".join(each) for each in pattern.findall(text)))}


def _definers_and_users(diff: Diff, side: int) -> Iterator[tuple[Edit, Edit]]:
    """Of the names that a file has only on this side of the commit."""
    shared, own = defaultdict[str, list[Edit]](list), defaultdict[tuple[str, str], list[Edit]](list)
    uses = []
    for edit in diff.edits:
        text = "\n".join(_code(diff, edit, side))
        words = {*re.findall(r"\w+", text)} - diff.files[edit.path][1 - side].words
        exported = _names(SHARED, text) & words
        for name in exported:
            shared[name].append(edit)
        for name in exported | _names(LOCAL, text) & words:
            # As in `x = f(x)`, which the later users can do without.
            if not (own[edit.path, name] and re.search(rf"\b{name} *=.*\b{name}\b", text)):
                own[edit.path, name].append(edit)
        uses += [(edit, name) for name in words]
    for user, name in uses:
        if definers := own.get((user.path, name)):
            yield max(definers, key=lambda e: e.at if e.at <= user.at else -2 - e.at), user
        if len(shared.get(name, ())) == 1:
            yield shared[name][0], user


def _after_an_exit(diff: Diff) -> Iterator[tuple[Edit, Edit]]:
    """What follows a `return` that the commit took away would never run if that came back."""
    for n, first in enumerate(diff.edits):
        if not _leaves(_code(diff, first, OLD)) or _leaves(_code(diff, first, NEW)):
            continue
        for last, edit in itertools.pairwise(diff.edits[n:]):
            if (last.path, last.new.stop) != (edit.path, edit.new.start):
                break
            yield first, edit
            if _leaves(_code(diff, edit, NEW)):  # It has taken the old one's place.
                yield edit, first
                break


def _leaves(code: Sequence[str]) -> bool:
    """Whether it always leaves its block."""
    return any(map(LEAVES.match, textwrap.dedent("\n".join(code)).splitlines()))


def _moves(diff: Diff) -> Iterator[tuple[Edit, Edit]]:
    """A line that has moved cannot leave its old place unless it comes to the new one."""
    places = defaultdict[str, tuple[list[Edit], list[Edit]]](lambda: ([], []))
    for edit in diff.edits:
        for side in (OLD, NEW):
            for line in map(str.strip, _code(diff, edit, side)):
                places[line][side].append(edit)
    for line, (old, new) in places.items():
        if len(line) >= LEAST_MOVED and len(old) == len(new) == 1:
            yield new[0], old[0]
