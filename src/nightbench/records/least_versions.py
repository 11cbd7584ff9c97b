"""The oldest version of each package that the harness works with."""

import re
import sys
from collections.abc import Mapping

from nightbench.records import NightbenchError

LEAST = {"numpy": "1.26", "torch": "2.6", "jax": "0.5", "pytest": "7.0", "pluggy": "1.2"}


class TooOld(NightbenchError):
    """It ends the whole suite, so that it is said once."""


def require(versions: Mapping[str, str]) -> None:
    """`versions` are by name, and may be of any packages."""
    old = [
        f"{name} {versions[name]} is too old: the least version is {least}"
        for name, least in LEAST.items()
        if () < _numbers(versions.get(name, "")) < _numbers(least)
    ]
    if old:
        raise TooOld("; ".join(old))


def require_of_imported() -> None:
    """One that is only installed does no harm."""
    require({name: str(getattr(sys.modules.get(name), "__version__", "")) for name in LEAST})


def _numbers(version: str) -> tuple[int, ...]:
    found = re.match(r"(\d+)\.(\d+)", version)
    return tuple(map(int, found.groups())) if found else ()
