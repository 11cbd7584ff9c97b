"""Cached mirrors, and clean work trees made from them. The user's checkout is only ever read."""

import hashlib
import os
import re
import subprocess
from collections.abc import Iterable
from pathlib import Path
from string import Template
from urllib.parse import urlsplit

from nightbench.config import Config
from nightbench.home import Home
from nightbench.records import FULL_SHA, NightbenchError
from nightbench.records.runs import MAIN, Commit, Placement

GIT_TIMEOUT_S = 3600
REMOTE_HEAD = "refs/nightbench/head"
BRANCHES_AND_TAGS = [f"+refs/{kind}/*:refs/{kind}/*" for kind in ("heads", "tags", "remotes")]
# Set inside a git hook, these would point our commands at the user's own repository.
INHERITED_LOCATION = ("GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE", "GIT_OBJECT_DIRECTORY")


class GitError(NightbenchError):
    pass


def git(folder: Path, *arguments: str, stdin: str = "", settings: Iterable[str] = ()) -> str:
    """`settings` are key, value, key, value. They go by environment, which `ps` does not show."""
    env = {key: value for key, value in os.environ.items() if key not in INHERITED_LOCATION}
    env |= {"GIT_TERMINAL_PROMPT": "0", "LC_ALL": "C"}
    pairs = iter(settings)
    for key, value in zip(pairs, pairs, strict=True):
        n = int(env.get("GIT_CONFIG_COUNT", 0))
        env |= {f"GIT_CONFIG_KEY_{n}": key, f"GIT_CONFIG_VALUE_{n}": value}
        env["GIT_CONFIG_COUNT"] = str(n + 1)
    try:
        done = subprocess.run(
            ["git", "-C", folder, *arguments],
            input=stdin,
            env=env,
            capture_output=True,
            encoding="utf-8",
            errors="replace",
            timeout=GIT_TIMEOUT_S,
        )
    except FileNotFoundError:
        raise NightbenchError("git is not installed") from None
    except subprocess.TimeoutExpired:
        raise GitError(f"git {arguments[0]} did not finish in {GIT_TIMEOUT_S} s") from None
    if done.returncode:
        lines = done.stderr.strip().splitlines() or [f"git {arguments[0]} failed"]
        cause = next((line for line in lines if line.startswith("fatal:")), lines[-1])
        raise GitError(_without_login(cause.removeprefix("fatal: ")))
    return done.stdout.strip()


def _without_login(text: str) -> str:
    return re.sub(r"(https?://)[^/\s]*@", r"\1", text)


def _is_local(url: str) -> bool:
    return url.startswith("file://") or ":" not in url.split("/")[0]


