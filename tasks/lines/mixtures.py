"""A commit with parts of its diff undone, as commits that only the mirror has."""

import os
import re
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, partial

from nightbench.checks.lines.diff import Diff, Edit
from nightbench.checks.lines.search import Unsettled
from nightbench.checks.lines.syntax import Source, lines_of
from nightbench.tasks.execution.git import entries, git_bytes
from nightbench.tasks.execution.mirror import Mirror

MAX_FILES, MAX_HUNKS = 1000, 10_000
# A larger file is generated or is data, and is undone only as a whole.
MAX_TEXT_BYTES = 2_000_000
ABSENT, REGULAR = "000000", ("100644", "100755")
HUNK = re.compile(rb"^@@ -(\d+)(?:,(\d+))? \+(\d+)(?:,(\d+))? @@", re.MULTILINE)
# Whatever the user's global config says.
PLAIN = (
    *("core.splitIndex", "false", "core.sparseCheckout", "false", "core.fsync", "committed"),
    *("core.attributesFile", os.devnull, "core.quotePath", "true"),
    *("diff.suppressBlankEmpty", "false"),
)
PLAIN_DIFF = ("--no-ext-diff", "--no-textconv", "--no-color")
CHANGED_SINCE = "later commits have changed those lines"


@dataclass(frozen=True)
class _Entry:
    mode: str
    blob: str
    path: str

    def __str__(self) -> str:
        """As `git update-index` reads it. One whose mode is ABSENT is taken out."""
        return f"{self.mode} {self.blob}\t{self.path}\0"

    @property
    def absent(self) -> "_Entry":
        return _Entry(ABSENT, "0" * len(self.blob), self.path)


