"""Gives imported results from different set-ups different suites.

Mixing two set-ups in one series would hide a change point in either. Set-ups differ if their files
say so, if their folders do, or if they have different values for one series at the same commits.
"""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime
from itertools import count
from pathlib import Path

from nightbench.records.results import UNKNOWN
from nightbench.warehouse.batch import Batch
from nightbench.warehouse.importing.folders import are_alike, name_different_gpus, own_parts
from nightbench.warehouse.importing.suites import (
    Origin,
    Overlap,
    RunGroup,
    Suite,
    stored_suites,
)
from nightbench.warehouse.parsing.setups import differences
from nightbench.warehouse.store import Connection

MAX_LABEL = 60


@dataclass(frozen=True)
class Assignment:
    suite: str
    reason: str = ""  # why it is not the suite that the file names, or empty if it is
    # Another folder whose results are in the same series, although they may be of another set-up.
    mixed_with: Path | None = None


def assign_suites(
    db: Connection, origin: Origin, batches: Sequence[Batch]
) -> list[list[Assignment]]:
    """Choose a suite for each run of each batch. They all come from `origin`."""
    groups = [RunGroup.of_each(batch) for batch in batches]
    runs: dict[RunGroup, dict[int, list[int]]] = defaultdict(lambda: defaultdict(list))
    for number, ours in enumerate(groups):
        for index, group in enumerate(ours):
            runs[group][number].append(index)
    assignments: dict[RunGroup, Assignment] = {}
    for group, indexes in runs.items():
        suites = stored_suites(db, origin, group, [(batches[n], at) for n, at in indexes.items()])
        # The groups before this one are not loaded yet.
        for other, assigned in assignments.items():
            if other.family == group.family:
                suite = suites.setdefault(assigned.suite, Suite())
                suite.setups.add(other.setup)
                if other.cases & group.cases:
                    suite.overlaps.append(Overlap(other.setup, None))
        assignments[group] = _assign(origin, group, suites)
    return [[assignments[group] for group in ours] for ours in groups]


def _assign(origin: Origin, group: RunGroup, suites: dict[str, Suite]) -> Assignment:
    if group.suite not in suites:
        return Assignment(group.suite)
    rivals = {name: path for name in suites if (path := _rival(origin, group, suites[name]))}
    rival = rivals.get(group.suite) or next(iter(rivals.values()), None)
    facts = _contradicted(group, suites[group.suite])
    folder = ["/".join(own_parts(origin.path, rival)) or origin.path.name] if rival else []
    label = ", ".join(folder + facts)[:MAX_LABEL] or _name(origin)[:MAX_LABEL]

    def fits(name: str) -> bool:
        suite = suites[name]
        if suite.conflicts or name in rivals or _contradicted(group, suite):
            return False
        if name in (group.suite, f"{group.suite} [{label}]") or suite.holds(origin):
            return True
        # Any other suite is named after something else, and only goes on with its own series.
        return not rival and (not origin.is_folder or bool(suite.overlaps))

    def preference(name: str) -> tuple[int, list[tuple[bool, datetime]], bool, bool]:
        """The same values, then the suite last used for this path, then for one like it."""
        suite = suites[name]
        return suite.agreed, sorted(suite.earlier)[-1:], suite.holds(origin), name == group.suite

    if facts:
        reason = f"it states {', '.join(facts)}"
    elif rival:
        reason = f"{rival} gives other values for the same cases, and may be of another device"
    else:
        reason = "it gives other values for the same commits"
    if fitting := list(filter(fits, suites)):
        best = max(fitting, key=preference)
        mixed = next((each.path for each in _doubtful(origin, group, suites[best])), None)
        return Assignment(best, "" if best == group.suite else reason, mixed)
    names = (f"{group.suite} [{label}{f' {n}' if n > 1 else ''}]" for n in count(1))
    return Assignment(next(name for name in names if name not in suites), reason)


def _contradicted(group: RunGroup, suite: Suite) -> list[str]:
    """How the group differs from the suite's closest set-up, of those that share a case if any."""
    setups = {each.setup for each in suite.overlaps if each.setup.facts} or suite.setups
    found = (differences(group.setup, setup) for setup in setups if setup.facts)
    return min(found, key=lambda facts: (len(facts), facts), default=[])


def _doubtful(origin: Origin, group: RunGroup, suite: Suite) -> list[Overlap]:
    """Other folders' results of the same series, where only the folder tells which is which."""
    if any(each.is_copy for each in suite.overlaps if each.path != origin.path):
        return []
    return [
        each
        for each in suite.overlaps
        if each.path
        and not are_alike(origin.path, each.path)
        and ((group.is_unordered and each.is_unordered) or _other_gpu(origin, group, each.path))
    ]


def _rival(origin: Origin, group: RunGroup, suite: Suite) -> Path | None:
    """A folder that keeps this one out of the suite. Once in, a folder stays."""
    if group.device != UNKNOWN or suite.holds(origin):
        return None
    folders = (each.path for each in _doubtful(origin, group, suite) if each.path)
    # One import after another may well be one night after another.
    return next(
        (path for path in folders if origin.is_given_with(path) or _other_gpu(origin, group, path)),
        None,
    )


def _other_gpu(origin: Origin, group: RunGroup, folder: Path) -> bool:
    return group.device == UNKNOWN and name_different_gpus(origin.path, folder)


def _name(origin: Origin) -> str:
    if origin.shared:
        return origin.host
    path = origin.path
    return path.name if origin.is_folder else f"{path.parent.name}/{path.name}"
