"""What `compare` and `explain` measure: their two ends, and the suites that were chosen."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path

from nightbench.config import Config, Suite
from nightbench.config.suites import PinnedSuite
from nightbench.home import Home
from nightbench.records import NightbenchError, PermanentError
from nightbench.records.comparison import Setup, Sides, WorkingTree
from nightbench.records.environments import (
    DEFAULT,
    ENVIRONMENT_PIN,
    names_of,
    split_suite,
    suite_in,
)
from nightbench.records.packages import PACKAGES_PIN
from nightbench.records.runs import MAIN, Night, Pins
from nightbench.tasks.execution.clone import Clone
from nightbench.tasks.execution.mirror import GitError, Mirror
from nightbench.tasks.execution.snapshot import has_changes, snapshot
from nightbench.tasks.execution.suite_runner import SuiteRunner
from nightbench.tasks.execution.suites import kind_of
from nightbench.tasks.pin import temporary_night


@dataclass(frozen=True, kw_only=True)
class Ends:
    """The two things to compare, as the user named them."""

    # With none, both ends are at the tracked ref.
    refs: tuple[str, str] | None = None
    repository: str = MAIN
    # A is where B left the first ref.
    from_fork: bool = False
    # B is HEAD with all that is not committed.
    working_tree: bool = False
    setups: tuple[Setup, Setup] = (Setup(), Setup())
    # If it lies in the checkout, it is none of the user's changes.
    config_file: Path | None = None

    @property
    def environments(self) -> list[str]:
        """Those that are set side by side. With none, each suite runs in its own."""
        return [each.environment for each in self.setups if each.environment]


def setups(
    environments: Sequence[str | None], packages: Sequence[Sequence[str]] = ((), ())
) -> tuple[Setup, Setup]:
    """If only one end names an environment, the other is in the default one."""
    otherwise = DEFAULT if any(environments) else None
    a, b = (
        Setup(environment=name or otherwise, packages=tuple(sorted(versions)))
        for name, versions in zip(environments, packages, strict=True)
    )
    return a, b


@dataclass(frozen=True)
class Pinned:
    """A runner on the config's first worker, and both ends."""

    runner: SuiteRunner
    a: Pins
    b: Pins
    sides: Sides
    # Of the repository that the ends are in, unless the config has none.
    mirror: Mirror | None = None

    def only_in_a(self) -> int:
        """How many commits A has and B lacks."""
        mirror = self.mirror
        return len(mirror.between(self.b[mirror.name], self.a[mirror.name])) if mirror else 0


def resolved(config: Config, home: Home, ends: Ends) -> tuple[str, str]:
    """The full SHAs of its refs."""
    mirror = Mirror.of(config, home, ends.repository)
    mirror.update()
    with suppress(NightbenchError):
        mirror.resolve("HEAD")  # which fetches a detached checkout's commits
    a, b = ends.refs or (config.all_repositories[ends.repository].ref,) * 2
    return mirror.resolve(a), mirror.resolve(b)


@contextmanager
def pinned(config: Config, home: Home, ends: Ends) -> Iterator[Pinned]:
    name, worker = ends.repository, next(iter(config.workers))
    if not (config.repository or ends.refs):
        with temporary_night(config, home) as night:
            old, new = (_pins(night.pins, setup) for setup in ends.setups)
            runner = SuiteRunner(config, home, night, worker, fresh=True)
            yield Pinned(runner, old, new, Sides(setups=ends.setups))
        return
    config = _at_the_checkout(config, home, name) if ends.working_tree else config
    mirror, ours = Mirror.of(config, home, name), _own_files(config, home, ends.config_file)
    base, b = resolved(config, home, ends)
    tree = snapshot(mirror, ours) if ends.working_tree else None
    b = tree.sha if tree else b
    a = _fork(mirror, base, b) if ends.from_fork else base
    commits = mirror.commits([a, b])
    with temporary_night(config, home, fallbacks={name: base}) as night:
        edited = _edited_benchmarks(config, night, mirror, tree) if tree else {}
        night = replace(night, case_pins={**night.case_pins, **edited})
        old, new = (
            _pins({**night.pins, name: sha}, setup)
            for sha, setup in zip((a, b), ends.setups, strict=True)
        )
        sides = Sides(
            a=commits[a],
            b=commits[b],
            setups=ends.setups,
            working_tree=tree,
            own_benchmarks=tuple(edited),
            omits_changes=not tree and _names_head(mirror, ends) and has_changes(mirror, ours),
        )
        runner = SuiteRunner(config, home, night, worker, fresh=True, proposed=new.get(MAIN))
        yield Pinned(runner, old, new, sides, mirror)


