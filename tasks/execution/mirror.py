"""Cached mirrors, and clean work trees made from them. The user's checkout is only ever read."""

import functools
import hashlib
import os
import re
from collections.abc import Iterable, Sequence
from pathlib import Path

from nightbench.config import Config
from nightbench.home import Home
from nightbench.locks import Lock
from nightbench.records import FULL_SHA, NightbenchError
from nightbench.records.explanations import ChangedFile
from nightbench.records.job import matches
from nightbench.records.runs import MAIN, Commit, Placement
from nightbench.tasks.execution import worktree
from nightbench.tasks.execution.git import (
    GitError,
    Login,
    NoSuchRef,
    expand_url,
    git,
    is_local,
    split_login,
)

__all__ = ["GitError", "Mirror", "git"]

REMOTE_HEAD = "refs/nightbench/head"
BRANCHES_AND_TAGS = [f"+refs/{kind}/*:refs/{kind}/*" for kind in ("heads", "tags", "remotes")]
SETTINGS = (
    *worktree.NO_HOOKS,
    *("gc.pruneExpire", "never"),
    # Nothing may go on writing once the mirror's lock is released.
    *("gc.autoDetach", "false", "maintenance.autoDetach", "false"),
    # A pack arrives whole or not at all. Loose objects could leave a commit without its files.
    *("fetch.unpackLimit", "1"),
    *("core.fsync", "committed"),
)
# What a git that was killed, or ran out of disk, leaves in a mirror.
LEFTOVERS = ("**/*.lock", "*.new", "objects/**/tmp_*", "objects/pack/.tmp-*", "objects/pack/*.keep")
SHA256_DIGITS = 64
# Git takes a whole first paragraph for the subject, however long.
MAX_TEXT = 1000


@functools.lru_cache(maxsize=256)
def _remembered(
    mirror: Path, packs: frozenset[Path], arguments: tuple[str, ...], stdin: str
) -> str:
    """A pack is named for its content, so the same packs give the same answer."""
    return git(mirror, "--git-dir=.", *arguments, stdin=stdin, settings=SETTINGS)


def _one_line(text: str) -> str:
    """Git allows line breaks and terminal escapes in a name or a subject."""
    return re.sub(r"[\x00-\x1f\x7f-\x9f\u2028\u2029]", " ", text[:MAX_TEXT]).strip()


def _shown(name: str) -> str:
    """A path, URL or ref need not be UTF-8, and a message must be."""
    return _one_line(os.fsencode(name).decode(errors="replace"))


