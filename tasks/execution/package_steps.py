"""Which changes of packages can be undone for a search, and in what order."""

import time
from collections.abc import Collection, Sequence
from dataclasses import replace
from pathlib import Path

from nightbench.checks.investigation.lab import OutOfTime, Upgrade
from nightbench.checks.investigation.package_order import required_names, upgrade_order
from nightbench.records.packages import ABSENT, PackageChange, as_pin
from nightbench.tasks.execution.package_overlay import Unavailable, installed, overlay
from nightbench.tasks.execution.suite_runner import SuiteRunner

# A framework finds these libraries by a path relative to its own, whatever Python's path says.
LINKED_BY_PATH = "nvidia-"
NO_SOURCE = "a package that may have come from no index needs runtime.package_sources"
NOT_ALONE = "NVIDIA's libraries can be changed only together with the framework that loads them"


def steps_to_undo(
    runner: SuiteRunner, changes: Sequence[PackageChange], deadline: float
) -> tuple[list[Upgrade], str]:
    """The steps from the earlier versions to the installed ones, and why any are left out."""
    config, home, runtime = runner.config, runner.home, runner.runtime

    def undone(some: Collection[PackageChange]) -> Path:
        if (left := deadline - time.monotonic()) <= 0:
            raise OutOfTime
        return overlay(config, home, runtime, as_pin(some), min(left, config.build.timeout_s))

    now, note = installed(home, runtime), ""
    # The environment may have changed again since the finding first showed.
    current = (replace(each, new=now.versions.get(each.name, ABSENT)) for each in changes)
    changes = [each for each in current if each.old != each.new]
    # PyPI may hold a stranger's package under the name of one that is local, or was removed.
    doubtful = {
        each
        for each in changes
        if not (config.runtime.package_sources or each.old == ABSENT)
        and (each.name in now.local or each.new == ABSENT)
    }
    earlier, fetched, wanted = now, set[PackageChange](), set(changes) - doubtful
    while wanted:
        try:
            undone(fetched | wanted)
        except Unavailable:
            for each in sorted(wanted, key=str):
                try:
                    undone([each])
                except Unavailable as error:
                    wanted, note = wanted - {each}, str(error)
        fetched |= wanted
        earlier = installed(home, runtime, undone(fetched))
        # A removed package is the index's if an earlier version from the index requires it.
        required = required_names(r for f in fetched for r in earlier.requires.get(f.name, ()))
        wanted = {each for each in doubtful if each.new == ABSENT and each.name in required}
        doubtful -= wanted
    steps = upgrade_order(changes, earlier.requires, now.requires)
    linked = [step for step in steps if all(each.name.startswith(LINKED_BY_PATH) for each in step)]
    notes = (note, NO_SOURCE if doubtful else "", NOT_ALONE if linked else "")
    usable = [step for step in steps if fetched.issuperset(step) and step not in linked]
    return usable, "; ".join(filter(None, notes))
