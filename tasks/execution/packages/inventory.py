"""What a Python has installed, and which requirements that meets."""

import json
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self

from packaging.markers import Marker
from packaging.requirements import Requirement
from packaging.version import InvalidVersion

from nightbench.checks.investigation.package_order import parsed
from nightbench.harness.environment import packages
from nightbench.home import Home
from nightbench.records import NightbenchError
from nightbench.records.packages import canonical
from nightbench.tasks.execution.process import ending, tail
from nightbench.tasks.execution.runtime import Command, Runtime

QUERY_TIMEOUT_S = 300
LEAST_PYTHON = (3, 11)
# Any Python can run this, however old. The harness itself would end in a syntax error.
QUERY = f"""import sys
if sys.version_info < {LEAST_PYTHON}:
    version = sys.version.split()[0]
    sys.exit("it is Python %s, and the least version is %d.%d" % ((version,) + {LEAST_PYTHON}))
import runpy
runpy.run_module("{packages.__name__}", run_name="__main__")"""


@dataclass(frozen=True)
class Inventory:
    python: str
    tag: str  # the same for two Pythons that can load each other's extensions
    versions: Mapping[str, str]
    requires: Mapping[str, Sequence[str]]
    # For a package that came from no index, the installer's record of where it came from.
    urls: Mapping[str, str]

    def with_layer(self, layer: Path, hidden: Collection[str] = ()) -> Self:
        added = packages.described([str(layer)])
        gone = {*hidden, *added["versions"]}
        parts: dict[str, Any] = {
            part: {k: v for k, v in getattr(self, part).items() if k not in gone} | values
            for part, values in added.items()
        }
        return replace(self, **parts)

    def holds(self, marker: Marker | None, extras: Iterable[str] = ("",)) -> bool:
        python = {
            "python_full_version": self.python,
            "python_version": self.python.rpartition(".")[0],
        }
        return not marker or any(marker.evaluate(python | {"extra": each}) for each in extras)

    def applying(self, texts: Iterable[str]) -> list[Requirement]:
        """The requirements that are valid, and that apply to this Python with no extra."""
        return [each for each in parsed(texts) if self.holds(each.marker)]

    def meets(self, requirement: Requirement) -> bool:
        """Whatever its extras need."""
        name = canonical(requirement.name)
        if requirement.url:
            return name in self.urls and _is_from(requirement.url, json.loads(self.urls[name]))
        with suppress(InvalidVersion):
            return name in self.versions and requirement.specifier.contains(
                self.versions[name], prereleases=True
            )
        return True

    def unmet(self, requirements: Iterable[Requirement]) -> list[Requirement]:
        """With those that the extras of an installed package ask for."""
        return [each for each in self.with_extras(requirements) if not self.meets(each)]

    def unmet_names(self, requirements: Iterable[Requirement]) -> set[str]:
        return {canonical(each.name) for each in self.unmet(requirements)}

    def with_extras(self, requirements: Iterable[Requirement]) -> Iterator[Requirement]:
        waiting, seen = list(requirements), set()
        while waiting:
            if (requirement := waiting.pop(0)) in seen:
                continue
            seen.add(requirement)
            yield requirement
            if requirement.extras and self.meets(requirement):
                for each in parsed(self.requires[canonical(requirement.name)]):
                    if self.holds(each.marker, requirement.extras) and not self.holds(each.marker):
                        each.marker = None
                        waiting.append(each)


def _is_from(url: str, record: Mapping[str, Any]) -> bool:
    """`record` is a direct_url.json."""
    wanted, checkout = url.partition("#")[0].removeprefix("git+"), record.get("vcs_info", {})
    revisions = (checkout.get(key) for key in ("requested_revision", "commit_id"))
    places = [f"{record['url']}@{each}" for each in revisions if each]
    return wanted in (record["url"], *places)


def inventory_of(home: Home, runtime: Runtime) -> Inventory:
    return Inventory(**ask(home, runtime))


def ask(
    home: Home,
    runtime: Runtime,
    *question: str,
    readable: Sequence[Path] = (),
    env: Mapping[str, str] | None = None,
) -> Any:
    """The answer of `nightbench.harness.environment.packages`, in the runtime."""
    with home.scratch() as scratch:
        answer, log = scratch / "answer.json", scratch / "log"
        command = Command(
            command=[runtime.python, "-c", QUERY, str(answer), *question],
            cwd=scratch,
            env={**(env or {}), "PYTHONPATH": str(runtime.harness_path)},
            folders=[scratch],
            read_only=readable,
            log=log,
            timeout_s=QUERY_TIMEOUT_S,
        )
        if (status := runtime.run(command)) != 0:
            cause = tail(log) or f"it {ending(status, QUERY_TIMEOUT_S)}"
            raise NightbenchError(f"{runtime.python} cannot be used: {cause}")
        return json.loads(answer.read_text())
