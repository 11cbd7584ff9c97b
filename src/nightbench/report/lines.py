"""The guilty lines as a diff, and what is known of undoing them."""

import textwrap
from collections.abc import Sequence
from dataclasses import replace

from nightbench.records.lines import MAX_PLACE_LINES, Lines, Place, Revert
from nightbench.report import wording as say

# Of an alert. The incident's page has them all.
MAX_PLACES, MAX_LINES, MAX_WIDTH = 3, 6, 160
MAX_NAMED = 3
# A measured share is no more exact than this.
ALL = 0.95


def where(found: Lines, case: str = "") -> str:
    count = len(found.places) + found.more_places
    names = [str(each) for each in found.places[:MAX_PLACES]]
    names += [f"{count - len(names):,} more"] if count > len(names) else []
    text = " and ".join(filter(None, [", ".join(names[:-1]), names[-1]]))
    text += ", only together" if found.only_together else ""
    if found.share is not None:
        text += f" ({'all' if found.share >= ALL else f'{found.share:.0%}'} of the change)"
    return f"Where: {text}{f', for {case}' if case else ''}"


def diff(place: Place) -> list[tuple[str, str]]:
    """Each line with its sign, and without the indentation that they share."""
    signs = "-" * len(place.removed) + "+" * len(place.added)
    texts = textwrap.dedent("\n".join([*place.removed, *place.added])).split("\n")
    return list(zip(signs, texts, strict=False))


def excerpt(places: Sequence[Place]) -> list[str]:
    found = []
    for place in places[:MAX_PLACES]:
        rows = diff(_without_indented(place))
        found += [f"{place}"] if rows and len(places) > 1 else []
        for sign in "-+":
            texts = [text for each, text in rows if each == sign]
            found += [f"{sign} {say.shortened(t, MAX_WIDTH)}".rstrip() for t in texts[:MAX_LINES]]
            found += [f"{sign} …"] if texts[MAX_LINES:] else []
    return found


def _without_indented(place: Place) -> Place:
    """A new `with` or `if` would be lost among the lines that it only indents."""
    both = {*map(str.strip, place.removed)} & {*map(str.strip, place.added)}

    def changed(lines: Sequence[str]) -> tuple[str, ...]:
        """Where it was cut short, the last lines may be on the other side too."""
        shared = [n for n, line in enumerate(lines) if line.strip() in both]
        is_cut = shared and max(len(place.removed), len(place.added)) == MAX_PLACE_LINES
        kept = lines[: shared[-1]] if is_cut else lines
        return tuple(line for line in kept if line.strip() not in both)

    removed, added = changed(place.removed), changed(place.added)
    return replace(place, removed=removed, added=added) if removed or added else place


def undoing(found: Lines, unit: str, patch: str = "") -> str:
    """`patch` says where to get it."""
    if not (revert := found.revert):
        return f"There is no patch, as {found.note}." if found.note else ""
    what = (
        "it" if len(found.places) == 1 else str(found.places[0]) if found.only_together else "them"
    )
    at = f"on {revert.branch}" if revert.branch else f"at {say.short(revert.commit)}"
    effect = "ends the failure"
    if revert.failures > 1:
        some = "all" if revert.ended == revert.failures else f"{revert.ended:,} of the"
        effect = f"ends {some} {revert.failures:,} failures"
    if revert.after is not None:
        effect = f"gives {say.quantity(revert.after, unit)}"
        effect += f" in place of {say.quantity(revert.before, unit)}"
    return f"Undoing {what} {at} {effect}, {_checks(revert)}{f': {patch}' if patch else '.'}"


def _checks(revert: Revert) -> str:
    if revert.broken:
        text = f"but breaks {say.some(revert.broken, MAX_NAMED)}"
        if revert.fixed_by_culprit == revert.broken:
            return f"{text}, which the commit had fixed"
        fixed = say.some(revert.fixed_by_culprit, MAX_NAMED)
        return f"{text} (the commit had fixed {fixed})" if fixed else text
    passing = f"{say.plural(revert.passing, 'check')} pass{'es' * (revert.passing == 1)}"
    if revert.is_cut_short:
        return (
            f"and {passing}, but time ran out for more"
            if revert.passing
            else "but no check was run"
        )
    return f"and {passing}" if revert.passing else "but no tracked check touches it"
