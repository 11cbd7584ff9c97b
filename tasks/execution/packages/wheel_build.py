"""Builds a Python project as a wheel, against the environment and without changing it."""

import json
import shutil
import tomllib
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path

from packaging.requirements import InvalidRequirement, Requirement

from nightbench.harness.environment import build_backend
from nightbench.records import NightbenchError
from nightbench.records.packages import canonical
from nightbench.tasks.execution.packages.stack import Stack
from nightbench.tasks.execution.packages.uv import as_installed

# An extension is loaded with the installed one of these, so it must be compiled against that one.
ALWAYS_INSTALLED = {"torch", "jax", "jaxlib", "tensorflow", "numpy"}

# Runs a command of the build in a folder, with these layers, and raises if it fails.
Run = Callable[[Sequence[str], Path, Sequence[Path]], None]


def build_package(project: Path, scratch: Path, python: str, stack: Stack, run: Run) -> Path:
    """Returns the wheel."""
    answer, script = scratch / "answer.json", shutil.copy(build_backend.__file__, scratch)

    def call(requirements: Iterable[str], *request: str) -> str:
        layers = _with_tools(stack, requirements).layers
        run([python, "-P", str(script), str(answer), *request], project, layers)
        return answer.read_text()

    try:
        required = list(build_backend.build_system(project)["requires"])
        required += json.loads(call(required, "get_requires_for_build_wheel"))
        return scratch / Path(json.loads(call(required, "build_wheel", str(scratch)))).name
    except (tomllib.TOMLDecodeError, InvalidRequirement, TypeError) as error:
        raise NightbenchError(f"the build requirements are not valid: {error}") from None


def _with_tools(stack: Stack, requirements: Iterable[str]) -> Stack:
    inventory = stack.inventory
    kept = ALWAYS_INSTALLED.intersection(inventory.versions)
    applying = (each for each in map(Requirement, requirements) if inventory.holds(each.marker))
    wanted = [each for each in applying if canonical(each.name) not in kept]
    met = [f"{each.name}{each.specifier}" for each in filter(inventory.meets, wanted)]
    return stack.meeting(wanted, constraints=met, overrides=as_installed(inventory, kept))
