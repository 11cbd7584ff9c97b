"""A repository on this machine, such as the user's checkout. It is only ever read."""

import re
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from nightbench.tasks.execution.git import (
    GitError,
    Login,
    entries,
    git,
    git_bytes,
    is_local,
    split_login,
)
from nightbench.tasks.execution.worktree import NO_HOOKS

# The settings by which a clone reaches its remotes. CI keeps its token in one.
ACCESS = r"(http|credential)\..*|core\.sshcommand"


@dataclass(frozen=True)
class Remote:
    name: str
    url: str
    login: Login | None


@dataclass(frozen=True)
class Clone:
    folder: Path
    git_dir: Path
    # What the linked worktrees of one repository share.
    common_dir: Path
    is_bare: bool

    @classmethod
    def around(cls, folder: Path) -> "Clone | None":
        """The repository that holds this folder."""
        folders = ("--path-format=absolute", "--git-dir", "--git-common-dir")
        try:
            found = git_bytes(folder, "rev-parse", "--is-inside-work-tree", *folders, "--show-cdup")
        except GitError:
            return None
        inside, git_dir, common_dir, *up = entries(found.replace(b"\n", b"\0"))
        root = (folder / up[0]).resolve() if inside == "true" else Path(git_dir)
        return cls(root, Path(git_dir), Path(common_dir), is_bare=inside != "true")

    @classmethod
    def at(cls, folder: Path) -> "Clone | None":
        """Unless the folder is no repository's top, as that of an empty submodule is not."""
        clone = cls.around(folder)
        return clone if clone and clone.folder == folder.resolve() else None

    @property
    def objects(self) -> Path:
        return self.common_dir / "objects"

    @property
    def is_shallow(self) -> bool:
        return (self.common_dir / "shallow").exists()

    @property
    def is_partial(self) -> bool:
        return is_partial(self.objects)

    @property
    def branch(self) -> str:
        """The one that is checked out, or "" with a detached HEAD."""
        return git(self.folder, "branch", "--show-current")

    @property
    def merge_heads(self) -> list[str]:
        """The commits of a merge that is under way."""
        return [sha for path in self.git_dir.glob("MERGE_HEAD") for sha in path.read_text().split()]

    @property
    def sparse_trees(self) -> list[str]:
        """A sparse index has one in place of the files of each folder that is not checked out."""
        if not self.settings(r"index\.sparse"):
            return []
        index = entries(git_bytes(self.folder, "ls-files", "--sparse", "--stage", "-z"))
        return [entry.split()[1] for entry in index if entry.endswith("/")]

    @cached_property
    def _config(self) -> list[tuple[str, str, str]]:
        """The scope, key and value of each setting. A key with no value is true."""
        listed = iter(entries(git_bytes(self.folder, "config", "--list", "--show-scope", "-z")))
        rows = ((scope, *each.partition("\n")) for scope, each in zip(listed, listed, strict=True))
        return [(scope, key, value if has else "true") for scope, key, has, value in rows]

    def settings(self, keys: str) -> list[str]:
        """Those whose keys match, as key, value, key, value."""
        found = (pair for _, *pair in self._config if re.fullmatch(keys, pair[0]))
        return [part for pair in found for part in pair]

    @property
    def access(self) -> list[str]:
        """Those of ACCESS that git has only within this clone."""
        own = (pair for scope, *pair in self._config if scope in ("local", "worktree"))
        return [part for pair in own if re.fullmatch(ACCESS, pair[0]) for part in pair]

    @cached_property
    def remotes(self) -> list[Remote]:
        """The one that a partial clone fetches its objects from comes first, and then origin."""
        config = {key: value for _, key, value in self._config}
        names = [found[1] for key in config if (found := re.fullmatch(r"remote\.(.+)\.url", key))]
        names.sort(key=lambda n: (config.get(f"remote.{n}.promisor") != "true", n != "origin"))
        return [self._remote(name) for name in names]

    def _remote(self, name: str) -> Remote:
        url, login = split_login(git(self.folder, "ls-remote", "--get-url", "--", name))
        is_path = is_local(url) and not url.startswith("file://")
        return Remote(name, str((self.folder / url).resolve()) if is_path else url, login)

    @property
    def origin(self) -> Remote | None:
        """Where it was cloned from."""
        return next(iter(self.remotes), None)

    def is_clone_of(self, url: str) -> bool:
        """Or a worktree of the same repository."""
        if (other := local_clone(url)) and other.common_dir == self.common_dir:
            return True
        return any(_address(remote.url) == _address(url) for remote in self.remotes)

    def has_changes(self, lfs_store: Path) -> bool:
        """In tracked files. Git LFS writes to its store even to compare one."""
        if self.is_bare:
            return False
        settings = (*NO_HOOKS, "core.fsmonitor", "false", "lfs.storage", str(lfs_store))
        # To find renames, a partial clone would fetch files.
        status = ("status", "--porcelain", "--untracked-files=no", "--no-renames")
        try:
            return bool(git(self.folder, *status, settings=settings))
        except GitError:
            return False  # It is only for a warning.


def local_clone(url: str) -> Clone | None:
    return Clone.at(Path(url.removeprefix("file://"))) if is_local(url) else None


def is_partial(objects: Path) -> bool:
    return any(objects.glob("pack/*.promisor"))


def _address(url: str) -> str:
    """What the https and ssh URLs of one repository have in common."""
    bare = re.sub(r"/?(\.git)?/*$", "", url.removeprefix("file://"))
    if is_local(url):
        return bare
    return re.sub(r"^(\w[\w+]*://)?([^/@]*@)?([^/:]+)(:\d+/|:/?|/)", r"\3/", bare).lower()
