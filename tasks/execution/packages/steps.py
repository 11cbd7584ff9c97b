"""Which changes of packages can be undone for a search, in what order, and by which releases."""

import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace

from packaging.version import InvalidVersion, Version

from nightbench.checks.investigation.lab import OutOfTime, Upgrade
from nightbench.checks.investigation.package_order import required_names, upgrade_order
from nightbench.records.packages import ABSENT, PackageChange, as_pin
from nightbench.tasks.execution.packages import Unavailable
from nightbench.tasks.execution.packages.origins import refusal
from nightbench.tasks.execution.packages.sources import joined
from nightbench.tasks.execution.packages.stack import Stack, is_linked_by_path
from nightbench.tasks.execution.packages.uv import Request

NOT_ALONE = "NVIDIA's libraries can be changed only together with the framework that loads them"
# About a year of nightly wheels. Any that are older still count as one step.
MAX_RELEASES = 400


@dataclass(frozen=True)
class Steps:
    # The packages of one suite at one commit, given a value of PACKAGES_PIN.
    with_pin: Callable[[str], Stack]
    deadline: float

    def _in_time(self) -> None:
        if time.monotonic() >= self.deadline:
            raise OutOfTime

    def _undone(self, changes: Sequence[PackageChange] | set[PackageChange]) -> Stack:
        self._in_time()
        return self.with_pin(as_pin(changes))

    def to_undo(self, changes: Sequence[PackageChange]) -> tuple[list[Upgrade], str]:
        """The steps from the earlier versions to the present ones, and why any are left out."""
        now, note = self._undone(()), ""
        # The environment may have changed again since the finding first showed.
        versions = now.inventory.versions
        current = (replace(each, new=versions.get(each.name, ABSENT)) for each in changes)
        changes = [each for each in current if each.old != each.new]
        doubtful = {c for c in changes if c.old != ABSENT and not now.origins.is_certain(c.name)}
        earlier, fetched, wanted = now, set[PackageChange](), set(changes) - doubtful
        while wanted:
            try:
                earlier = self._undone(fetched | wanted)
            except Unavailable:
                for each in sorted(wanted, key=str):
                    try:
                        self._undone([each])
                    except Unavailable as error:
                        wanted, note = wanted - {each}, str(error)
                earlier = self._undone(fetched | wanted)
            fetched |= wanted
            # A removed package is the index's if an earlier version from the index requires it.
            requires = earlier.inventory.requires
            required = required_names(r for f in fetched for r in requires.get(f.name, ()))
            wanted = {each for each in doubtful if each.new == ABSENT and each.name in required}
            doubtful -= wanted
        steps = upgrade_order(changes, earlier.inventory.requires, now.inventory.requires)
        linked = [step for step in steps if all(is_linked_by_path(each.name) for each in step)]
        refused = refusal(min(each.name for each in doubtful)) if doubtful else ""
        usable = [step for step in steps if fetched.issuperset(step) and step not in linked]
        return usable, "; ".join(filter(None, (note, refused, NOT_ALONE if linked else "")))

    def releases(self, upgrade: Upgrade) -> list[Mapping[str, str]]:
        """The versions by which its packages can get from the old to the new, without the ends.

        The package with the most releases leads, and the others take versions that fit it.
        """
        now = self._undone(())
        moved = [each for each in upgrade if ABSENT not in (each.old, each.new)]
        moved = [each for each in moved if not is_linked_by_path(each.name)]
        between = {each: self._between(now, each) for each in moved}
        if not (lead := max(between, key=lambda each: len(between[each]), default=None)):
            return []
        if len(moved) == 1:
            return [{lead.name: version} for version in between[lead]]
        return list(self._fitted(now, moved, lead, between[lead]))

    def _between(self, now: Stack, change: PackageChange) -> list[str]:
        """uv lists no versions, but it gives the newest below any, if this Python can use it."""
        found: list[str] = []
        with suppress(InvalidVersion, Unavailable):
            low, high = sorted(map(Version, (change.old, change.new)))
            sources = joined(*(now.origins.of(change.name, str(each)) for each in (high, low)))
            is_early, uv = low.is_prerelease or high.is_prerelease, now.origins.layers.uv
            # `<2.0` excludes the previews of 2.0, and so does not serve.
            while len(found) < MAX_RELEASES:
                self._in_time()
                above = Version(found[-1]).public if found else high.public
                wanted = f"{change.name}>={low.public},!={low.public},<={above},!={above}"
                found.append(uv.newest(wanted, sources, is_early))
        return found[::-1] if not found or Version(change.old) < Version(change.new) else found

    def _fitted(
        self, now: Stack, moved: Sequence[PackageChange], lead: PackageChange, versions: list[str]
    ) -> Iterator[Mapping[str, str]]:
        names = {each.name for each in moved}
        others = {k: v for k, v in now.inventory.versions.items() if k not in names}
        sources = joined(*(now.origins.of(each.name) for each in moved), now.origins.usual)
        for version in versions:
            self._in_time()
            with suppress(InvalidVersion, Unavailable):
                wanted = [_range(each) for each in moved if each != lead]
                request = Request(wanted=[f"{lead.name}=={version}", *wanted], sources=sources)
                found = now.origins.layers.uv.resolve(
                    replace(now.inventory, versions=others), request
                )
                yield {name: found[name] for name in names}


def _range(change: PackageChange) -> str:
    low, high = sorted(map(Version, (change.old, change.new)))
    return f"{change.name}>={low.public},<={high.public}"
