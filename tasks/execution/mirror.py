"""Cached mirrors, and clean work trees made from them. The user's checkout is only ever read."""

import os
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path

from nightbench.config import Config
from nightbench.home import Home
from nightbench.records import FULL_SHA, NightbenchError
from nightbench.records.explanations import ChangedFile
from nightbench.records.names import matches
from nightbench.records.runs import MAIN, Commit, Placement
from nightbench.tasks.execution import worktree
from nightbench.tasks.execution.bare import REMOTE_HEAD, BareRepository
from nightbench.tasks.execution.clone import Clone
from nightbench.tasks.execution.git import (
    GitError,
    Login,
    NoSuchRef,
    expand_url,
    git,
    is_local,
    one_line,
    shown,
    split_login,
)

__all__ = ["GitError", "Mirror", "git"]


class Mirror(BareRepository):
    """One repository of the config: its commits, and work trees of them."""

    def __init__(
        self,
        home: Home,
        url: str,
        login: Login | None = None,
        name: str = MAIN,
        skip_submodules: Sequence[str] = (),
        lfs: bool = True,
    ) -> None:
        super().__init__(home, url, login)
        self.name = name
        self.skip_submodules = skip_submodules
        self.lfs = lfs

    @classmethod
    def of(cls, config: Config, home: Home, name: str = MAIN) -> "Mirror":
        if name not in config.all_repositories:
            raise NightbenchError("this needs a [repository] in the config")
        repository = config.all_repositories[name]
        url, login = expand_url(repository.url)
        if is_local(url) and not url.startswith("file://"):
            url = str((config.folder / Path(url).expanduser()).resolve())
        return cls(home, url, login, name, repository.skip_submodules, repository.lfs)

    def of_submodule(self, url: str, login: Login | None = None) -> "Mirror":
        return Mirror(
            self.home, url, login or self.login, self.name, self.skip_submodules, self.lfs
        )

    def skips(self, submodule: str) -> bool:
        """By its path from the top repository."""
        return bool(self.skip_submodules) and matches(submodule, self.skip_submodules)

    def has_uncommitted_changes(self) -> bool:
        """In the tracked files of a local checkout."""
        return bool(self.clone and self.clone.has_changes(self.lfs_store))

    def resolve(self, ref: str) -> str:
        """The full SHA of a branch, tag, SHA or expression such as HEAD~3, after `update`.

        As for `git checkout`, a branch that a clone has only as origin/NAME goes by its name too.
        """
        if shown(ref) != ref.strip():
            raise NoSuchRef(f"the ref {ref!r} is not plain UTF-8 text: give its commit's SHA")
        name, cause = re.split(r"[~^]|@\{", ref)[0], ""
        steps = ref.removeprefix(name)
        name = "HEAD" if name == "@" else name
        try:
            if name == "HEAD":
                self.fetch(f"+HEAD:{REMOTE_HEAD}")
            elif name.startswith("refs/"):
                self.fetch(f"+{name}:{name}")
            elif FULL_SHA.fullmatch(name) and not self.known([name]):
                self.fetch(name)
        except GitError as error:
            cause = f" to fetch: {error}"
            # Every repository has a HEAD, and an outage looks the same as a missing ref.
            if name == "HEAD" or not self.answers():
                raise GitError(f"{self.url} has no ref or commit {ref!r}{cause}") from None
        sha = None if cause else self._commit(name + steps)
        if not sha and (cause or not self._commit(name)) and (other := self._in_origin(name)):
            sha = self._commit(other + steps)
        if not sha:
            raise NoSuchRef(f"{self.url} has no ref or commit {ref!r}{cause}{self.shallow_advice}")
        return sha

    def _commit(self, ref: str) -> str | None:
        try:
            sha = self.git("rev-parse", "--verify", "--end-of-options", f"{ref}^{{commit}}")
        except GitError:
            return None
        return sha if FULL_SHA.fullmatch(sha) else None  # "^main" verifies too

    def _in_origin(self, name: str) -> str | None:
        """The commit that the origin of a local clone knows by this name."""
        if not (name and self.clone):
            return None
        remote = self.origin.name if self.origin else "origin"
        if tracking := self._commit(f"refs/remotes/{remote}/{name}"):
            return tracking
        if self.origin and self.clone.is_shallow:  # which has the refs of one branch, or of none
            with suppress(GitError):
                return self.fetch_from_origin(name.removeprefix(f"{remote}/"))
        return None

    def known(self, names: Iterable[str]) -> dict[str, str]:
        """The full SHA of each name, full or abbreviated, that is a commit here."""
        shas = [name for name in names if re.fullmatch("[0-9a-fA-F]{7,64}", name)]
        if not shas or not self.exists:
            return {}
        found = zip(shas, self.look_up(shas), strict=True)
        return {name: sha for name, (sha, kind) in found if kind == "commit"}

    def require(self, sha: str) -> None:
        """Fetch a pinned commit, unless it is here already."""
        if not self.known([sha]):
            self.fetch_refs()
            self.resolve(sha)

    def tree(self, sha: str) -> str:
        """A cache key that identifies everything that `check_out` would write."""
        self.require(sha)
        self.complete(sha)
        tree = self._about([sha], "rev-parse", f"{sha}^{{tree}}")
        return f"{tree} lfs={self.lfs} skip_submodules={sorted(self.skip_submodules)}"

    def commits(self, shas: Iterable[str]) -> dict[str, Commit]:
        full = self.known(shas)
        if not full:
            return {}
        options = ("--no-walk", "--no-show-signature", "--encoding=UTF-8", "--stdin", "-z")
        log = self.git(
            "log", *options, "--format=%H%x00%an%x00%s%x00%aE", stdin="\n".join(full.values())
        )
        fields = map(one_line, log.split("\0")[:-1])
        found = {
            sha: Commit(sha=sha, author=who, subject=what, repository=self.name, email=email)
            for sha, who, what, email in zip(fields, fields, fields, fields, strict=True)
        }
        return {name: found[sha] for name, sha in full.items()}

    def commit(self, tree: str, parents: Sequence[str], subject: str) -> str:
        """One that no ref leads to. It has its parent's date, so the same tree gives the same."""
        date = self.git("log", "-1", "--no-show-signature", "--format=%ct", parents[0])
        lines = [f"tree {tree}", *(f"parent {sha}" for sha in parents)]
        lines += [f"{role} nightbench <> {date} +0000" for role in ("author", "committer")]
        content = "\n".join([*lines, "", subject, ""])
        return self.git("hash-object", "-w", "-t", "commit", "--stdin", stdin=content)

    def changed_files(self, old: str, new: str) -> list[ChangedFile]:
        options = ("-r", "-z", "--numstat", "--no-renames")
        listing = self._about([old, new], "diff-tree", *options, old, new)
        rows = (each.split("\t", 2) for each in listing.split("\0") if each)
        return [
            ChangedFile(
                path=one_line(path),
                added=int(added) if added.isdigit() else None,
                removed=int(removed) if removed.isdigit() else None,
            )
            for added, removed, path in rows
        ]

    def added_files(self, old: str, new: str) -> set[str]:
        """Not those that were moved."""
        options = ("-r", "-z", "--name-only", "--find-renames", "--diff-filter=A")
        listing = self._about([old, new], "diff-tree", *options, old, new)
        return {one_line(path) for path in listing.split("\0") if path}

    def between(self, good: str, bad: str, first_parent: bool = False) -> dict[str, list[str]]:
        """The commits that `bad` has and `good` lacks, oldest first, each with its parents."""
        options = ["--topo-order", "--reverse", "--parents"]
        options += ["--first-parent"] if first_parent else []
        lines = self._about([good, bad], "rev-list", *options, bad, f"^{good}").splitlines()
        return {sha: parents for sha, *parents in map(str.split, lines)}

    def before(self, sha: str, good: str, bad: str) -> str:
        """The commit to compare it with: its first parent in the graph `between`, or `good`."""
        return next(iter(self.between(good, bad).get(sha, ())), good)

    def forked_from(self, sha: str, tip: str) -> str | None:
        """The last first parent of `tip` that `sha` descends from, unless it is one itself."""
        ahead = list(self.between(sha, tip, first_parent=True).values())
        parents = ahead[0] if ahead else [tip]
        if not parents:
            return None  # unrelated histories
        return None if parents[0] == sha else parents[0]

    def place(self, project: str, shas: Iterable[str], tip: str) -> list[Placement]:
        """The position of each known commit in the ancestry of `tip`."""
        ancestry = self.git("rev-list", "--topo-order", "--reverse", tip).split()
        position = {sha: n for n, sha in enumerate(ancestry)}
        commits = self.commits(shas)
        # One off the branch has the latest position among its ancestors, or -1 if it has none.
        forks = dict(position)
        others = "".join(f"{each.sha}\n" for each in commits.values() if each.sha not in position)
        listing = ("rev-list", "--topo-order", "--reverse", "--parents", "--stdin")
        for line in self.git(*listing, stdin=f"{others}^{tip}\n").splitlines() if others else ():
            sha, *parents = line.split()
            forks[sha] = max((forks.get(parent, -1) for parent in parents), default=-1)
        return [
            Placement(
                project=project,
                commit_sha=name,
                position=forks.get(commit.sha, -1),
                on_branch=commit.sha in position,
                author=commit.author,
                subject=commit.subject,
            )
            for name, commit in commits.items()
        ]

    def check_out(self, sha: str, target: Path, prefix: str = "") -> None:
        """Make a clean work tree at `target`. `prefix` is its path, if it is a submodule's."""
        self.require(sha)
        self.complete(sha)
        self.clone_to(target)
        settings = (*worktree.NO_HOOKS, *worktree.LFS_OFF)
        git(target, "checkout", "--quiet", "--detach", sha, settings=settings)
        if self.lfs and worktree.uses_lfs(target):
            self._pull_lfs(target)
        for submodule in worktree.submodules(target):
            path = prefix + submodule.path
            if not self.skips(path):
                self._check_out_submodule(submodule, target, path)

    def _pull_lfs(self, target: Path) -> None:
        try:
            with self._lock():
                try:
                    worktree.pull_lfs(target, self.url, self.lfs_store, self.login)
                except GitError:
                    # A clone has only the files of the commits that were checked out in it.
                    if not (origin := self.origin):
                        raise
                    worktree.pull_lfs(target, origin.url, self.lfs_store, origin.login)
        except GitError as error:
            raise GitError(
                f"cannot get the Git LFS files of {self.url}: {error}\n"
                "That takes git-lfs, and a repository that has them all. "
                "If the suites need none of them, set lfs = false beside its url."
            ) from None

    def _check_out_submodule(self, submodule: worktree.Submodule, parent: Path, path: str) -> None:
        """Through a mirror of the first source that has its commit."""
        causes = []
        try:
            for mirror in self._sources(submodule, parent):
                try:
                    mirror.require(submodule.sha)
                except GitError as error:
                    causes.append(str(error))
                else:
                    return mirror.check_out(submodule.sha, parent / submodule.path, f"{path}/")
        except GitError as error:
            causes.append(str(error))
        cause = os.fsencode("\n".join(causes)).decode(errors="replace")
        raise GitError(
            f"cannot check out the submodule {shown(path)}: {cause}\n"
            "If it is not needed, list it in skip_submodules beside the repository's url."
        )

    def _sources(self, submodule: worktree.Submodule, parent: Path) -> Iterator["Mirror"]:
        """A local clone's own copy comes first, since it may have commits that are not pushed.

        A relative URL starts at the clone's origin, as it does for git, and else at the clone.
        """
        if self.clone and (own := Clone.at(self.clone.folder / submodule.path)):
            yield self.of_submodule(str(own.folder))
        starts = [(self.origin.url, self.origin.login)] if self.origin else []
        tried = set()
        for start, inherited in [*starts, (self.url, None)]:
            url, login = split_login(worktree.submodule_url(parent, submodule, start))
            if is_local(url) and not is_local(self.url):
                raise GitError("it points at a local path, and its repository is a remote one")
            if url not in tried:
                tried.add(url)
                yield self.of_submodule(url, login or inherited)
