"""The requirements that the user has chosen not to meet.

A requirement comes to be unmet in one of two ways. If a commit changed it, it is followed. If the
environment was like that when nightbench first saw it, or the user has changed the package since,
then that package is kept as it is at every commit, until the tracked branch's head is met.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass

from nightbench.home import Home, load, save
from nightbench.records import FORMAT_VERSION


@dataclass(frozen=True, kw_only=True)
class Choices:
    """An environment as it was last seen, with the tracked branch at `tip`."""

    tip: str
    versions: Mapping[str, str]
    kept: tuple[str, ...]
    # Those that commits have asked more of than is installed.
    followed: tuple[str, ...]
    format_version: int = FORMAT_VERSION


def kept_packages(
    home: Home, key: str, tip: str, versions: Mapping[str, str], unmet_at: Callable[[str], set[str]]
) -> set[str]:
    """`key` names the project and the environment. `unmet_at` takes a commit."""
    path = home.state / f"requirements-{key}.json"
    with home.lock(path.stem):
        last = load(path, Choices) if path.exists() else None
        if not last or (last.tip, last.versions) != (tip, versions):
            save(path, last := _updated(last, tip, versions, unmet_at))
    return set(last.kept)


def _updated(
    last: Choices | None, tip: str, versions: Mapping[str, str], unmet_at: Callable[[str], set[str]]
) -> Choices:
    kept = unmet = unmet_at(tip)
    if last:
        names = {*versions, *last.versions}
        changed = {name for name in names if versions.get(name) != last.versions.get(name)}
        # An upgrade that falls short of what commits have asked for is no choice against them.
        chosen = changed & unmet - set(last.followed)
        # Nor is one that would have met the requirement, had a commit not changed that too.
        chosen &= {*last.kept, *unmet_at(last.tip)} if chosen else set()
        kept = (set(last.kept) - changed | chosen) & unmet
    return Choices(
        tip=tip, versions=versions, kept=tuple(sorted(kept)), followed=tuple(sorted(unmet - kept))
    )
