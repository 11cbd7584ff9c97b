"""A Python's own packages with layers before them, and how one more layer is added."""

from collections.abc import Collection, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from importlib import metadata
from pathlib import Path

from packaging.requirements import Requirement

from nightbench.harness.environment import packages
from nightbench.records.packages import canonical
from nightbench.tasks.execution.packages import Unavailable
from nightbench.tasks.execution.packages.inventory import Inventory
from nightbench.tasks.execution.packages.layers import Wheel
from nightbench.tasks.execution.packages.origins import Origins
from nightbench.tasks.execution.packages.sources import joined
from nightbench.tasks.execution.packages.uv import Request, as_installed


def is_linked_by_path(name: str) -> bool:
    """A framework finds NVIDIA's libraries by a path relative to its own, and not on Python's."""
    return name.startswith("nvidia-") and name != "nvidia-ml-py"


@dataclass(frozen=True, kw_only=True)
class Stack:
    inventory: Inventory
    origins: Origins
    # In the order of the path, so the last added is first.
    layers: tuple[Path, ...] = ()
    # Why each requirement that is absent could not be had.
    left_out: tuple[str, ...] = ()
    # The commit's requirements that the user has chosen not to meet.
    unmet: tuple[Requirement, ...] = ()

    def meeting(
        self,
        wanted: Sequence[Requirement],
        *,
        constraints: Sequence[str] = (),
        overrides: Sequence[str] = (),
        hidden: Collection[str] = (),
        is_vouched_for: bool = False,
    ) -> "Stack":
        """With a layer that meets these requirements, if they are not met already."""
        unmet = self.inventory.unmet(wanted)
        # nightbench fetches outside any container, and builds nothing that it has fetched.
        if by_url := [each.name for each in unmet if each.url]:
            raise Unavailable(f"{by_url[0]} is a URL: install it beforehand")
        origins = self.origins.knowing(
            {
                (name := canonical(each.name)): self.origins.of(name, _pin(each), is_vouched_for)
                for each in unmet
            }
        )
        first = (origins.known[canonical(each.name)] for each in unmet)
        request = Request(
            wanted=sorted(set(map(str, unmet))),
            sources=joined(*first, origins.general, origins.usual),
            constraints=constraints,
            overrides=overrides,
        )
        return replace(self, origins=origins).resolving(request, hidden=hidden).checked(wanted)

    def resolving(
        self, request: Request, when: object = "", hidden: Collection[str] = ()
    ) -> "Stack":
        """The answer to a request is kept for as long as `when` is the same."""
        layers, inventory = self.origins.layers, self.inventory
        key = request, [each.url for each in request.sources], inventory.versions, when
        versions: dict[str, str] = {}
        if request.wanted:
            versions = layers.remembered(key, lambda: self._resolve(request))

        def wheel(name: str, version: str) -> Wheel:
            # What the user has asked for brings its own dependencies.
            is_new = name not in inventory.versions and name not in self.origins.known
            sources = (
                request.sources if is_new or request.newest else self.origins.of(name, version)
            )
            return Wheel(name, version, sources)

        wheels = [wheel(*each) for each in sorted(versions.items())]
        stack = self._with(wheels, hidden=hidden)
        while linked := stack._linked_by({each.name for each in wheels}):
            wheels += [wheel(name, inventory.versions[name]) for name in linked]
            stack = self._with(wheels, hidden=hidden)
        return stack

    def _resolve(self, request: Request) -> dict[str, str]:
        """An index of nightly wheels may have dropped one that is still in the cache."""
        layers, inventory, held = self.origins.layers, self.inventory, {}
        wanted = {canonical(each.name): each for each in inventory.applying(request.wanted)}
        for name in wanted.keys() & self.origins.known if not request.newest else ():
            wheel = Wheel(name, _pin(wanted[name]), self.origins.known[name])
            if not wanted[name].extras and (folder := layers.holding(wheel)):
                inventory, held[name] = inventory.with_layer(folder), wheel.version
        needs = inventory.applying(text for name in held for text in inventory.requires[name])
        texts = [*request.wanted, *(str(each) for each in needs if not each.url)]
        return held | layers.uv.resolve(inventory, replace(request, wanted=texts))

    def checked(self, wanted: Sequence[Requirement]) -> "Stack":
        """uv's settings on this machine may override what it was asked for."""
        for each in wanted:
            if not self.inventory.meets(each):
                found = self.inventory.versions.get(canonical(each.name), "nothing")
                raise Unavailable(f"uv chose {found} for {each}: see the overrides in its settings")
        return self

    def with_any(self, names: Iterable[str]) -> "Stack":
        """With those that it lacks, in versions that change nothing which it has.

        nightbench lends its own where they fit, so that this usually needs no network.
        """
        absent = [name for name in names if name not in self.inventory.versions]
        stack = self
        for name in absent:
            stack = stack._with([], lent=[name]) if stack._can_borrow(name) else stack
        fixed = as_installed(stack.inventory, stack.inventory.versions)
        return stack.meeting(list(map(Requirement, absent)), constraints=fixed)

    def _with(
        self, wheels: Sequence[Wheel], lent: Sequence[str] = (), hidden: Collection[str] = ()
    ) -> "Stack":
        if not (wheels or lent or hidden):
            return self
        layer = self.origins.layers.of(wheels, lent, hidden)
        return replace(
            self,
            inventory=self.inventory.with_layer(layer, hidden),
            origins=self.origins.knowing({each.name: each.sources for each in wheels}),
            layers=(layer, *self.layers),
        )

    def _linked_by(self, names: Collection[str]) -> list[str]:
        """The installed libraries that must lie in one folder with these packages."""
        inventory = self.inventory
        required = inventory.applying(text for name in names for text in inventory.requires[name])
        needed = {canonical(each.name) for each in inventory.with_extras(required)}
        absent = needed.intersection(inventory.versions).difference(names)
        return sorted(name for name in absent if is_linked_by_path(name))

    def _can_borrow(self, name: str) -> bool:
        with suppress(metadata.PackageNotFoundError):
            ours, inventory = metadata.distribution(name), self.inventory
            is_pure = "-none-any" in (ours.read_text("WHEEL") or "")
            fits = bool(ours.files) and (is_pure or inventory.tag == packages.wheel_tag())
            return fits and not inventory.unmet(inventory.applying(ours.requires or ()))
        return False


def _pin(requirement: Requirement) -> str:
    return next(
        (each.version for each in requirement.specifier if each.operator.startswith("==")), ""
    )
