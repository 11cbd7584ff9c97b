"""Running uv for one Python. It sees no project's settings, and only the sources it is given."""

import json
import os
import re
import subprocess
import tempfile
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from packaging.version import InvalidVersion, Version
from uv import find_uv_bin

from nightbench.checks.investigation.package_order import parsed
from nightbench.harness.environment import packages
from nightbench.records.packages import canonical
from nightbench.tasks.execution.packages import Unavailable
from nightbench.tasks.execution.packages.inventory import Inventory
from nightbench.tasks.execution.packages.sources import UV_DEFAULT, UV_EXTRA, UV_FOLDERS, Sources
from nightbench.tasks.execution.process import ending, supervised

# These would change which version uv takes, or from where.
IGNORED_VARIABLES = (
    *(*UV_EXTRA, *UV_DEFAULT, UV_FOLDERS, "UV_CONFIG_FILE", "UV_NO_CONFIG", "UV_TORCH_BACKEND"),
    *("UV_OVERRIDE", "UV_CONSTRAINT", "UV_EXCLUDE", "UV_RESOLUTION", "UV_PRERELEASE"),
)
MAX_CAUSE = 400


@dataclass(frozen=True, kw_only=True)
class Request:
    """Requirements, to be met with as few changes to an inventory as can be."""

    wanted: Sequence[str]
    sources: Sources
    # Bounds on packages that are needed anyway.
    constraints: Sequence[str] = ()
    # These replace whatever any package asks of theirs.
    overrides: Sequence[str] = ()
    # These get the newest version allowed, from the first source that has them at all.
    newest: Sequence[str] = ()


@dataclass(frozen=True)
class Uv:
    # Those that say which Python the wheels are for.
    options: Sequence[str]
    timeout_s: float

    def resolve(self, inventory: Inventory, request: Request) -> dict[str, str]:
        """The version of each package that must be added or replaced."""
        with _workspace(request.sources) as folder:
            _stand_in_for(inventory, folder / "target")
            options = [f"--upgrade-package={name}" for name in request.newest]
            options += ["--index-strategy=first-index"] if request.newest else []
            for name in ("constraints", "overrides"):
                if lines := getattr(request, name):
                    (folder / name).write_text("\n".join(lines))
                    options.append(f"--{name}={name}")
            found = self._dry_run(folder, request.wanted, options)
        return {name: each for name, each in found.items() if inventory.versions.get(name) != each}

    def newest(self, requirement: str, sources: Sources, prereleases: bool) -> str:
        options = ["--no-deps", f"--prerelease={'allow' if prereleases else 'disallow'}"]
        with _workspace(sources) as folder:
            [version] = self._dry_run(folder, [requirement], options).values()
        return version

    def install(self, name: str, version: str, sources: Sources, target: Path) -> None:
        """One wheel, without its dependencies. The user's own settings may override versions."""
        # Nothing prunes uv's cache, and a nightly wheel of a framework would add gigabytes a week.
        options = ["--no-cache"] if ".dev" in version else []
        self.unpack(f"{name}==={version}", sources, target, *options)
        if (found := packages.installed([str(target)]).get(name, "nothing")) != version:
            raise Unavailable(f"uv installed {found} for {name}=={version}: see its settings")

    def unpack(self, wheel: str, sources: Sources, target: Path, *options: str) -> None:
        with _workspace(sources) as folder:
            self._run(folder, [wheel], target, ["--no-deps", *options])

    def _dry_run(self, folder: Path, wanted: Sequence[str], options: list[str]) -> dict[str, str]:
        plan = self._run(folder, wanted, folder / "target", ["--dry-run", *options])
        return dict(re.findall(r"^ \+ ([\w.-]+)==(\S+)", plan, re.MULTILINE))

    def _run(self, folder: Path, wanted: Sequence[str], target: Path, options: list[str]) -> str:
        command = [
            find_uv_bin(),
            "pip",
            "install",
            "--no-build",
            "--color=never",
        ]
        command += ["--no-python-downloads", f"--target={target}", *self.options, *options]
        env = {key: value for key, value in os.environ.items() if key not in IGNORED_VARIABLES}
        env["UV_INDEX_STRATEGY"] = "unsafe-first-match"  # The caller has vetted every source.
        pipes = {
            "stdin": subprocess.DEVNULL,
            "stdout": subprocess.PIPE,
            "stderr": subprocess.STDOUT,
        }
        try:
            with supervised([*command, "--", *wanted], cwd=folder, env=env, **pipes) as process:
                said = process.communicate(timeout=self.timeout_s)[0].decode(errors="replace")
        except subprocess.TimeoutExpired:
            raise Unavailable(f"uv {ending(None, self.timeout_s)}") from None
        if process.returncode:
            raise Unavailable(
                f"uv could not install {', '.join(wanted)[:MAX_CAUSE]}: {_cause(said)}"
            )
        return said


def as_installed(inventory: Inventory, names: Collection[str]) -> list[str]:
    """Requirements that keep those of them that are installed."""
    valid = _valid_versions(inventory)
    return [f"{name}=={valid[name]}" for name in sorted(valid.keys() & names)]


def excluded(names: Iterable[str]) -> list[str]:
    """Overrides that keep them from being installed."""
    return [f"{name}; sys_platform == 'never'" for name in sorted(names)]


def _valid_versions(inventory: Inventory) -> dict[str, Version]:
    valid = {}
    for name, version in inventory.versions.items():
        with suppress(InvalidVersion):
            valid[name] = Version(version)
    return valid


@contextmanager
def _workspace(sources: Sources) -> Iterator[Path]:
    """uv takes the nearest settings, so these keep out a project's. No login shows in `ps`."""
    lines = []
    for each in (each for each in sources if each.url):
        table = {"url": each.url, "format": "flat" if each.flat else "simple", "name": each.name}
        lines.append("[[index]]")
        lines += [f"{k} = {json.dumps(v, ensure_ascii=False)}" for k, v in table.items() if v]
    lines += ["default = true"] if lines and all(each.url for each in sources) else []
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "uv.toml").write_text("\n".join(lines), encoding="utf-8")
        yield Path(folder)


def _stand_in_for(inventory: Inventory, target: Path) -> None:
    """Records that make uv take the inventory as installed, wherever its Python is.

    They leave out the requirements that are unmet, which uv would otherwise go and meet.
    """
    for name, version in _valid_versions(inventory).items():
        lines = ["Metadata-Version: 2.1", f"Name: {name}", f"Version: {version}"]
        lines += [
            f"Requires-Dist: {each}"
            for each in parsed(inventory.requires[name])
            if not each.url and (inventory.meets(each) or not inventory.holds(each.marker))
        ]
        (info := target / f"{canonical(name).replace('-', '_')}-{version}.dist-info").mkdir(
            parents=True
        )
        (info / "METADATA").write_text("\n".join(lines), encoding="utf-8")


def _cause(said: str) -> str:
    """An index's address may hold a secret, and this text may go into an email."""
    words = (w for line in said.splitlines() if not line.startswith("Using ") for w in line.split())
    return " ".join(map(_host_if_url, words))[:MAX_CAUSE]


def _host_if_url(word: str) -> str:
    host = re.search(r"://(?:.*@)?([\w.-]*(?::\d+)?)", word)
    return host[1] if host else word
