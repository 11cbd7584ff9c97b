"""What the reader of a verdict must know about the packages that it was measured with."""

from collections.abc import Iterable

from packaging.requirements import Requirement

from nightbench.records.packages import canonical, version_changes
from nightbench.report.wording import listed_packages, some
from nightbench.tasks.execution.packages.stack import Stack

SHOWN = 4


def of_a_commit(stack: Stack) -> list[str]:
    unmet = [f"These requirements are left unmet: {_listed(stack, stack.unmet)}."]
    return [*stack.left_out, *(unmet if stack.unmet else ())]


def of_a_comparison(a: Stack, b: Stack) -> list[str]:
    lines = list(b.left_out)
    if changes := version_changes(a.inventory.versions, b.inventory.versions):
        lines.append(f"These packages differ: {listed_packages(changes, SHOWN)}.")
    ends = (a, b), (b, a)
    if moved := [each for one, other in ends for each in one.unmet if each not in other.unmet]:
        lines.append(
            "A change of requirements was not measured, since these packages stay as they"
            f" are installed: {_listed(b, moved)}."
        )
    return lines


def _listed(stack: Stack, requirements: Iterable[Requirement]) -> str:
    def shown(requirement: Requirement) -> str:
        version = stack.inventory.versions.get(canonical(requirement.name), "none")
        return f"{requirement.name}{requirement.specifier} ({version} is installed)"

    return some(list(map(shown, requirements)), SHOWN)
