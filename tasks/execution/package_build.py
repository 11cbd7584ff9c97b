"""Builds a Python project as a wheel, against the runtime's packages and without changing them."""

import json
import shutil
import sys
import tomllib
from collections.abc import Callable, Iterable, Mapping, Sequence
from importlib import metadata
from pathlib import Path

from packaging.requirements import InvalidRequirement, Requirement

from nightbench.harness.environment import build_backend
from nightbench.records import NightbenchError
from nightbench.records.packages import canonical
from nightbench.tasks.execution.package_overlay import Installed

# An extension is loaded with the installed one of these, so it must be compiled against that one.
ALWAYS_INSTALLED = {"torch", "jax", "jaxlib", "tensorflow", "numpy"}

# Installs wheels into a folder, without their dependencies.
Install = Callable[[Sequence[str], Path], None]


def build_package(
    project: Path,
    scratch: Path,
    python: str,
    environment: Installed,
    install: Install,
    run: Callable[[Sequence[str], Path], None],
) -> Path:
    """Returns the wheel. `run` runs a command of the build in a folder, and raises if it fails."""
    tools, answer = scratch / "tools", scratch / "answer.json"
    tools.mkdir()
    script = shutil.copy(build_backend.__file__, scratch)

    def call(*request: str) -> None:
        run([python, "-P", str(script), str(tools), str(answer), *request], project)

    def provide(requirements: Iterable[str]) -> None:
        while missing := _missing(requirements, environment, tools):
            install(missing, tools)
            if still := set(missing) & set(_missing(requirements, environment, tools)):
                raise NightbenchError(f"the build requirement {min(still)} cannot be met")
        _run_scripts_with(python, tools / "bin")

    try:
        required = list(build_backend.build_system(project)["requires"])
        provide(required)
        call("get_requires_for_build_wheel")
        provide([*required, *json.loads(answer.read_text())])
    except (tomllib.TOMLDecodeError, InvalidRequirement, TypeError) as error:
        raise NightbenchError(f"the build requirements are not valid: {error}") from None
    call("build_wheel", str(scratch))
    return scratch / Path(json.loads(answer.read_text())).name


def _missing(requirements: Iterable[str], environment: Installed, tools: Path) -> list[str]:
    """Those that neither the environment nor `tools` meets, with what the others lack in turn."""
    added = {canonical(each.name): each for each in metadata.distributions(path=[str(tools)])}
    versions = environment.versions | {name: each.version for name, each in added.items()}
    needs = environment.requires | {name: each.requires or [] for name, each in added.items()}
    python = environment.python
    markers = {"python_full_version": python, "python_version": python.rpartition(".")[0]}
    wanted: dict[str, list[Requirement]] = {}
    waiting = list(_that_apply(requirements, markers, [""]))
    while waiting:
        requirement = waiting.pop()
        name = canonical(requirement.name)
        is_kept = name in ALWAYS_INSTALLED and name in environment.versions
        if not (is_kept or requirement in wanted.setdefault(name, [])):
            wanted[name].append(requirement)
            waiting += _that_apply(needs.get(name, []), markers, ["", *requirement.extras])

    def is_met(name: str, requirement: Requirement) -> bool:
        return name in versions and requirement.specifier.contains(versions[name], True)

    unmet = [
        requirement
        for name, same_name in wanted.items()
        if not all(is_met(name, each) for each in same_name)
        for requirement in same_name
    ]
    # nightbench fetches these itself, outside any container, so a commit may not choose from where.
    if by_url := [each.name for each in unmet if each.url]:
        raise NightbenchError(f"the build requirement {by_url[0]} is a URL: install it beforehand")
    return sorted({f"{each.name}{each.specifier}" for each in unmet})


def _that_apply(
    requirements: Iterable[str], markers: Mapping[str, str], extras: Sequence[str]
) -> Iterable[Requirement]:
    for each in map(Requirement, requirements):
        if not each.marker or any(each.marker.evaluate({**markers, "extra": e}) for e in extras):
            yield each


def _run_scripts_with(python: str, folder: Path) -> None:
    """For a container they were installed with this machine's Python, which their header names."""
    for script in folder.glob("*"):
        if script.is_file() and (text := script.read_bytes()).startswith(b"#!"):
            script.write_bytes(text.replace(sys.executable.encode(), python.encode(), 1))
