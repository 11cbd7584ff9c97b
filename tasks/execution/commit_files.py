"""The files of one commit, read from git with no checkout."""

import re
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import PurePosixPath

from nightbench.tasks.execution.git import GitError

NOT_OURS = re.compile(r"(^|/)((third|3rd).?party|_?vendor(ed)?|external|\.[^/]*)/")


@dataclass(frozen=True)
class CommitFiles:
    """Vendored code and hidden folders are left out. It is compared and cached by its SHA."""

    git: Callable[..., str] = field(compare=False)
    sha: str
    _texts: dict[str, str] = field(default_factory=dict, compare=False)

    @cached_property
    def files(self) -> list[PurePosixPath]:
        listed = self.git("ls-tree", "-r", "-z", "--name-only", "--full-tree", self.sha)
        return [PurePosixPath(n) for n in listed.split("\0") if n and not NOT_OURS.search(n)]

    @cached_property
    def packages(self) -> set[PurePosixPath]:
        """The folders that have an __init__.py."""
        return {file.parent for file in self.files if file.name == "__init__.py"}

    def text(self, file: PurePosixPath) -> str:
        if str(file) not in self._texts:
            self._texts[str(file)] = self.git("show", f"{self.sha}:{file}")
        return self._texts[str(file)]

    def matching(self, pattern: str, *paths: str) -> list[PurePosixPath]:
        """The files that have a line with this extended regular expression."""
        with suppress(GitError):  # which is also how git says that nothing matches
            found = self.git("grep", "-lzE", "-e", pattern, self.sha, "--", *paths).split("\0")
            names = {PurePosixPath(name.removeprefix(f"{self.sha}:")) for name in found}
            return sorted(names & {*self.files})
        return []