class Mirror:
    """A bare copy of one repository. It never forgets a commit, so a force-push loses nothing."""

    def __init__(
        self,
        home: Home,
        url: str,
        login: Login | None = None,
        name: str = MAIN,
        skip_submodules: Sequence[str] = (),
        lfs: bool = True,
    ) -> None:
        self.home = home
        self.url = url
        self.login = login
        self.name = name
        self.skip_submodules = skip_submodules
        self.lfs = lfs
        self.path = home.cache / "mirrors" / hashlib.sha256(os.fsencode(url)).hexdigest()[:16]

    @classmethod
    def of(cls, config: Config, home: Home, name: str = MAIN) -> "Mirror":
        if name not in config.all_repositories:
            raise NightbenchError("this needs a [repository] in the config")
        repository = config.all_repositories[name]
        url, login = expand_url(repository.url)
        if is_local(url) and not url.startswith("file://"):
            url = str((config.folder / Path(url).expanduser()).resolve())
        return cls(home, url, login, name, repository.skip_submodules, repository.lfs)

    def git(self, *arguments: str, stdin: str = "") -> str:
        # Without --git-dir, git would pass over a half-made mirror for a checkout around it.
        return git(
            self.path, "--git-dir=.", *arguments, stdin=stdin, settings=SETTINGS, login=self.login
        )

    def _about(self, names: Iterable[str], *arguments: str, stdin: str = "") -> str:
        """Git's answer about some commits, which every finding and every rerun asks for again."""
        if not all(map(FULL_SHA.fullmatch, names)):  # a ref may move
            return self.git(*arguments, stdin=stdin)
        return _remembered(self.path, frozenset(self.path.glob("objects/pack/*")), arguments, stdin)

    def _lock(self) -> Lock:
        return self.home.lock(f"mirror-{self.path.name}")

    def _fetch(self, *refspecs: str) -> None:
        with self._lock():
            # No git outlives this lock, so none of these is in use.
            for path in [path for pattern in LEFTOVERS for path in self.path.glob(pattern)]:
                path.unlink(missing_ok=True)
            if not (self._is_repository() and self.git("for-each-ref", "--count=1")):
                self._initialise()
            options = ("--quiet", "--prune", "--update-head-ok", "--update-shallow")
            self.git("fetch", *options, "--", self.url, *refspecs)

    def _is_repository(self) -> bool:
        return all((self.path / name).exists() for name in ("HEAD", "objects", "refs"))

    def _initialise(self) -> None:
        """Create the mirror with the repository's hash function, or complete a half-made one."""
        first_sha = self._remote_refs().partition("\t")[0]
        hashing = "sha256" if len(first_sha) == SHA256_DIGITS else "sha1"
        self.path.mkdir(parents=True, exist_ok=True)
        for name in ("HEAD", "config"):
            (self.path / name).unlink(missing_ok=True)
        self.git("init", "--bare", "--quiet", "--template=", f"--object-format={hashing}")
        self.git("symbolic-ref", "HEAD", REMOTE_HEAD)

    def _remote_refs(self) -> str:
        return git(Path("/"), "ls-remote", "--", self.url, login=self.login)

    def _answers(self) -> bool:
        try:
            return bool(self._remote_refs())
        except GitError:
            return False

    def update(self) -> None:
        try:
            self._fetch(*BRANCHES_AND_TAGS)
        except GitError as error:
            raise GitError(f"cannot reach the repository {self.url}: {error}") from None

    def reach(self) -> None:
        """Ask the repository for its refs, and fetch nothing."""
        try:
            self._remote_refs()
        except GitError as error:
            raise NightbenchError(f"cannot reach the repository {self.url}: {error}") from None

    def has_uncommitted_changes(self) -> bool:
        status = ("--no-optional-locks", "status", "--porcelain", "--untracked-files=no")
        try:
            return Path(self.url).is_absolute() and bool(git(Path(self.url), *status))
        except GitError:
            return False  # a bare repository has no work tree

    def resolve(self, ref: str) -> str:
        """The full SHA of a branch, tag, SHA or expression such as HEAD~3, after `update`."""
        if _shown(ref) != ref.strip():
            raise NoSuchRef(f"the ref {ref!r} is not plain UTF-8 text: give its commit's SHA")
        name = re.split(r"[~^]|@\{", ref)[0]
        try:
            if name == "HEAD":
                self._fetch(f"+HEAD:{REMOTE_HEAD}")
            elif name.startswith("refs/"):
                self._fetch(f"+{name}:{name}")
            elif FULL_SHA.fullmatch(name) and not self.known([name]):
                self._fetch(name)
        except GitError as error:
            # Every repository has a HEAD, and an outage looks the same as a missing ref.
            kind = NoSuchRef if name != "HEAD" and self._answers() else GitError
            raise kind(f"{self.url} has no ref or commit {ref!r} to fetch: {error}") from None
        try:
            sha = self.git("rev-parse", "--verify", "--end-of-options", f"{ref}^{{commit}}")
        except GitError:
            sha = ""
        if not FULL_SHA.fullmatch(sha):  # "^main" verifies too
            raise NoSuchRef(f"{self.url} has no ref or commit {ref!r}")
        return sha

    def known(self, names: Iterable[str]) -> dict[str, str]:
        """The full SHA of each name, full or abbreviated, that is a commit here."""
        shas = [name for name in names if re.fullmatch("[0-9a-fA-F]{7,64}", name)]
        if not shas or not self._is_repository():
            return {}
        answers = self._about(shas, "cat-file", "--batch-check", stdin="\n".join(shas)).splitlines()
        pairs = zip(shas, map(str.split, answers), strict=True)
        return {name: answer[0] for name, answer in pairs if answer[1] == "commit"}

    def require(self, sha: str) -> None:
        """Fetch a pinned commit, unless it is here already."""
        if not self.known([sha]):
            self.update()
            self.resolve(sha)

    def tree(self, sha: str) -> str:
        """A cache key that identifies everything that `check_out` would write."""
        self.require(sha)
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
        fields = map(_one_line, log.split("\0")[:-1])
        found = {
            sha: Commit(sha=sha, author=who, subject=what, repository=self.name, email=email)
            for sha, who, what, email in zip(fields, fields, fields, fields, strict=True)
        }
        return {name: found[sha] for name, sha in full.items()}

    def changed_files(self, old: str, new: str) -> list[ChangedFile]:
        options = ("-r", "-z", "--numstat", "--no-renames")
        listing = self._about([old, new], "diff-tree", *options, old, new)
        rows = (each.split("\t", 2) for each in listing.split("\0") if each)
        return [
            ChangedFile(
                path=_one_line(path),
                added=int(added) if added.isdigit() else None,
                removed=int(removed) if removed.isdigit() else None,
            )
            for added, removed, path in rows
        ]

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
        target.mkdir(parents=True, exist_ok=True)
        with self._lock():
            # With hard links, a build or the container's chown would change the mirror's objects.
            options = ("--quiet", "--no-checkout", "--no-hardlinks", "--origin=origin")
            git(target, "clone", *options, "--", str(self.path), ".")
            if (self.path / "shallow").exists():  # git copies only the branches of a shallow mirror
                git(target, "fetch", "--quiet", "--update-shallow", "origin", sha)
        settings = (*worktree.NO_HOOKS, *worktree.LFS_OFF)
        git(target, "checkout", "--quiet", "--detach", sha, settings=settings)
        git(target, "remote", "set-url", "--", "origin", self.url)
        if self.lfs and worktree.uses_lfs(target):
            self._pull_lfs(target)
        for submodule in worktree.submodules(target):
            path = prefix + submodule.path
            if not (self.skip_submodules and matches(path, self.skip_submodules)):
                self._check_out_submodule(submodule, target, path)

    def _origin(self) -> tuple[str, Login | None] | None:
        """Where the repository was cloned from, if it is a local clone."""
        if not is_local(self.url):
            return None
        folder = Path(self.url.removeprefix("file://"))
        try:
            url, login = split_login(git(folder, "remote", "get-url", "origin"))
        except GitError:
            return None
        is_path = is_local(url) and not url.startswith("file://")
        return str(folder / url) if is_path else url, login

    def _pull_lfs(self, target: Path) -> None:
        try:
            with self._lock():
                try:
                    worktree.pull_lfs(target, self.url, self.path / "lfs", self.login)
                except GitError:
                    # A clone has only the files of the commits that were checked out in it.
                    if not (origin := self._origin()):
                        raise
                    url, login = origin
                    worktree.pull_lfs(target, url, self.path / "lfs", login)
        except GitError as error:
            raise GitError(
                f"cannot get the Git LFS files of {self.url}: {error}\n"
                "That takes git-lfs, and a repository that has them all. "
                "If the suites need none of them, set lfs = false beside its url."
            ) from None

    def _submodule_url(
        self, submodule: worktree.Submodule, parent: Path
    ) -> tuple[str, Login | None]:
        """A relative one means a neighbour of a local clone if there is one, else of its origin."""
        url, login = split_login(worktree.submodule_url(parent, submodule, self.url))
        path = url.removeprefix("file://")
        is_absent = is_local(url) and not any(map(os.path.exists, (path, f"{path}.git")))
        if is_absent and (origin := self._origin()):
            return worktree.submodule_url(parent, submodule, origin[0]), origin[1]
        return url, login

    def _check_out_submodule(self, submodule: worktree.Submodule, parent: Path, path: str) -> None:
        """Check out a submodule through a mirror of its own."""
        try:
            url, login = self._submodule_url(submodule, parent)
            if is_local(url) and not is_local(self.url):
                raise GitError("it points at a local path, and its repository is a remote one")
            mirror = Mirror(
                self.home, url, login or self.login, self.name, self.skip_submodules, self.lfs
            )
            mirror.check_out(submodule.sha, parent / submodule.path, f"{path}/")
        except GitError as error:
            cause = os.fsencode(str(error)).decode(errors="replace")
            raise GitError(
                f"cannot check out the submodule {_shown(path)}: {cause}\n"
                "If it is not needed, list it in skip_submodules beside the repository's url."
            ) from None
