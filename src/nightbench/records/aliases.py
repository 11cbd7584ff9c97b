"""Renamed cases."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from nightbench.records import NightbenchError

# What starts a case's parameters: "sum[n=8]", "sum(8)", "sum/8".
PARAMETERS = ("[", "(", "/")


@dataclass(frozen=True, kw_only=True)
class Alias:
    """A renamed case, whose history goes on under its new name."""

    project: str
    old_name: str
    new_name: str
    from_config: bool = False

    def renames(self, name: str) -> bool:
        """One that gives a case its first parameters leaves alone the cases that have some."""
        gains_parameters = covers(self.old_name, self.new_name)
        return name == self.old_name if gains_parameters else covers(self.old_name, name)


def current_name(name: str, aliases: Sequence[Alias]) -> str:
    """An alias covers a case with all of its parameters, and may lead to another alias."""
    unused = sorted(aliases, key=lambda alias: -len(alias.old_name))
    seen = {name}
    while alias := next((each for each in unused if each.renames(name)), None):
        unused.remove(alias)
        name = alias.new_name + name.removeprefix(alias.old_name)
        if name in seen:
            raise NightbenchError(f"the aliases of {name!r} lead back to itself")
        seen.add(name)
    return name


def shown_name(recorded: str, aliases: Sequence[Alias], short_names: Mapping[str, str]) -> str:
    """The name that people see. An alias may be for a script's recorded name, or its short one."""
    name = current_name(recorded, aliases)
    short = short_names.get(name, name)
    return name if short == name else current_name(short, aliases)


def covers(old: str, name: str) -> bool:
    return name == old or (name.startswith(old) and name[len(old) :].startswith(PARAMETERS))


def without_parameters(name: str) -> str:
    return name[: min((at for mark in PARAMETERS if (at := name.find(mark)) > 0), default=None)]


def all_names(name: str, aliases: Sequence[Alias]) -> set[str]:
    """The name, and those that the case had before."""
    names = {name}
    for _ in aliases:
        names |= {
            alias.old_name + each.removeprefix(alias.new_name)
            for alias in aliases
            for each in names
            if covers(alias.new_name, each)
        }
    return names
