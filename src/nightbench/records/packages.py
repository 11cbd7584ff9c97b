"""Installed packages as suspects."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass

# In a run's environment, this starts the key of each installed distribution.
PACKAGE = "package "
# In pins, the key of the versions to measure in place of the installed ones. No repository can have
# this name.
PACKAGES_PIN = "@packages"
# The version of a package that is not installed.
ABSENT = "none"


@dataclass(frozen=True, kw_only=True)
class PackageChange:
    name: str
    old: str
    new: str

    def __str__(self) -> str:
        if ABSENT in (self.old, self.new):
            added = self.old == ABSENT
            return (
                f"{'adding' if added else 'removing'} {self.name} {self.new if added else self.old}"
            )
        return f"{self.name} {self.old} to {self.new}"


@dataclass(frozen=True, kw_only=True)
class PackageSearch:
    """What measuring with the earlier versions showed."""

    # Those that caused the finding. If `exact`, they are one package or must move together.
    culprits: tuple[PackageChange, ...] = ()
    exact: bool = False
    untested: tuple[PackageChange, ...] = ()
    note: str = ""
    # False while a later night can add to it.
    finished: bool = True


def canonical(name: str) -> str:
    return re.sub(r"[-_.]+", "-", name).lower()


def package_changes(old: Mapping[str, str], new: Mapping[str, str]) -> tuple[PackageChange, ...]:
    """Between two runs' environments. There are none unless both recorded their packages."""
    before, after = (
        {key.removeprefix(PACKAGE): v for key, v in each.items() if key.startswith(PACKAGE)}
        for each in (old, new)
    )
    return version_changes(before, after) if before and after else ()


def version_changes(old: Mapping[str, str], new: Mapping[str, str]) -> tuple[PackageChange, ...]:
    return tuple(
        PackageChange(name=name, old=old.get(name, ABSENT), new=new.get(name, ABSENT))
        for name in sorted({*old, *new})
        # The harness is always the one of the release that runs it.
        if old.get(name) != new.get(name) and name != "nightbench"
    )


def as_pin(changes: Iterable[PackageChange]) -> str:
    """The value for PACKAGES_PIN that undoes these changes."""
    return pin_of({each.name: each.old for each in changes})


def pinned_versions(pin: str) -> dict[str, str]:
    """By name, from a value of PACKAGES_PIN."""
    pairs = (each.partition("==") for each in pin.split())
    return {canonical(name): version for name, _, version in pairs}


def pin_of(versions: Mapping[str, str]) -> str:
    return " ".join(sorted(f"{name}=={version}" for name, version in versions.items()))