class Mirror:
    """A bare copy of one repository. It never forgets a commit, so a force-push loses nothing."""

    def __init__(
        self, home: Home, url: str, logins: tuple[str, ...] = (), name: str = MAIN
    ) -> None:
        self.home = home
        self.name = name
        self.url = _without_login(url)
        self.logins = logins
        if self.url != url:
            # Only git's environment holds the login: no file, log or measured program sees it.
            private, public = urlsplit(url), urlsplit(self.url)
            self.logins += (
                f"url.{private.scheme}://{private.netloc}/.insteadOf",
                f"{public.scheme}://{public.netloc}/",
            )
        self.path = home.cache / "mirrors" / hashlib.sha256(self.url.encode()).hexdigest()[:16]

    @classmethod
    def of(cls, config: Config, home: Home, name: str = MAIN) -> "Mirror":
        if name not in config.all_repositories:
            raise NightbenchError("this needs a [repository] in the config")
        url = Template(config.all_repositories[name].url)
        if unset := [key for key in url.get_identifiers() if key not in os.environ]:
            raise NightbenchError(f"the repository's URL uses ${unset[0]}, which is not set")
        address = url.safe_substitute(os.environ)
        if _is_local(address) and not address.startswith("file://"):
            address = str((config.folder / Path(address).expanduser()).resolve())
        return cls(home, address, name=name)

    def git(self, *arguments: str, stdin: str = "") -> str:
        return git(self.path, *arguments, stdin=stdin, settings=self.logins)

    def _fetch(self, *refspecs: str) -> None:
        with self.home.lock(f"mirror-{self.path.name}"):
            if not (self.path / "HEAD").exists():
                self.path.mkdir(parents=True, exist_ok=True)
                self.git("init", "--bare", "--quiet")
                self.git("config", "gc.pruneExpire", "never")
                self.git("config", "gc.autoDetach", "false")
                self.git("symbolic-ref", "HEAD", REMOTE_HEAD)
            options = ("--quiet", "--prune", "--update-head-ok", "--update-shallow")
            self.git("fetch", *options, "--", self.url, *refspecs)

    def update(self) -> None:
        try:
            self._fetch(*BRANCHES_AND_TAGS)
        except GitError as error:
            raise NightbenchError(f"cannot reach the repository {self.url}: {error}") from None

    def reach(self) -> None:
        """Ask the repository for its refs, and fetch nothing."""
        try:
            git(Path("/"), "ls-remote", "--", self.url, "HEAD", settings=self.logins)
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
        try:
            if ref.startswith("HEAD"):
                self._fetch(f"+HEAD:{REMOTE_HEAD}")
            elif ref.startswith("refs/"):
                self._fetch(f"+{ref}:{ref}")
            elif FULL_SHA.fullmatch(ref) and not self.known([ref]):
                self._fetch(ref)
            return self.git("rev-parse", "--verify", "--end-of-options", f"{ref}^{{commit}}")
        except GitError:
            raise NightbenchError(f"{self.url} has no ref or commit {ref!r}") from None

    def known(self, names: Iterable[str]) -> dict[str, str]:
        """The full SHA of each name, full or abbreviated, that is a commit here."""
        shas = [name for name in names if re.fullmatch("[0-9a-fA-F]{7,64}", name)]
        if not shas or not (self.path / "HEAD").exists():
            return {}
        answers = self.git("cat-file", "--batch-check", stdin="\n".join(shas)).splitlines()
        pairs = zip(shas, map(str.split, answers), strict=True)
        return {name: answer[0] for name, answer in pairs if answer[1] == "commit"}

    def require(self, sha: str) -> None:
        """Fetch a pinned commit, unless it is here already."""
        if not self.known([sha]):
            self.update()
            self.resolve(sha)

    def tree(self, sha: str) -> str:
        self.require(sha)
        return self.git("rev-parse", f"{sha}^{{tree}}")

    def commits(self, shas: Iterable[str]) -> dict[str, Commit]:
        full = self.known(shas)
        if not full:
            return {}
        log = self.git(
            "log",
            "--no-walk",
            "--stdin",
            "--format=%H%x00%an%x00%s",
            stdin="\n".join(full.values()),
        )
        rows = (line.split("\0") for line in log.split("\n"))
        found = {
            sha: Commit(sha=sha, author=who, subject=what, repository=self.name)
            for sha, who, what in rows
        }
        return {name: found[sha] for name, sha in full.items()}

    def between(self, good: str, bad: str, first_parent: bool = False) -> dict[str, list[str]]:
        """The commits that `bad` has and `good` lacks, oldest first, each with its parents."""
        options = ["--topo-order", "--reverse", "--parents", *["--first-parent"] * first_parent]
        lines = self.git("rev-list", *options, bad, f"^{good}").splitlines()
        return {sha: parents for sha, *parents in map(str.split, lines)}

    def forked_from(self, sha: str, tip: str) -> str | None:
        """The last first parent of `tip` that `sha` descends from, unless it is one itself."""
        ahead = list(self.between(sha, tip, first_parent=True).values())
        parents = ahead[0] if ahead else [tip]
        if not parents:
            return None  # unrelated histories
        return None if parents[0] == sha else parents[0]

    def place(self, project: str, shas: Iterable[str], tip: str) -> list[Placement]:
        """Where each commit that this repository knows stands in the ancestry of `tip`."""
        ancestry = self.git("rev-list", "--topo-order", "--reverse", tip).split()
        position = {sha: n for n, sha in enumerate(ancestry)}
        return [
            Placement(
                project=project,
                commit_sha=name,
                position=position.get(
                    commit.sha if commit.sha in position else self._fork(commit.sha, tip), -1
                ),
                on_branch=commit.sha in position,
                author=commit.author,
                subject=commit.subject,
            )
            for name, commit in self.commits(shas).items()
        ]

    def _fork(self, sha: str, tip: str) -> str:
        try:
            return self.git("merge-base", sha, tip)
        except GitError:
            return ""  # unrelated histories

    def check_out(self, sha: str, target: Path) -> None:
        """Make a clean work tree at `target`. Submodules come through mirrors of their own."""
        self.require(sha)
        target.mkdir(parents=True, exist_ok=True)
        git(target, "clone", "--quiet", "--no-checkout", "--", str(self.path), ".")
        if (self.path / "shallow").exists():  # git copies only the branches of a shallow mirror
            git(target, "fetch", "--quiet", "--update-shallow", "origin", sha)
        git(target, "checkout", "--quiet", "--detach", sha)
        git(target, "remote", "set-url", "origin", self.url)
        if not (target / ".gitmodules").exists():
            return
        git(target, "submodule", "--quiet", "init")  # resolves relative URLs
        modules = git(target, "config", "--file", ".gitmodules", "--null", "--list")
        for key, _, path in (entry.partition("\n") for entry in modules.split("\0")):
            if not key.endswith(".path"):
                continue
            entry = git(target, "ls-tree", sha, "--", path).split()
            if entry[1:2] != ["commit"]:
                continue  # listed, but no longer part of the tree
            url = git(target, "config", key.removesuffix(".path") + ".url")
            if _is_local(url) and not _is_local(self.url):
                raise GitError(f"submodule {path} of a remote repository points at a local path")
            Mirror(self.home, url, self.logins).check_out(entry[2], target / path)
