"""The bare repository of a mirror, and how objects get into it.

Git cannot fetch from a partial clone, and a fetch from a shallow one loses history. So the objects
of such a clone are copied, and those that it lacks come from its origin.
"""

import functools
import hashlib
import logging
import os
import shutil
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

from nightbench.home import Home, write_whole
from nightbench.locks import Lock
from nightbench.records import FULL_SHA, NightbenchError
from nightbench.tasks.execution.clone import Clone, Remote, is_partial, local_clone
from nightbench.tasks.execution.git import GitError, Login, git, git_bytes
from nightbench.tasks.execution.worktree import NO_HOOKS

log = logging.getLogger(__name__)

REMOTE_HEAD = "refs/nightbench/head"
FROM_ORIGIN = "refs/nightbench/origin"
BRANCHES_AND_TAGS = [f"+refs/{kind}/*:refs/{kind}/*" for kind in ("heads", "tags", "remotes")]
SETTINGS = (
    *NO_HOOKS,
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

# This process does not wait again for an origin that did not give a mirror its history.
_stays_shallow: set[tuple[Path, tuple[str, ...]]] = set()


@functools.lru_cache(maxsize=256)
def _answers_for(mirror: Path, packs: frozenset[Path]) -> dict[object, str]:
    """A pack is named for its content, so the same packs give the same answers."""
    return {}


class BareRepository:
    """A bare copy of one repository. It never forgets a commit, so a force-push loses nothing."""

    def __init__(self, home: Home, url: str, login: Login | None = None) -> None:
        self.home, self.url, self.login = home, url, login
        self.path = home.cache / "mirrors" / hashlib.sha256(os.fsencode(url)).hexdigest()[:16]
        self.objects, self.lfs_store = self.path / "objects", self.path / "lfs"

    @functools.cached_property
    def clone(self) -> Clone | None:
        """The repository itself, if it is on this machine."""
        return local_clone(self.url)

    @property
    def origin(self) -> Remote | None:
        return self.clone.origin if self.clone else None

    @property
    def exists(self) -> bool:
        return all((self.path / name).exists() for name in ("HEAD", "objects", "refs"))

    @property
    def is_shallow(self) -> bool:
        return (self.path / "shallow").exists()

    @property
    def shallow_advice(self) -> str:
        """The end of a message about a commit that is not here."""
        advice = ". It is a shallow clone: `git fetch --unshallow` gets the rest of its history"
        return advice if self.clone and self.clone.is_shallow and self.is_shallow else ""

    def git(self, *arguments: str, stdin: str = "") -> str:
        if is_partial(self.objects):
            return self._with_origin(*arguments, stdin=stdin)
        return self._offline(*arguments, stdin=stdin)

    def _offline(self, *arguments: str, stdin: str = "", env: Mapping[str, str] = {}) -> str:
        """Git fetches no object that it misses."""
        # Without --git-dir, git would pass over a half-made mirror for a checkout around it.
        command = ("--git-dir=.", *arguments)
        return git(self.path, *command, stdin=stdin, settings=SETTINGS, login=self.login, env=env)

    def _with_origin(self, *arguments: str, stdin: str = "") -> str:
        """Git fetches the objects that it misses from the clone's origin."""
        origin = self.origin or Remote("origin", self.url, self.login)
        settings = (
            *SETTINGS,
            *(self.clone.access if self.clone else ()),
            *("remote.origin.url", origin.url, "remote.origin.promisor", "true"),
            *("remote.origin.partialCloneFilter", "blob:none"),
        )
        command = ("--git-dir=.", *arguments)
        with self._lock():
            return git(self.path, *command, stdin=stdin, settings=settings, login=origin.login)

    def _about(self, names: Iterable[str], *arguments: str, stdin: str = "") -> str:
        """Git's answer about some commits, which every finding and every rerun asks for again."""
        if not all(map(FULL_SHA.fullmatch, names)):  # a ref may move
            return self.git(*arguments, stdin=stdin)
        answers, question = self._answers, (arguments, stdin)
        if question not in answers:
            answers[question] = self.git(*arguments, stdin=stdin)
        return answers[question]

    @property
    def _answers(self) -> dict[object, str]:
        return _answers_for(self.path, frozenset(self.objects.glob("pack/*")))

    def look_up(self, names: Sequence[str]) -> list[tuple[str, str]]:
        """The full SHA and the type of each object. That of one which is not here is "missing"."""
        answers, question = self._answers, tuple(names)
        found = answers.get(question) or self._types(names)
        if " missing" not in found:  # It may yet come as a loose object.
            answers[question] = found
        return [(sha, kind) for sha, kind in map(str.split, found.splitlines())]

    def _types(self, names: Iterable[str], env: Mapping[str, str] = {}) -> str:
        listing = ("cat-file", "--batch-check=%(objectname) %(objecttype)")
        stdin = "\n".join(names)
        return stdin and self._offline(*listing, stdin=stdin, env=env)

    def _lock(self) -> Lock:
        return self.home.lock(f"mirror-{self.path.name}")

    def update(self) -> None:
        self.fetch_refs()
        self._deepen()

    def fetch_refs(self) -> None:
        try:
            self.fetch(*BRANCHES_AND_TAGS)
        except GitError as error:
            raise GitError(f"cannot reach the repository {self.url}: {error}") from None

    def fetch(self, *refspecs: str) -> None:
        with self._lock():
            # No git outlives this lock, so none of these is in use.
            for path in [path for pattern in LEFTOVERS for path in self.path.glob(pattern)]:
                path.unlink(missing_ok=True)
            if not (self.exists and self._offline("for-each-ref", "--count=1")):
                self._initialise()
            clone = self.clone
            if clone and (clone.is_shallow or clone.is_partial or self._is_incomplete):
                self._copy_new_objects(clone)  # which leaves only the refs to fetch
            options = ("--quiet", "--prune", "--update-head-ok", "--update-shallow")
            self.git("fetch", *options, "--", self.url, *refspecs)

    @property
    def _is_incomplete(self) -> bool:
        return self.is_shallow or is_partial(self.objects)

    def _initialise(self) -> None:
        """Create the mirror with the repository's hash function, or complete a half-made one."""
        first_sha = self._remote_refs().partition("\t")[0]
        hashing = "sha256" if len(first_sha) == SHA256_DIGITS else "sha1"
        self.path.mkdir(parents=True, exist_ok=True)
        for name in ("HEAD", "config"):
            (self.path / name).unlink(missing_ok=True)
        self._offline("init", "--bare", "--quiet", "--template=", f"--object-format={hashing}")
        self._offline("symbolic-ref", "HEAD", REMOTE_HEAD)

    def _remote_refs(self) -> str:
        return git(Path("/"), "ls-remote", "--", self.url, login=self.login)

    def answers(self) -> bool:
        try:
            return bool(self._remote_refs())
        except GitError:
            return False

    def reach(self) -> None:
        """Ask the repository for its refs, and fetch nothing."""
        try:
            self._remote_refs()
        except GitError as error:
            raise NightbenchError(f"cannot reach the repository {self.url}: {error}") from None

    def _copy_new_objects(self, clone: Clone) -> None:
        files = sorted(path.name for path in clone.objects.glob("*/*"))
        state, copied = hashlib.sha256(ascii(files).encode()).digest(), self.path / "copied"
        if copied.exists() and copied.read_bytes() == state:
            return
        listing = ("cat-file", "--batch-all-objects", "--unordered", "--batch-check=%(objectname)")
        ours = set(self._offline(*listing).split())
        both = self._offline(*listing, env=_borrowing(clone)).split()
        self._pack(clone, [name for name in both if name not in ours])
        if clone.is_shallow or self.is_shallow:
            self._mark_shallow_commits()
        write_whole(copied, state)

    def copy_objects(self, clone: Clone, names: Iterable[str]) -> None:
        """Get these trees and blobs, with all that is in them, as far as the clone has them."""
        with self._lock():
            wanted = self._missing(names)
            wanted -= self._missing(wanted, _borrowing(clone))
            listing = ("rev-list", "--objects", "--no-object-names", "--missing=allow-any")
            stdin = "\n".join(wanted)
            within = stdin and self._offline(
                *listing, "--stdin", stdin=stdin, env=_borrowing(clone)
            )
            self._pack(clone, sorted(self._missing(within.split())))

    def _missing(self, names: Iterable[str], env: Mapping[str, str] = {}) -> set[str]:
        found = map(str.split, self._types(names, env).splitlines())
        return {sha for sha, kind in found if kind == "missing"}

    def _pack(self, clone: Clone, names: Sequence[str]) -> None:
        if not names:
            return
        command = ("pack-objects", "--quiet", "--window=0", "objects/pack/.tmp-pack")
        packs = self._offline(*command, stdin="\n".join([*names, ""]), env=_borrowing(clone))
        for pack in packs.split():
            # Marked before it is in place, or what it lacks would look like damage.
            if clone.is_partial or is_partial(self.objects):
                (self.objects / f"pack/pack-{pack}.promisor").touch()
            for draft in sorted(self.objects.glob(f"pack/.tmp-pack-{pack}.*"), reverse=True):
                draft.rename(draft.with_name(draft.name.removeprefix(".tmp-")))  # the index last

    def _missing_parents(self, commits: Iterable[str]) -> dict[str, set[str]]:
        """For each of the commits that has any."""
        listing = ("--shallow-file", "", "log", "--no-walk", "--no-show-signature", "--stdin")
        if not (stdin := "\n".join(commits)):
            return {}
        lines = self._offline(*listing, "--format=%H %P", stdin=stdin).splitlines()
        graph = {sha: set(parents) for sha, *parents in map(str.split, lines)}
        missing = self._missing(set().union(*graph.values()) - graph.keys())
        return {sha: parents & missing for sha, parents in graph.items() if parents & missing}

    def _mark_shallow_commits(self) -> None:
        """History ends only where a parent is not here, whichever clone the commits came from."""
        listing = ("cat-file", "--batch-all-objects", "--unordered", "--batch-check")
        objects = map(str.split, self._offline(*listing).splitlines())
        if ends := self._missing_parents(sha for sha, kind, _ in objects if kind == "commit"):
            write_whole(self.path / "shallow", "".join(f"{sha}\n" for sha in ends).encode())
        else:
            (self.path / "shallow").unlink(missing_ok=True)

    def _deepen(self) -> None:
        """Get the commits that a shallow clone lacks, without their files.

        Without them, earlier nights would not be known as this one's past.
        """
        with self._lock():
            if not (self.is_shallow and self.origin):
                return
            ends = tuple(sorted((self.path / "shallow").read_text().split()))
            if (self.path, ends) in _stays_shallow:
                return
            try:
                self._fetch_commits(set().union(*self._missing_parents(ends).values()))
            except GitError as error:
                _stays_shallow.add((self.path, ends))
                log.warning(
                    "%s is a shallow clone, and its origin did not give the earlier commits: %s",
                    self.url,
                    error,
                )

    def fetch_from_origin(self, name: str) -> str:
        """The commit of a branch, tag or SHA that a shallow clone lacks."""
        with self._lock():
            self._fetch_commits([f"+{name}:{FROM_ORIGIN}"])
            return self.git("rev-parse", f"{FROM_ORIGIN}^{{commit}}")

    def _fetch_commits(self, refspecs: Iterable[str]) -> None:
        self._ask_origin(refspecs, "fetch", "--filter=tree:0", "--update-shallow")
        self._mark_shallow_commits()

    def _ask_origin(self, wanted: Iterable[str], *fetch: str) -> None:
        if stdin := "\n".join(wanted):
            options = ("--quiet", "--no-tags", "--recurse-submodules=no", "--stdin")
            self._with_origin(*fetch, *options, "origin", stdin=stdin)

    def complete(self, sha: str) -> None:
        """Get the files of a commit that are not here, all at once. Git would get them singly."""
        if not is_partial(self.objects):
            return
        listing = ("rev-list", "--objects", "--no-walk", "--missing=print", sha)
        asked: set[str] = set()
        try:
            while missing := {
                line[1:] for line in self._about([sha], *listing).splitlines() if line[:1] == "?"
            }:
                if missing <= asked:
                    raise GitError("it does not have them")
                asked |= missing
                # Told of our commits, the origin would take it that we have their files.
                self._ask_origin(missing, "-c", "fetch.negotiationAlgorithm=noop", "fetch")
        except GitError as error:
            raise GitError(
                f"{self.url} is a partial or shallow clone that lacks files of {sha}, "
                f"and its origin did not give them: {error}"
            ) from None

    def init_like(self, folder: Path, *options: str) -> None:
        """Make an empty repository with the same hash function."""
        hashing = self._about((), "rev-parse", "--show-object-format")
        folder.mkdir(parents=True, exist_ok=True)
        git(folder, "init", "--quiet", f"--object-format={hashing}", *options)

    def clone_to(self, target: Path) -> None:
        """As `git clone --no-checkout`, which cannot copy a mirror that is shallow and partial."""
        self.init_like(target)
        with self._lock():
            # With hard links, a build or the container's chown would change the mirror's objects.
            shutil.copytree(self.objects, target / ".git/objects", dirs_exist_ok=True)
            if self.is_shallow:
                shutil.copy(self.path / "shallow", target / ".git")
            listing = ("for-each-ref", "--format=create %(refname) %(objectname)")
            refs = git_bytes(self.path, "--git-dir=.", *listing, "refs/heads", "refs/tags")
        stdin = os.fsdecode(refs).replace("create refs/heads/", "create refs/remotes/origin/")
        git(target, "update-ref", "--stdin", stdin=stdin, settings=NO_HOOKS)
        git(target, "remote", "add", "--", "origin", self.url)


def _borrowing(clone: Clone) -> dict[str, str]:
    """The environment in which git reads the clone's objects too. Quotes allow a colon."""
    path = str(clone.objects).replace("\\", "\\\\").replace('"', '\\"')
    return {"GIT_ALTERNATE_OBJECT_DIRECTORIES": f'"{path}"'}