def _pins(commits: Pins, setup: Setup) -> Pins:
    environment = {ENVIRONMENT_PIN: setup.environment} if setup.environment else {}
    return {**commits, PACKAGES_PIN: " ".join(setup.packages), **environment}


def _fork(mirror: Mirror, a: str, b: str) -> str:
    try:
        return mirror.git("merge-base", a, b)
    except GitError:
        raise NightbenchError(
            f"the two commits have no common ancestor in {mirror.url}{mirror.shallow_advice}"
        ) from None


def _names_head(mirror: Mirror, ends: Ends) -> bool:
    """Whether an end is what the user has checked out, by a name that follows their commits."""
    if not (mirror.clone and ends.refs):
        return False
    return not {"HEAD", "@", mirror.clone.branch}.isdisjoint(ends.refs)


def _at_the_checkout(config: Config, home: Home, name: str) -> Config:
    """The config with that clone of the repository in which the user stands, if there is one."""
    mirror, here = Mirror.of(config, home, name), Clone.around(Path.cwd())
    clone = here if here and not here.is_bare and here.is_clone_of(mirror.url) else mirror.clone
    if not clone or clone.is_bare:
        raise NightbenchError(
            f"one ref is compared with the working tree, and {mirror.url} has none here: "
            "run this in a clone of it, or name two commits"
        )
    if clone == mirror.clone:
        return config
    url = {"url": str(clone.folder).replace("$", "$$")}
    moved = config.all_repositories[name].model_copy(update=url)
    others = {"repositories": config.repositories | {name: moved}}
    return config.model_copy(update={"repository": moved} if name == MAIN else others)


def _own_files(config: Config, home: Home, config_file: Path | None) -> list[Path]:
    """The home folder, the config, and the cases that lie beside it."""
    beside = (
        path
        for suite in config.suites.values()
        if not (suite.needs_repository or kind_of(suite).in_repository)
        for path in filter(None, [kind_of(suite).pinned_path()])
    )
    named = [config_file.resolve()] if config_file else []
    return [home.root, *named, *((config.folder / path).resolve() for path in beside)]


def _edited_benchmarks(
    config: Config, night: Night, mirror: Mirror, tree: WorkingTree
) -> dict[str, str]:
    """The pins of the suites whose benchmarks are not the tracked branch's in the working tree.

    Both ends run those, since their author wants to see them. A suite with a `ref` keeps to it.
    """
    found = {}
    for name, sha in night.case_pins.items():
        suite = config.suites[name]
        if suite.repository_name != mirror.name or (isinstance(suite, PinnedSuite) and suite.ref):
            continue
        path = kind_of(suite).pinned_path() or "."
        pinned, own = (mirror.git("ls-tree", each, "--", path) for each in (sha, tree.sha))
        if own and own != pinned:
            found[name] = tree.sha
    return found


def narrowed(
    config: Config,
    worker: str | None,
    suites: Sequence[str] | None,
    cases: Sequence[str] | None,
    environments: Sequence[str] = (),
) -> Config:
    """The config with one worker, by default its first, and with only these suites and cases.

    With `environments` to set side by side, it has each suite once, under its plain name.
    """
    worker = worker or next(iter(config.workers))
    if worker not in config.workers:
        raise PermanentError(f"there is no worker {worker!r}")
    known, available = [DEFAULT, *config.environments], config.suites_of(worker)
    if unknown := set(environments) - set(known):
        names = ", ".join(dict.fromkeys(known))
        raise PermanentError(f"there is no environment {min(unknown)!r}: the config has {names}")
    if unknown := set(suites or ()) - {each for name in available for each in names_of(name)}:
        raise PermanentError(f"worker {worker} has no suite {min(unknown)!r}")
    chosen = [name for each in suites or () for name in available if each in names_of(name)]
    if not environments:
        return only(config, worker, {n: config.suites[n] for n in chosen or available}, cases)
    chosen = chosen or [
        name
        for name in available
        if all(suite_in(split_suite(name)[0], each) in available for each in environments)
    ]
    if not chosen:
        names = " and ".join(dict.fromkeys(environments))
        raise PermanentError(f"no suite of worker {worker} runs in {names}: name one with --suite")
    return only(config, worker, {split_suite(n)[0]: config.suites[n] for n in chosen}, cases)


def only(
    config: Config, worker: str, suites: Mapping[str, Suite], cases: Sequence[str] | None
) -> Config:
    whole = {"shard": False} | ({"cases": tuple(cases)} if cases else {})
    chosen = {name: suite.model_copy(update=whole) for name, suite in suites.items()}
    return config.model_copy(update={"suites": chosen, "workers": {worker: config.workers[worker]}})
