"""Gives each commit the packages that it requires, except where the user has chosen otherwise."""

import logging
from dataclasses import dataclass, replace
from functools import cached_property

from packaging.requirements import Requirement

from nightbench.config import Config
from nightbench.config.tables import Build
from nightbench.home import Home
from nightbench.records import NightbenchError, PermanentError
from nightbench.records.packages import canonical
from nightbench.tasks.execution.mirror import Mirror
from nightbench.tasks.execution.packages import Unavailable
from nightbench.tasks.execution.packages.choices import kept_packages
from nightbench.tasks.execution.packages.origins import Origins
from nightbench.tasks.execution.packages.requirements import Requirements, requirements_of
from nightbench.tasks.execution.packages.sources import joined
from nightbench.tasks.execution.packages.stack import Stack
from nightbench.tasks.execution.packages.uv import as_installed, excluded

log = logging.getLogger(__name__)


@dataclass(frozen=True, kw_only=True)
class Follower:
    config: Config
    home: Home
    environment: str
    # The environment's packages, before any commit's.
    base: Stack
    # Those that the config has settled.
    settled: frozenset[str]
    # Where the tracked branch stands.
    tip: str
    # The commit that a comparison proposes, if this is for one.
    proposed: str | None
    # Whether a package's absence can be a choice, which it is not in a further Python.
    may_lack: bool

    def at(self, sha: str) -> Stack:
        """A package that is absent and cannot be had is left out: a suite that needs it will fail.

        One that is there in another version raises Unavailable, or the wrong one would be measured.
        """
        asked, inventory, kept = self._vetted(sha), self.base.inventory, self._kept
        followed = (each for each in asked.of(inventory) if canonical(each.name) not in kept)
        passed_over = [r for r in inventory.unmet(asked.of(inventory)) if canonical(r.name) in kept]
        unmet = [each for each in inventory.unmet(followed) if canonical(each.name) not in kept]
        stack = replace(self.base, origins=self._origins(asked), unmet=tuple(passed_over))
        if not unmet:
            return stack
        constraints, overrides = self._limits(asked)

        def meeting(wanted: list[Requirement]) -> Stack:
            return stack.meeting(wanted, constraints=constraints, overrides=overrides)

        try:
            return meeting(unmet)
        except Unavailable:
            had = [each for each in unmet if canonical(each.name) in inventory.versions]
        try:
            found, left_out = meeting(had), {}
        except Unavailable as error:
            raise Unavailable(f"the commit's requirements cannot be met: {error}") from None
        for each in [each for each in unmet if each not in had]:
            try:
                found, had = meeting([*had, each]), [*had, each]
            except Unavailable as error:
                left_out[each.name] = f"The commit's requirement {each.name} is left out: {error}."
        for line in left_out.values():
            log.warning("%s", line)
        return replace(found, left_out=tuple(left_out.values()))

    def _origins(self, asked: Requirements) -> Origins:
        origins = self.base.origins
        given = origins.usual if self.config.runtime.package_sources else ()
        locked = {name: joined(given, sources) for name, sources in asked.origins.items()}
        named = joined(origins.named, asked.sources)
        return replace(origins, named=named, known={**locked, **origins.known})

    def _limits(self, asked: Requirements) -> tuple[list[str], list[str]]:
        """The constraints and the overrides under which the unmet requirements are met."""
        inventory = self.base.inventory
        every = [*asked.bounds, *asked.overrides, *filter(inventory.meets, asked.of(inventory))]
        fixed = self._kept | {canonical(each.name) for each in every if each.url}
        free = [each for each in every if canonical(each.name) not in fixed]
        overrides = [str(each) for each in asked.overrides if each in free]
        overrides += as_installed(inventory, fixed) + excluded(asked.projects - {""})
        return sorted({f"{each.name}{each.specifier}" for each in free}), overrides

    @cached_property
    def _mirror(self) -> Mirror:
        return Mirror.of(self.config, self.home)

    def _asked(self, sha: str) -> Requirements:
        self._mirror.require(sha)
        entries = self.config.build.requirements
        return requirements_of(self._mirror, sha, entries, self.base.inventory)

    @cached_property
    def _at_tip(self) -> Requirements | None:
        """None if they are not valid, which is no fault of the other commits."""
        try:
            asked = self._asked(self.tip)
        except Unavailable:
            return None
        if absent := [each for each in asked.absent if each not in Build().requirements]:
            raise PermanentError(f"build.requirements: the tracked branch has no {absent[0]}")
        return asked

    def _vetted(self, sha: str) -> Requirements:
        """A commit from outside the tracked branch may not choose from where this host fetches."""
        if sha == self.tip:
            return self._at_tip or self._asked(sha)
        asked, tip = self._asked(sha), self._at_tip or Requirements()
        own = asked.all_sources - tip.all_sources - {*self.base.origins.named}
        if not own or not self._mirror.between(self.tip, sha):
            return asked
        return replace(
            asked,
            sources=[each for each in asked.sources if each not in own],
            origins={name: found for name, found in asked.origins.items() if own.isdisjoint(found)},
        )

    def _unmet_at(self, sha: str) -> set[str] | None:
        try:
            asked = (sha == self.tip and self._at_tip) or self._asked(sha)
        except NightbenchError:
            return None
        return self.base.inventory.unmet_names(asked.of(self.base.inventory))

    @cached_property
    def _kept(self) -> frozenset[str]:
        """The packages that stay as they are, whatever a commit asks for."""
        key, versions = f"{self.config.project}@{self.environment}", self.base.inventory.versions
        chosen = kept_packages(self.home, key, self.tip, self._unmet_at)
        if not self.may_lack:
            chosen &= versions.keys()
        # The user has installed what their own change asks for, which is no choice against it.
        if chosen and self.proposed and self._mirror.between(self.tip, self.proposed):
            chosen &= self._unmet_at(self.proposed) or set()
        return self.settled | chosen
