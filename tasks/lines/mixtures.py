"""A commit with parts of its diff undone, as commits that only the mirror has."""

import os
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from typing import Protocol

from nightbench.checks.lines.diff import Diff, Edit
from nightbench.checks.lines.search import Unsettled
from nightbench.checks.lines.syntax import Source, lines_of
from nightbench.tasks.execution.git import GitError, entries, git_bytes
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
    *("diff.suppressBlankEmpty", "false", "apply.ignoreWhitespace", "no"),
)
PLAIN_DIFF = ("--no-ext-diff", "--no-textconv", "--no-color")


class Git(Protocol):
    def __call__(self, *arguments: str, stdin: str = "") -> bytes: ...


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
        self.made: dict[frozenset[Edit], str] = {}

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
        if undone not in self.made:
            paths = sorted({each.path for each in undone})
            gone = (self._entries[path][1].absent for path in paths)
            listing = [*gone, *(self._entry(diff, path, undone) for path in paths)]
            with self._index(self._bad) as git:
                git("update-index", "-z", "--index-info", stdin="".join(map(str, listing)))
                self.made[undone] = self._commit(git, self._bad)
        return self.made[undone]

    def carried(self, mixture: str, head: str) -> str | None:
        """`head` with the same undone, unless those lines have changed since."""
        if head == self._bad:
            return mixture
        self._mirror.complete(head)
        with self._index(head) as git:
            patch = os.fsdecode(self._patch(self._bad, mixture, "--full-index"))
            try:
                git("apply", "--cached", "--3way", "--whitespace=nowarn", stdin=patch)
            except GitError:
                return None
            return self._commit(git, head)

    def patch(self, old: str, new: str) -> str:
        """For `git apply`. One that is not UTF-8 is given in git's binary form, which is ASCII."""
        try:
            return self._patch(old, new).decode()
        except UnicodeDecodeError:
            with self._mirror.home.scratch() as scratch:
                (attributes := scratch / "attributes").write_text("* binary\n")
                return self._patch(old, new, attributes=str(attributes)).decode()

    def _patch(self, old: str, new: str, *options: str, attributes: str = os.devnull) -> bytes:
        command = ("diff-tree", "-r", "-p", "-M", "--binary", *PLAIN_DIFF, *options, old, new)
        settings = (*PLAIN, "core.attributesFile", attributes)
        return git_bytes(self._mirror.path, "--git-dir=.", *command, settings=settings)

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

    def _entry(self, diff: Diff, path: str, undone: frozenset[Edit]) -> _Entry:
        old, new = self._entries[path]
        entry = old if Edit(path) in undone else new
        if not all(each.lines for each in diff.files[path]):
            return entry
        text = "".join(diff.undoing(path, undone).lines)
        blob = self._git("hash-object", "-w", "--no-filters", "--stdin", stdin=text)
        return _Entry(entry.mode, blob.decode().strip(), entry.path)

    def _commit(self, git: Git, parent: str) -> str:
        return self._mirror.commit(git("write-tree").decode().strip(), [parent], "A mixture")

    def _git(self, *arguments: str, stdin: str = "", index: str | None = None) -> bytes:
        env = {"GIT_DIFF_OPTS": ""} | ({"GIT_INDEX_FILE": index} if index else {})
        command = ("--git-dir=.", *arguments)
        return git_bytes(self._mirror.path, *command, stdin=stdin, settings=PLAIN, env=env)

    @contextmanager
    def _index(self, sha: str) -> Iterator[Git]:
        """Git with an index of its own, which starts as this commit."""
        with self._mirror.home.scratch() as scratch:

            def git(*arguments: str, stdin: str = "") -> bytes:
                return self._git(*arguments, stdin=stdin, index=str(scratch / "index"))

            git("read-tree", sha)
            yield git


def _lines(numbers: Sequence[bytes]) -> range:
    """A hunk's header counts from 1, and gives the line before a range that is empty."""
    start, count = int(numbers[0]), int(numbers[1] or 1)
    return range(start - 1, start - 1 + count) if count else range(start, start)
