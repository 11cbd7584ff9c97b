"""The requirements that the user has chosen not to meet.

One that the tracked branch came to ask for is followed. Any other that is unmet at its head was so
when nightbench first looked, or became so through the user's own installs. That package is then
kept as it is at every commit.
"""

from collections.abc import Callable
from dataclasses import dataclass

from nightbench.home import Home, load, save
from nightbench.records import FORMAT_VERSION


@dataclass(frozen=True, kw_only=True)
class Followed:
    """The packages that commits have asked more of than is installed, as of the commit `tip`."""

    tip: str
    names: tuple[str, ...] = ()
    format_version: int = FORMAT_VERSION


def kept_packages(
    home: Home, key: str, tip: str, unmet_at: Callable[[str], set[str] | None]
) -> set[str]:
    """`key` names the project and the environment. `unmet_at` gives None if it cannot tell."""
    path = home.state / f"requirements-{key}.json"
    with home.lock(path.stem):
        last = load(path, Followed) if path.exists() else None
        before = unmet_at(last.tip) if last else None
        followed = set(last.names if last else ())
        if (unmet := unmet_at(tip)) is None:
            return (before or set()) - followed
        followed = unmet & followed | (set() if before is None else unmet - before)
        if (latest := Followed(tip=tip, names=tuple(sorted(followed)))) != last:
            save(path, latest)
    return unmet - followed
