"""A commit's diff as edits that can each be undone: first its hunks, and then their statements."""

import itertools
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from difflib import SequenceMatcher

from nightbench.checks.lines.syntax import Source

# A new statement takes the place of an old one if their texts are this alike.
ALIKE = 0.6
# Pairing takes quadratic time, so a hunk that replaces more statements than this stays whole.
MAX_PAIRED = 200


@dataclass(frozen=True)
class Edit:
    """Old lines and the new ones in their place.

    With neither, it is what happened to the file itself: it was added, deleted or moved, or its
    mode changed, or it is no text.
    """

    path: str
    old: range = range(0)
    new: range = range(0)
    # Empty ranges are all equal, wherever they lie.
    at: int = -1

    @classmethod
    def of(cls, path: str, old: range, new: range) -> "Edit":
        return cls(path, old, new, old.start + new.start)

    @property
    def is_of_lines(self) -> bool:
        return bool(self.old or self.new)


@dataclass(frozen=True)
class Diff:
    # Each file before and after, by its later path. One that is absent, or no text, has no lines.
    files: Mapping[str, tuple[Source, Source]]
    edits: Sequence[Edit]

    @classmethod
    def of(cls, files: Mapping[str, tuple[Source, Source]], hunks: Iterable[Edit]) -> "Diff":
        """Git's hunks without context, in order. Those that are halves of one edit are joined."""
        by_file = itertools.groupby(hunks, lambda each: each.path)
        return cls(files, [e for path, each in by_file for e in _joined(list(each), *files[path])])

    def lines(self, edit: Edit) -> tuple[range, range]:
        """All of them, for a file that is added or deleted."""
        old, new = self.files[edit.path]
        if edit.is_of_lines or (old.lines and new.lines):
            return edit.old, edit.new
        return range(len(old.lines)), range(len(new.lines))

    def undoing(self, path: str, edits: Collection[Edit]) -> Source:
        """The later file with these undone."""
        old, new = self.files[path]
        lines = list(new.lines)
        for edit in sorted((e for e in edits if e.path == path), key=lambda e: -e.at):
            lines[edit.new.start : edit.new.stop] = old.lines[edit.old.start : edit.old.stop]
        return Source(path, lines)

    def gathered(self, edits: Sequence[Edit]) -> list[Edit]:
        """With those that touch each other as one, in the order of each one's first."""
        runs: list[list[Edit]] = []
        for edit in (each for each in self.edits if each in edits):
            last = runs[-1][-1] if runs else Edit("")
            if last.is_of_lines and (last.path, last.new.stop) == (edit.path, edit.new.start):
                runs[-1].append(edit)
            else:
                runs.append([edit])
        runs.sort(key=lambda run: min(map(edits.index, run)))
        return [_spanning(run[0], run[-1]) if run[1:] else run[0] for run in runs]

    def split(self, hunks: Collection[Edit]) -> "Diff":
        """With these cut into statements, where the language allows."""
        edits = (self._statements(each) if each in hunks else [each] for each in self.edits)
        return replace(self, edits=list(itertools.chain.from_iterable(edits)))

    def _statements(self, hunk: Edit) -> list[Edit]:
        """Each leaves a well-formed file when it is undone alone."""
        old, new = self.files[hunk.path]
        if not (hunk.is_of_lines and old.is_well_formed and new.is_well_formed):
            return [hunk]
        found: list[Edit] = []
        begun = None
        for piece in _paired(hunk, old, new):
            begun = _spanning(begun or piece, piece)
            if self.undoing(hunk.path, [begun]).is_well_formed:
                found.append(begun)
                begun = None
        if begun:
            found[-1:] = [_spanning(found[-1] if found else begun, begun)]
        return [each for each in found if _text(old, each.old) != _text(new, each.new)]


def _text(source: Source, lines: range) -> str:
    return "".join(source.lines[lines.start : lines.stop])


def _spanning(first: Edit, last: Edit) -> Edit:
    old, new = range(first.old.start, last.old.stop), range(first.new.start, last.new.stop)
    return Edit.of(first.path, old, new)


def _joined(hunks: Sequence[Edit], old: Source, new: Source) -> Iterator[Edit]:
    """Git cuts a block that is indented anew at its blank lines, and a bracket from its other."""
    opened = [*itertools.accumulate(new.opened(e.new) - old.opened(e.old) for e in hunks)]
    last_closed = max((n for n, count in enumerate(opened) if not count), default=0)
    first = 0
    for n, (hunk, following) in enumerate(itertools.zip_longest(hunks, hunks[1:])):
        if following and hunk.is_of_lines and new.is_code:
            between = _text(new, range(hunk.new.stop, following.new.start))
            if not between.strip() or (opened[n] and n < last_closed):
                continue
        yield _spanning(hunks[first], hunk) if n > first else hunk
        first = n + 1


def _paired(hunk: Edit, old: Source, new: Source) -> Iterator[Edit]:
    """New statements stay with the old ones that they replace, so that no mixture drops work."""
    before, after = old.statements(hunk.old), new.statements(hunk.new)
    pairs: list[tuple[int, int]] = []
    for j, statement in enumerate(after if max(len(before), len(after)) <= MAX_PAIRED else ()):
        free = range(pairs[-1][0] + 1 if pairs else 0, len(before))
        scores = {i: _likeness(old, before[i], new, statement) for i in free}
        if scores and scores[best := max(scores, key=scores.__getitem__)] >= ALIKE:
            pairs.append((best, j))
    old_cuts = [*(each.start for each in before), hunk.old.stop]
    new_cuts = [*(each.start for each in after), hunk.new.stop]
    corners = [
        (0, 0),
        *((i + n, j + n) for i, j in pairs for n in (0, 1)),
        (len(before), len(after)),
    ]
    for (i, j), (end_i, end_j) in itertools.pairwise(corners):
        is_one_sided = i == end_i or j == end_j
        steps = itertools.product(range(i, end_i + 1), range(j, end_j + 1))
        for start, end in itertools.pairwise(steps if is_one_sided else [(i, j), (end_i, end_j)]):
            removed = range(old_cuts[start[0]], old_cuts[end[0]])
            yield Edit.of(hunk.path, removed, range(new_cuts[start[1]], new_cuts[end[1]]))


def _likeness(old: Source, before: range, new: Source, after: range) -> float:
    a, b = ("".join(s.code[n].strip() for n in r)[:500] for s, r in ((old, before), (new, after)))
    return SequenceMatcher(None, a, b, autojunk=False).ratio()
