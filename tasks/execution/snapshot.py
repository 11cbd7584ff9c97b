"""A checkout's uncommitted state as a commit in its mirror. Nothing in the checkout is written."""

import logging
import os
import shutil
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from nightbench.records import NightbenchError
from nightbench.records.comparison import MAX_NEW_FILE_MB, WorkingTree
from nightbench.tasks.execution.clone import Clone
from nightbench.tasks.execution.git import entries, git_bytes, shown
from nightbench.tasks.execution.mirror import Mirror
from nightbench.tasks.execution.worktree import LFS_ON, NO_HOOKS, SUBMODULE_MODE, gitlinks

log = logging.getLogger(__name__)

MB = 1_000_000
# More untracked files than this are a build or an environment that git was not told to ignore.
MAX_NEW_FILES, MAX_NEW_MB = 5000, 200
# The settings that decide what `git add` makes of a file.
ADDING = (
    r"filter\..*|core\.(autocrlf|eol|filemode|symlinks|ignorecase|excludesfile|attributesfile)"
    r"|core\.(trustctime|checkstat)"
)
# Whatever the user's global config says. Without sparse checkout, the index says what is absent.
PLAIN = (
    *NO_HOOKS,
    *("core.fsmonitor", "false", "core.untrackedCache", "false", "core.splitIndex", "false"),
    *("core.sparseCheckout", "false", "core.safecrlf", "false", "core.fsync", "committed"),
)


def snapshot(mirror: Mirror, ours: Collection[Path] = (), prefix: str = "") -> WorkingTree:
    """The commit that `git add --all` and `git commit` would make, or HEAD if nothing has changed.

    `ours` are nightbench's own files and folders, which are no change while git does not track
    them. `prefix` is the checkout's path, if it is a submodule's.
    """
    head = mirror.resolve("HEAD")
    mirror.complete(head)
    with _copied_index(mirror) as index:
        index.distrust_marks()
        new, left_out = _without_the_large(index.clone.folder, index.untracked(ours))
        left_out = [shown(prefix + path) for path in left_out]
        if conflicts := index.list("diff-files", "--name-only", "--diff-filter=U"):
            log.warning("%s has a conflict, and is measured as it is", shown(prefix + conflicts[0]))
        submodules: dict[str, str | None] = {}
        for path, clone in index.submodules():
            if mirror.skips(prefix + path):
                submodules[path] = None
                continue
            inner = snapshot(mirror.of_submodule(str(clone.folder)), ours, f"{prefix}{path}/")
            submodules[path] = inner.sha
            left_out += inner.left_out
        tree = index.write_tree(new, submodules, head)
        merged = list(map(mirror.resolve, index.clone.merge_heads))
    is_clean = not merged and tree == mirror.git("rev-parse", f"{head}^{{tree}}")
    sha = head if is_clean else mirror.commit(tree, [head, *merged], "The working tree")
    return WorkingTree(sha=sha, head=mirror.commits([head])[head], left_out=tuple(left_out))


def has_changes(mirror: Mirror, ours: Collection[Path] = ()) -> bool:
    """New files count too. Unlike a snapshot, this stores none of them."""
    if not mirror.clone or mirror.clone.is_bare:
        return False
    if mirror.has_uncommitted_changes():
        return True
    with _copied_index(mirror) as index:
        return any(not path.endswith("/") for path in index.untracked(ours))


def _without_the_large(root: Path, untracked: Sequence[str]) -> tuple[list[str], list[str]]:
    """The files to add, and what is left out: large files, and other repositories."""
    sizes = {path: (root / path).lstat().st_size for path in untracked if not path.endswith("/")}
    small = {path: size for path, size in sizes.items() if size <= MAX_NEW_FILE_MB * MB}
    if len(small) > MAX_NEW_FILES or sum(small.values()) > MAX_NEW_MB * MB:
        share = Counter[str]()
        for path, size in small.items():
            share[path.partition("/")[0]] += 1 if len(small) > MAX_NEW_FILES else size
        most = shown(share.most_common(1)[0][0])
        raise NightbenchError(
            f"{root} has {len(small):,} untracked files of {sum(small.values()) / MB:,.0f} MB, "
            f"with the largest share in {most}: list what is not source in "
            ".gitignore or .git/info/exclude, or `git add` what is"
        )
    return list(small), [path for path in untracked if path not in small]