class Mixtures:
    def __init__(self, mirror: Mirror, good: str, bad: str) -> None:
        self._mirror, self._good, self._bad = mirror, good, bad
        # The commits that were made, by the edits that each has undone.
        self._made: dict[frozenset[Edit], str] = {}

    def diff(self) -> Diff:
        """Raises Unsettled if it is too large."""
        if len(self._entries) > MAX_FILES:
            raise Unsettled(f"it changes more than {MAX_FILES:,} files")
        files, hunks = {}, []
        for path, (old, new) in self._entries.items():
            files[path] = before, after = self._source(old, path), self._source(new, path)
            has_lines = bool(before.lines and after.lines)
            if not has_lines or (old.mode, old.path) != (new.mode, new.path):
                hunks.append(Edit(path))
            if has_lines:
                hunks += self._hunks(old, new)
        if len(hunks) > MAX_HUNKS:
            raise Unsettled(f"it has more than {MAX_HUNKS:,} hunks")
        return Diff.of(files, hunks)

    def commit(self, diff: Diff, undone: frozenset[Edit]) -> str:
        if undone not in self._made:
            paths = sorted({each.path for each in undone})
            changes = [(self._entries[p][1], self._entry(diff, p, undone)) for p in paths]
            self._made[undone] = self._commit(self._bad, changes)
        return self._made[undone]

    def carried(self, diff: Diff, undone: Collection[Edit], head: str) -> str:
        """`head` with the same undone. Raises Unsettled if those lines have changed since."""
        later, changes = Mixtures(self._mirror, self._bad, head), []
        changed = {old.path: (old, new) for old, new in later._entries.values()}
        for path in sorted({each.path for each in undone}):
            old, new = self._entries[path]
            if path not in changed and (old.path == path or old.path not in later._entries):
                changes.append((new, self._entry(diff, path, undone)))
                continue
            if Edit(path) in undone:
                raise Unsettled(CHANGED_SINCE)
            now = changed.get(path, (new, new))[1]
            if not (source := self._source(now, path)).lines:
                raise Unsettled(CHANGED_SINCE)
            hunks = list(self._hunks(new, now))
            moved = [_moved(each, hunks) for each in undone if each.path == path]
            text = Diff({path: (diff.files[path][0], source)}, moved).undoing(path, moved)
            changes.append((now, self._written(now, text)))
        return self._commit(head, changes)

    def patch(self, old: str, new: str) -> str:
        """For `git apply`. One that is not UTF-8 is given in git's binary form, which is ASCII."""
        command = ("diff-tree", "-r", "-p", "-M", "--binary", *PLAIN_DIFF, old, new)
        try:
            return self._git(*command).decode()
        except UnicodeDecodeError:
            with self._mirror.home.scratch() as scratch:
                (attributes := scratch / "attributes").write_text("* binary\n")
                return self._git("-c", f"core.attributesFile={attributes}", *command).decode()

    @cached_property
    def _entries(self) -> dict[str, tuple[_Entry, _Entry]]:
        """Each changed file before and after, by its later path."""
        for sha in (self._good, self._bad):
            self._mirror.complete(sha)
        fields = iter(entries(self._git("diff-tree", "-r", "-z", "-M", self._good, self._bad)))
        found = {}
        for header in fields:
            old_mode, mode, old_blob, blob, status = header.removeprefix(":").split()
            old_path = next(fields)
            path = next(fields) if status.startswith("R") else old_path
            found[path] = _Entry(old_mode, old_blob, old_path), _Entry(mode, blob, path)
        return found

    def _source(self, entry: _Entry, path: str) -> Source:
        content = self._git("cat-file", "blob", entry.blob) if entry.mode in REGULAR else b""
        is_text = len(content) <= MAX_TEXT_BYTES and b"\0" not in content
        return Source(path, lines_of(os.fsdecode(content)) if is_text else ())

    def _hunks(self, old: _Entry, new: _Entry) -> Iterator[Edit]:
        options = ("--text", "--unified=0", "--inter-hunk-context=0", "--histogram", *PLAIN_DIFF)
        for numbers in HUNK.findall(self._git("diff", *options, old.blob, new.blob)):
            yield Edit.of(new.path, _lines(numbers[:2]), _lines(numbers[2:]))

    def _entry(self, diff: Diff, path: str, undone: Collection[Edit]) -> _Entry:
        old, new = self._entries[path]
        entry = old if Edit(path) in undone else new
        has_lines = all(each.lines for each in diff.files[path])
        return self._written(entry, diff.undoing(path, undone)) if has_lines else entry

    def _written(self, entry: _Entry, source: Source) -> _Entry:
        text = "".join(source.lines)
        blob = self._git("hash-object", "-w", "--no-filters", "--stdin", stdin=text)
        return _Entry(entry.mode, blob.decode().strip(), entry.path)

    def _commit(self, parent: str, changes: Sequence[tuple[_Entry, _Entry]]) -> str:
        """With the first of each pair replaced by the second."""
        listing = [*(old.absent for old, _ in changes), *(new for _, new in changes)]
        with self._mirror.home.scratch() as scratch:
            git = partial(self._git, index=str(scratch / "index"))
            git("read-tree", parent)
            git("update-index", "-z", "--index-info", stdin="".join(map(str, listing)))
            return self._mirror.commit(git("write-tree").decode().strip(), [parent], "A mixture")

    def _git(self, *arguments: str, stdin: str = "", index: str | None = None) -> bytes:
        env = {"GIT_DIFF_OPTS": ""} | ({"GIT_INDEX_FILE": index} if index else {})
        command = ("--git-dir=.", *arguments)
        return git_bytes(self._mirror.path, *command, stdin=stdin, settings=PLAIN, env=env)


def _moved(edit: Edit, later: Sequence[Edit]) -> Edit:
    """To where its new lines are after these later hunks."""
    if any(h.old.start < edit.new.stop and edit.new.start < h.old.stop for h in later):
        raise Unsettled(CHANGED_SINCE)
    shift = sum(len(h.new) - len(h.old) for h in later if h.old.stop <= edit.new.start)
    # Lines that were deleted may have been put back since.
    if not edit.new and any(not h.old and h.old.start == edit.new.start for h in later):
        raise Unsettled(CHANGED_SINCE)
    return Edit.of(edit.path, edit.old, range(edit.new.start + shift, edit.new.stop + shift))


def _lines(numbers: Sequence[bytes]) -> range:
    """A hunk's header counts from 1, and gives the line before a range that is empty."""
    start, count = int(numbers[0]), int(numbers[1] or 1)
    return range(start - 1, start - 1 + count) if count else range(start, start)
