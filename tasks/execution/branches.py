"""The branches and tags of the tracked repository, as its mirror has them after `update`."""

import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property

from nightbench.records.names import matches
from nightbench.records.runs import branch_name
from nightbench.tasks.execution.git import GitError
from nightbench.tasks.execution.mirror import Mirror

TAGS = "refs/tags/"


@dataclass(frozen=True)
class Tip:
    ref: str  # in full, so that neither a tag nor a stale copy of the branch is taken for it
    sha: str


@dataclass(frozen=True)
class Branches:
    mirror: Mirror

    @cached_property
    def _refs(self) -> dict[str, str]:
        """The commit of each, by its full name."""
        fields = "%(refname) %(objecttype) %(objectname) %(*objecttype) %(*objectname)"
        kinds = ("refs/heads/", "refs/remotes/", TAGS)
        lines = self.mirror.git("for-each-ref", f"--format={fields}", *kinds).split("\n")
        rows = (line.rstrip(" ").split(" ") for line in lines if line)
        return {ref: sha for ref, *_, kind, sha in rows if kind == "commit"}

    @cached_property
    def tags(self) -> dict[str, str]:
        return {r.removeprefix(TAGS): sha for r, sha in self._refs.items() if r.startswith(TAGS)}

    @cached_property
    def tips(self) -> dict[str, Tip]:
        """By name. A clone's own branch stands for origin's too, unless it is only behind it."""
        tips: dict[str, Tip] = {}
        for ref, sha in self._refs.items():  # in which refs/heads come first
            if ref.startswith(TAGS) or ref.endswith("/HEAD"):
                continue
            own = tips.get(name := branch_name(ref))
            if not own or (own.sha != sha and self.contains(sha, own.sha)):
                tips[name] = Tip(ref, sha)
        return tips

    def name_of(self, ref: str) -> str | None:
        """The branch that a ref names. None for a tag, a SHA or an expression such as main~3."""
        if ref == "HEAD":
            return self._checked_out
        name = branch_name(ref)
        return name if name in self.tips and ref not in self.tags else None

    @cached_property
    def _checked_out(self) -> str | None:
        with suppress(GitError):
            answer = self.mirror.git("ls-remote", "--symref", "--", self.mirror.url, "HEAD")
            if found := re.search(r"^ref: refs/heads/(.+)\tHEAD$", answer, re.MULTILINE):
                return found[1]
        return None

    def matching(self, pattern: str) -> list[str]:
        return sorted(name for name in self.tips if is_listed(name, [pattern]))

    def contains(self, tip: str, sha: str) -> bool:
        """Whether `sha` is `tip` or one of its ancestors."""
        return not self.mirror.git("rev-list", "--max-count=1", sha, f"^{tip}")

    def fork(self, sha: str, tip: str) -> str:
        """Where a branch that is at `sha` left the tracked one, which is at `tip`.

        That is `sha` if it has no commit of its own, and its root if the two have none in common.
        """
        if fork := self.mirror.forked_from(sha, tip):
            return fork
        if self.contains(tip, sha):
            return sha
        return self.mirror.git("rev-list", "--first-parent", "--max-parents=0", sha)


def is_listed(name: str, patterns: Sequence[str]) -> bool:
    return bool(patterns) and matches(name, list(map(branch_name, patterns)))