@dataclass(frozen=True)
class _Index:
    """A copy of a checkout's index, in a git folder of ours that writes to the mirror."""

    mirror: Mirror
    clone: Clone
    git_dir: Path

    def git(self, *arguments: str, paths: Iterable[str] = ()) -> bytes:
        lfs = (*LFS_ON, "lfs.storage", str(self.mirror.lfs_store))
        settings = (*self.clone.settings(ADDING), *PLAIN, *(lfs if shutil.which("git-lfs") else ()))
        env = {
            "GIT_DIR": str(self.git_dir),
            "GIT_WORK_TREE": str(self.clone.folder),
            "GIT_OBJECT_DIRECTORY": str(self.mirror.objects),
        }
        stdin = "".join(f"{path}\0" for path in paths)
        return git_bytes(self.clone.folder, *arguments, stdin=stdin, settings=settings, env=env)

    def list(self, command: str, *arguments: str) -> Sequence[str]:
        return entries(self.git(command, "-z", *arguments))

    def distrust_marks(self) -> None:
        """Git passes over a file that is marked as unchanged, or as outside a sparse checkout."""
        marked = [(row[0], row[2:]) for row in self.list("ls-files", "-v") if row[0] in "hsS"]
        absent = {
            p for mark, p in marked if mark != "h" and not os.path.lexists(self.clone.folder / p)
        }
        if paths := [path for _, path in marked if path not in absent]:
            for option in ("--no-assume-unchanged", "--no-skip-worktree"):
                self.git("update-index", option, "-z", "--stdin", paths=paths)

    def untracked(self, ours: Collection[Path]) -> Sequence[str]:
        """Those that are not ignored. Another repository is listed as a folder."""
        root = self.clone.folder
        within = [str(path.relative_to(root)) for path in ours if root in path.parents]
        hidden = [path for path in within if not self.list("ls-files", "--", f":(literal){path}")]
        return self.list("ls-files", "--others", "--exclude-standard", "--", *_all_but(hidden))

    def submodules(self) -> Iterator[tuple[str, Clone]]:
        """Those that are checked out."""
        for path in gitlinks(self.git("ls-files", "--stage", "-z")):
            if clone := Clone.at(self.clone.folder / path):
                yield path, clone

    def write_tree(self, new: Iterable[str], submodules: dict[str, str | None], head: str) -> str:
        """`submodules` gives each its commit, or None to leave it as it is."""
        self.git("add", "--update", "--", *_all_but(submodules))
        self.git("update-index", "--add", "--replace", "-z", "--stdin", paths=new)
        links = (f"{SUBMODULE_MODE} {sha}\t{path}" for path, sha in submodules.items() if sha)
        self.git("update-index", "-z", "--index-info", paths=links)
        tree = self.git("write-tree", "--missing-ok").decode().strip()
        # What was staged, and not edited since, is only in the checkout's own objects.
        changes = self.list("diff-tree", "-r", "--no-renames", "--diff-filter=d", head, tree)
        self.mirror.copy_objects(self.clone, (change.split()[3] for change in changes[::2]))
        return tree


def _all_but(paths: Iterable[str]) -> list[str]:
    return [f":(exclude,literal){path}" for path in paths]


@contextmanager
def _copied_index(mirror: Mirror) -> Iterator[_Index]:
    clone = mirror.clone
    assert clone, "only a local checkout has a working tree"
    # Git would take a folder whose tree is not in the mirror for an empty one.
    mirror.copy_objects(clone, clone.sparse_trees)
    with mirror.home.scratch() as scratch:
        mirror.init_like(scratch, "--template=")
        git_dir = scratch / ".git"
        # With their times, by which git knows the files that changed just as they were staged.
        for path in (*clone.git_dir.glob("index"), *clone.git_dir.glob("sharedindex.*")):
            shutil.copy2(path, git_dir)
        (git_dir / "info").mkdir()
        for name in ("info/exclude", "info/attributes"):
            if (clone.common_dir / name).exists():
                shutil.copy(clone.common_dir / name, git_dir / name)
        yield _Index(mirror, clone, git_dir)
