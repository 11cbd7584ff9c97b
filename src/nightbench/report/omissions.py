"""Says what was not measured."""

from collections import defaultdict
from collections.abc import Sequence

from nightbench.records.plans import LeftOut, Omission
from nightbench.report import tally
from nightbench.report import wording as say

NAMED = 5


def names(left_out: Sequence[LeftOut]) -> list[str]:
    found = (case for each in left_out for case in each.cases or [f"suite {each.suite}"])
    return list(dict.fromkeys(found))


def lines(left_out: Sequence[LeftOut]) -> list[str]:
    """One for each reason."""
    groups = defaultdict(list)
    for each in left_out:
        groups[each.why, each.detail].append(each)
    return [
        f"Set aside {say.some(list(dict.fromkeys(e.suite for e in ours)), 4 * NAMED)}: {detail}."
        if why == Omission.SET_ASIDE
        else " ".join(filter(None, ["Left out", tally.omitted(ours), detail, why]))
        + f": {say.some(names(ours), NAMED)}."
        for (why, detail), ours in groups.items()
    ]
