"""One environment on one host: its Python, and the packages that each commit gets in it."""

import sys
from collections.abc import Callable, Sequence
from datetime import UTC, datetime
from functools import cached_property, partial

from packaging.requirements import Requirement

from nightbench.config import Config
from nightbench.config.tables import Environment as Settings
from nightbench.home import Home
from nightbench.records import NightbenchError
from nightbench.records.job import DeviceName
from nightbench.records.packages import ABSENT, PACKAGES_PIN, canonical, pinned_versions
from nightbench.records.runs import MAIN, Night, Pins
from nightbench.tasks.execution.container import Container
from nightbench.tasks.execution.packages import Unavailable, sources
from nightbench.tasks.execution.packages.following import Follower
from nightbench.tasks.execution.packages.inventory import Inventory, inventory_of
from nightbench.tasks.execution.packages.layers import Layers
from nightbench.tasks.execution.packages.origins import PUBLIC, Origins, refusal
from nightbench.tasks.execution.packages.requirements import (
    sources_in,
)
from nightbench.tasks.execution.packages.stack import Stack
from nightbench.tasks.execution.packages.uv import Request, Uv, as_installed, excluded
from nightbench.tasks.execution.runtime import Host, Runtime


class Environment:
    """From the bottom up, its packages are the Python's own, those that `pip` lists, those that
    the commit requires, and those that the pins ask for."""

    def __init__(
        self,
        config: Config,
        home: Home,
        name: str,
        night: Night | None = None,
        proposed: str | None = None,
    ) -> None:
        self.config, self.home, self.name, self.night = config, home, name, night
        self.proposed = proposed
        self.settings = config.environments.get(name, Settings())
        self._stacks: dict[object, Stack | Unavailable] = {}

    @cached_property
    def runtime(self) -> Runtime:
        kind = Container if self.config.runtime.kind == "container" else Host
        return kind(self.config, self.home, self.settings.python)

    @property
    def variables(self) -> dict[str, str]:
        return self.config.build.env | self.settings.env

    def at(self, pins: Pins) -> Stack:
        """Raises Unavailable if the packages cannot be had."""
        sha, packages = pins.get(MAIN), pins.get(PACKAGES_PIN)
        if packages:
            return self._once((sha, packages), lambda: _pinned(self._required(sha), packages))
        return self._required(sha)

    def for_device(self, pins: Pins, needs: Sequence[str], device: DeviceName) -> Stack:
        """With what the harness also needs to watch a GPU, and to profile JAX on one."""
        if device == "cuda":
            is_profiled = needs and "jax" in self.at(pins).inventory.versions
            needs = (*needs, "nvidia-ml-py", *(["absl-py"] if is_profiled else []))
        return self._once((tuple(pins.items()), *needs), lambda: self.at(pins).with_any(needs))

    def _once(self, key: object, make: Callable[[], Stack]) -> Stack:
        if key not in self._stacks:
            try:
                self._stacks[key] = make()
            except Unavailable as error:
                self._stacks[key] = error
        if isinstance(found := self._stacks[key], Unavailable):
            raise found
        return found

    def _required(self, sha: str | None) -> Stack:
        if sha and self.config.build.requirements:
            return self._once(sha, lambda: self._follower.at(sha))
        return self._once(None, self._base)

    def _base(self) -> Stack:
        try:
            return self._listed()
        except NightbenchError as error:
            if self.name not in self.config.environments:
                raise
            # The other environments are still measured.
            raise Unavailable(f"environments.{self.name}: {error}") from None

    def _own(self) -> Stack:
        config = self.config
        inventory = inventory_of(self.home, self.runtime)
        python = [f"--python={self.runtime.python}"]
        if config.runtime.kind == "container":
            python = [f"--python={sys.executable}", f"--python-version={inventory.python}"]
            python.append("--link-mode=copy")  # or the container's chown would change uv's cache
        index = sources.from_config(self.settings.index, config.folder)
        given = sources.from_config(config.runtime.package_sources, config.folder)
        origins = Origins(
            layers=Layers(
                self.home, self.runtime, Uv(python, config.build.timeout_s), inventory.tag
            ),
            own=inventory,
            named=sources.joined(index, given, sources_in(config.folder)),
            usual=given or sources.of_this_machine(),
            known={},
        )
        return Stack(inventory=inventory, origins=origins)

    def _listed(self) -> Stack:
        """What is not pinned is resolved once for each night."""
        own = self._own()
        wanted = own.inventory.applying(self.settings.pip)
        is_met = all(map(_is_pinned, wanted)) and not own.inventory.unmet(wanted)
        if not wanted or (is_met and not self.settings.index):
            return own
        names = [canonical(each.name) for each in wanted]
        request = Request(
            wanted=list(map(str, wanted)), sources=self._sources(own.origins, names), newest=names
        )
        return own.resolving(request, self._when).checked(wanted)

    def _sources(self, origins: Origins, names: Sequence[str]) -> sources.Sources:
        """The index, and then those of the names that it lacks.

        It must have one of them, or a wrong address would measure a stable release as the nightly.
        """
        index, uv = sources.from_config(self.settings.index, self.config.folder), origins.layers.uv
        elsewhere, cause = [] if index else list(names), ""
        for name in names if index else ():
            try:
                origins.layers.remembered((name, self._when), partial(uv.newest, name, index, True))
            except Unavailable as error:
                elsewhere, cause = [*elsewhere, name], str(error)
        if index and elsewhere == names:
            raise Unavailable(f"its index has none of its packages: {cause}")
        # An installed package may be private, and is then not taken from this machine's indexes.
        doubtful = [name for name in elsewhere if name in origins.own.versions.keys() - PUBLIC]
        if refused := [name for name in doubtful if not origins.is_certain(name)]:
            raise Unavailable(refusal(refused[0]))
        return sources.joined(index, *map(origins.of, doubtful), origins.usual)

    @cached_property
    def _when(self) -> object:
        """Changes when its packages are to be resolved anew."""
        is_pinned = all(map(_is_pinned, map(Requirement, self.settings.pip)))
        night = self.night.cases_of if self.night else str(datetime.now(UTC))
        return self.settings.index, self.settings.pip, "" if is_pinned else night

    @cached_property
    def _follower(self) -> Follower:
        base, config = self._required(None), self.config
        listed = (each.name for each in base.inventory.applying(self.settings.pip))
        assert self.night and self.night.branch_tip
        return Follower(
            config=config,
            home=self.home,
            environment=self.name,
            base=base,
            settled=frozenset(map(canonical, (*listed, *config.build.installed))),
            tip=self.night.branch_tip,
            proposed=self.proposed,
            may_lack=not self.settings.python,
        )


