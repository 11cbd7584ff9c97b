"""What a search chooses among: a line of steps from a good state to a bad one."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Protocol

from nightbench.checks.investigation.lab import Lab, Upgrade
from nightbench.records.packages import PACKAGES_PIN, as_pin, pin_of, pinned_versions
from nightbench.records.reruns import Span
from nightbench.records.runs import Commit, Pins
from nightbench.records.testing import TESTS_PIN

# So many commits after a culprit are tried, in case one fixed it and a later one repeated it.
MAX_LATER = 12


@dataclass(frozen=True)
class Step:
    """One commit, or one upgrade."""

    before: Pins
    after: Pins
    # The repository that it moves, and the tips of any branches that it merges.
    repository: str = ""
    merged: tuple[str, ...] = ()


class Candidates(Protocol):
    def steps(self, span: Span) -> list[Step]: ...

    def inside(self, step: Step) -> list[Span]:
        """The lines that the step is made of, which may hold the cause in their turn."""

    def may_undo(self, step: Step, later: Sequence[Step]) -> Sequence[Step]:
        """Those of the `later` steps after which it is worth checking that the finding is there."""


@dataclass(frozen=True)
class Commits:
    """The commits of each repository that moved, one repository after the other.

    The line follows the branch itself. A merged branch is searched only if its merge is to blame,
    and against its own start, since it lacks what the tracked branch did in the meantime.
    """

    lab: Lab

    def steps(self, span: Span) -> list[Step]:
        steps, (pins, bad) = [], span
        for name in self._moved(span):
            graph = self.lab.between(name, pins[name], bad[name])
            for parent, sha in _line(graph, pins[name], bad[name]):
                merged = tuple(each for each in graph[sha] if each != parent)
                steps.append(Step({**pins, name: parent}, {**pins, name: sha}, name, merged))
            pins = {**pins, name: bad[name]}
        return steps

    def inside(self, step: Step) -> list[Span]:
        tips = ({**step.before, step.repository: tip} for tip in step.merged)
        lines = (self.steps((step.before, tip)) for tip in tips)
        return [(line[0].before, line[-1].after) for line in lines if line]

    def may_undo(self, step: Step, later: Sequence[Step]) -> Sequence[Step]:
        name = step.repository
        later = [each for each in later if each.repository == name]
        if len(later) > MAX_LATER:  # then only those that touch the same files
            touching = self.lab.touching(name, step.after[name], later[-1].after[name])
            later = [each for each in later if each.after[name] in touching]
        return later[:: -(math.ceil(len(later) / MAX_LATER) or 1)]

    def commit(self, step: Step) -> Commit:
        return self.lab.commits(step.repository, [step.after[step.repository]])[0]

    def all_in(self, span: Span) -> tuple[Commit, ...]:
        """With those of merged branches."""
        graphs = (
            (name, self.lab.between(name, span[0][name], span[1][name]))
            for name in self._moved(span)
        )
        return tuple(each for name, graph in graphs for each in self.lab.commits(name, list(graph)))

    @staticmethod
    def _moved(span: Span) -> list[str]:
        return [
            name
            for name, sha in span[1].items()
            if name not in (PACKAGES_PIN, TESTS_PIN) and span[0][name] != sha
        ]


def _line(graph: Mapping[str, Sequence[str]], good: str, bad: str) -> list[tuple[str, str]]:
    """Each commit with its parent, along the first parents that descend from `good`."""
    descendants = {good}
    for sha, parents in graph.items():
        if not descendants.isdisjoint(parents):
            descendants.add(sha)
    line, sha = [], bad
    while parents := graph.get(sha, ()):
        parent = next((each for each in parents if each in descendants), parents[0])
        line.append((parent, sha))
        sha = parent
    return line[::-1]


@dataclass(frozen=True)
class Releases:
    """The versions that lie within one upgrade."""

    span: Span
    between: Sequence[Mapping[str, str]]

    def steps(self, span: Span) -> list[Step]:
        old, new = self.span
        others = pinned_versions(new[PACKAGES_PIN])
        within = ({**new, PACKAGES_PIN: pin_of({**others, **each})} for each in self.between)
        return _steps_along([old, *within, new], span)

    def inside(self, step: Step) -> list[Span]:
        return []

    def may_undo(self, step: Step, later: Sequence[Step]) -> Sequence[Step]:
        return ()


def _steps_along(states: Sequence[Pins], span: Span) -> list[Step]:
    places = range(*map(states.index, span)) if all(end in states for end in span) else ()
    return [Step(states[n], states[n + 1]) for n in places]


@dataclass(frozen=True)
class Packages:
    """Upgrades, in an order in which every requirement holds after each."""

    pins: Pins
    changes: Upgrade
    # Those of the changes that can be undone, and why any cannot.
    upgrades: Sequence[Upgrade]
    note: str

    @property
    def untested(self) -> Upgrade:
        tested = {each.name for upgrade in self.upgrades for each in upgrade}
        return tuple(each for each in self.changes if each.name not in tested)

    @property
    def span(self) -> Span:
        return self._after(0), self._after(len(self.upgrades))

    def steps(self, span: Span) -> list[Step]:
        return _steps_along([self._after(n) for n in range(len(self.upgrades) + 1)], span)

    def inside(self, step: Step) -> list[Span]:
        """The same upgrade with no other undone, which is the shortest way to reproduce it."""
        alone = {**self.pins, PACKAGES_PIN: as_pin(self.all_in((step.before, step.after)))}
        return [(alone, self.span[1])] if step.after != self.span[1] else []

    def may_undo(self, step: Step, later: Sequence[Step]) -> Sequence[Step]:
        return ()

    def all_in(self, span: Span) -> Upgrade:
        """What changes between its ends, which may be releases within an upgrade."""
        old, new = (pinned_versions(pins[PACKAGES_PIN]) for pins in span)
        changes = (
            replace(each, old=old.get(each.name, each.new), new=new.get(each.name, each.new))
            for upgrade in self.upgrades
            for each in upgrade
        )
        return tuple(each for each in changes if each.old != each.new)

    def _after(self, taken: int) -> Pins:
        """With so many upgrades made, and the rest undone."""
        return {
            **self.pins,
            PACKAGES_PIN: as_pin(c for each in self.upgrades[taken:] for c in each),
        }
