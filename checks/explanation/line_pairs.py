"""Matches the lines of two commits by their text, since their numbers move."""

from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from difflib import get_close_matches
from typing import Generic, NamedTuple, TypeVar

from nightbench.records.explanations import Frame, SourceLine

Line = TypeVar("Line", bound=SourceLine)
Key = tuple[Frame, str]
# Comparing texts is slow, so only the largest of the unmatched lines may count as edited.
MAX_EDITED = 50


class Rise(NamedTuple, Generic[Line]):
    line: Line  # at the newer commit
    before: int
    after: int

    @property
    def more(self) -> int:
        return self.after - self.before


def rises(
    old: Sequence[Line], new: Sequence[Line], amount: Callable[[Line], int]
) -> list[Rise[Line]]:
    """The lines whose amount has risen, the largest rise first.

    A line that was moved, edited or rewritten is compared with the one whose place it takes.
    """
    lines = {(each.frame, each.source): each for each in sorted(new, key=amount)}
    gone, after = _totals(old, amount), _totals(new, amount)
    before = {key: gone.pop(key) for key in after if key in gone}

    def pair_up(find: Callable[[Key], Iterable[Key]], most: int | None = None) -> None:
        for key in [key for key, _ in after.most_common() if key not in before][:most]:
            if found := next(iter(find(key)), None):
                before[key] = gone.pop(found)

    def edited(key: Key) -> list[Key]:
        by_text = {each[1]: each for each in gone}
        return [by_text[text] for text in get_close_matches(key[1], by_text, 1)]

    pair_up(lambda key: (each for each in gone if each[1] == key[1]))
    pair_up(lambda key: (each for each in edited(key) if gone[each] == after[key]), MAX_EDITED)
    pair_up(edited, MAX_EDITED)
    pair_up(lambda key: (each for each in gone if (each[0], gone[each]) == (key[0], after[key])))
    found = [Rise(lines[key], before.get(key, 0), n) for key, n in after.items()]
    return sorted((each for each in found if each.more > 0), key=lambda each: -each.more)


def _totals(lines: Iterable[Line], amount: Callable[[Line], int]) -> Counter[Key]:
    totals: Counter[Key] = Counter()
    for each in lines:
        totals[each.frame, each.source] += amount(each)
    return +totals
