"""An order in which changed packages can be upgraded one suspect at a time."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from graphlib import TopologicalSorter

import numpy as np
from packaging.requirements import InvalidRequirement, Requirement
from packaging.version import InvalidVersion

from nightbench.records.packages import ABSENT, PackageChange, canonical

# Each package's requirements, by its name.
Requires = Mapping[str, Sequence[str]]


def upgrade_order(
    changes: Sequence[PackageChange], old: Requires, new: Requires
) -> list[tuple[PackageChange, ...]]:
    """After each step every requirement holds. Packages that must move together share a step."""
    from scipy.sparse.csgraph import connected_components  # slow to import

    place = {each.name: n for n, each in enumerate(changes)}
    waits_for = np.zeros((len(changes), len(changes)), bool)
    for n, change in enumerate(changes):
        for needed in parsed(new.get(change.name, ())):
            other = place.get(canonical(needed.name))
            if other is not None and _needs(needed, changes[other].new, changes[other].old):
                waits_for[n, other] = True
        for needed in parsed(old.get(change.name, ())):
            other = place.get(canonical(needed.name))
            if other is not None and _needs(needed, changes[other].old, changes[other].new):
                waits_for[other, n] = True
    count, steps = connected_components(waits_for, connection="strong")
    earlier: dict[int, set[int]] = {step: set() for step in range(count)}
    for n, other in zip(*np.nonzero(waits_for), strict=True):
        earlier[steps[n]] |= {steps[other]} - {steps[n]}
    return [
        tuple(changes[n] for n in np.flatnonzero(steps == step).tolist())
        for step in TopologicalSorter(earlier).static_order()
    ]


def parsed(requirements: Iterable[str]) -> Iterator[Requirement]:
    """Those that are valid."""
    for text in requirements:
        with suppress(InvalidRequirement):
            yield Requirement(text)


def _needs(needed: Requirement, own: str, other: str) -> bool:
    """Whether it accepts the version that it was installed with, and not the other."""

    def accepts(version: str) -> bool:
        with suppress(InvalidVersion):
            return needed.specifier.contains(version, prereleases=True)
        return True

    if other == ABSENT:
        return own != ABSENT and "extra" not in str(needed.marker)
    return own != ABSENT and accepts(own) and not accepts(other)


def required_names(requirements: Iterable[str]) -> set[str]:
    return {canonical(each.name) for each in parsed(requirements)}