def _pinned(stack: Stack, pin: str) -> Stack:
    """With these versions, and what they need that the stack lacks."""
    versions, inventory = pinned_versions(pin), stack.inventory
    hidden = [name for name, version in versions.items() if version == ABSENT]
    wanted = [_exactly(inventory, *each) for each in versions.items() if each[1] != ABSENT]
    # What the present versions do without, the pinned ones do without too.
    present = inventory.applying(t for name in versions for t in inventory.requires.get(name, ()))
    lacking = inventory.unmet_names(present) - versions.keys()
    absent = {*hidden, *(lacking - inventory.versions.keys())}
    if invalid := [each for each in wanted if not inventory.applying([each])]:
        raise Unavailable(f"{invalid[0]} names no valid version")
    return stack.meeting(
        inventory.applying(wanted),
        overrides=[*wanted, *excluded(absent), *as_installed(inventory, lacking)],
        hidden=hidden,
        is_vouched_for=True,
    )


def _exactly(inventory: Inventory, name: str, version: str) -> str:
    """`==2.11.0` would be met by an installed 2.11.0+cu130, which is another build."""
    is_a_build_of_it = inventory.versions.get(name, "").startswith(f"{version}+")
    return f"{name}{'===' if is_a_build_of_it else '=='}{version}"


def _is_pinned(requirement: Requirement) -> bool:
    return any(s.operator in ("==", "===") and "*" not in s.version for s in requirement.specifier)
