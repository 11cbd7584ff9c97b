"""What a fresh work tree lacks after `git checkout`: its Git LFS files and its submodules."""

import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from nightbench.tasks.execution.git import GitError, Login, entries, git, git_bytes

NO_HOOKS = ("core.hooksPath", os.devnull)
# Whether or not the user has run `git lfs install`, a checkout writes pointers and `pull` files.
LFS_OFF = ("filter.lfs.process", "", "filter.lfs.smudge", "", "filter.lfs.required", "false")
LFS_ON = (
    *("filter.lfs.process", "git-lfs filter-process"),
    *("filter.lfs.clean", "git-lfs clean -- %f"),
    *("filter.lfs.smudge", "git-lfs smudge -- %f"),
)
SUBMODULE_MODE = "160000"


@dataclass(frozen=True)
class Submodule:
    name: str
    path: str
    sha: str


def uses_lfs(tree: Path) -> bool:
    return bool(git_bytes(tree, "ls-files", "--", ":(attr:filter=lfs)"))


def pull_lfs(tree: Path, url: str, store: Path, login: Login | None) -> None:
    """Replace the pointers with their files. `store` keeps those for the next work tree."""
    with _configured(tree, {"lfs.storage": str(store), "remote.origin.url": url}):
        git(tree, "lfs", "pull", "origin", settings=(*NO_HOOKS, *LFS_ON), login=login)


def submodules(tree: Path) -> Iterator[Submodule]:
    """Those that `git submodule update --init` would check out. Paths need not be UTF-8."""
    if not (tree / ".gitmodules").exists():
        return
    listed = git_bytes(tree, "config", "--file", ".gitmodules", "--null", "--list")
    settings = dict(entry.partition("\n")[::2] for entry in entries(listed))
    names = {
        path: key.removeprefix("submodule.").removesuffix(".path")
        for key, path in settings.items()
        if key.startswith("submodule.") and key.endswith(".path")
    }
    for path, sha in gitlinks(git_bytes(tree, "ls-files", "--stage", "-z")).items():
        if path in names and settings.get(f"submodule.{names[path]}.update") != "none":
            yield Submodule(names[path], path, sha)


def gitlinks(index: bytes) -> dict[str, str]:
    """The commit of each submodule by its path, from the output of `ls-files --stage -z`."""
    rows = (entry.split("\t", 1) for entry in entries(index) if entry.startswith(SUBMODULE_MODE))
    return {path: details.split()[1] for details, path in rows}


def submodule_url(tree: Path, submodule: Submodule, parent_url: str) -> str:
    """With a relative URL resolved against `parent_url`."""
    key, origin = f"submodule.{submodule.name}.url", ("remote.origin.url", parent_url)
    with suppress(GitError):  # `init` would keep an earlier answer
        git(tree, "config", "--unset", key)
    git(tree, "submodule", "--quiet", "init", "--", f":(literal){submodule.path}", settings=origin)
    url = git_bytes(tree, "config", "--null", key)
    if not (url := url.removesuffix(b"\0")):
        raise GitError("its URL is empty")
    return os.fsdecode(url)


@contextmanager
def _configured(tree: Path, settings: Mapping[str, str]) -> Iterator[None]:
    """In the tree's own config. From the environment they would apply to a local origin too."""
    config = tree / ".git" / "config"
    original = config.read_bytes()
    try:
        for key, value in settings.items():
            git(tree, "config", "--", key, value)
        yield
    finally:
        config.write_bytes(original)
