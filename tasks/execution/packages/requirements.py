"""What a commit asks to be installed, and the sources that it names."""

import re
import tomllib
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import lru_cache
from pathlib import Path, PurePosixPath
from posixpath import normpath
from typing import Any

from packaging.markers import Marker
from packaging.requirements import Requirement
from packaging.version import Version

from nightbench.checks.investigation.package_order import parsed
from nightbench.records.packages import canonical
from nightbench.tasks.execution.mirror import Mirror
from nightbench.tasks.execution.packages import Unavailable
from nightbench.tasks.execution.packages.inventory import Inventory
from nightbench.tasks.execution.packages.sources import Source, Sources, from_uv_settings, located

# An entry of `build.requirements`, such as pyproject.toml[gpu,test].
ENTRY = re.compile(r"(.*?)(?:\[([\w\s,.-]*)\])?", re.DOTALL)
OPTION = re.compile(r"(-[a-z]|--[a-z-]+)[\s=]*(\S*).*")
INDEX_OPTIONS = ("-i", "--index-url", "--extra-index-url")
FOLDER_OPTIONS = ("-f", "--find-links")
# An empty line, an option, a path, a URL, or a line that takes a variable from the environment.
NAMES_NO_PACKAGE = re.compile(r"^$|^[-.]|/|\$\{")
MAX_SHOWN = 60
FILE_OPTIONS = {"-r": False, "--requirement": False, "-c": True, "--constraint": True}


@dataclass
class Requirements:
    """Of one commit, as they apply to one Python."""

    needed: list[Requirement] = field(default_factory=list)
    # The versions that a package must have if it is there at all, as a lock file gives them.
    bounds: list[Requirement] = field(default_factory=list)
    # What `tool.uv.override-dependencies` puts in place of other requirements.
    overrides: list[Requirement] = field(default_factory=list)
    sources: list[Source] = field(default_factory=list)
    # For the packages that it gives a source of their own.
    origins: dict[str, Sources] = field(default_factory=dict)
    # The packages that the repository itself holds.
    projects: set[str] = field(default_factory=set)
    # The files and the extras that were named, and that it lacks.
    absent: list[str] = field(default_factory=list)

    @property
    def all_sources(self) -> set[Source]:
        return {*self.sources, *(each for sources in self.origins.values() for each in sources)}

    def of(self, inventory: Inventory) -> list[Requirement]:
        """Those that it must meet."""
        overridden = {canonical(each.name) for each in self.overrides}
        plain = [each for each in self.needed if canonical(each.name) not in overridden]
        there = {*inventory.versions, *(canonical(each.name) for each in self.needed)}
        bounds = [each for each in (*self.bounds, *self.overrides) if canonical(each.name) in there]
        return [each for each in (*plain, *bounds) if canonical(each.name) not in self.projects]


def requirements_of(
    mirror: Mirror, sha: str, entries: Sequence[str], inventory: Inventory
) -> Requirements:
    reader = _Reader(mirror, sha, inventory)
    files = [(normpath(m[1]), m[2] or "") for each in entries if (m := ENTRY.fullmatch(each))]
    reader.look_for([file for file, _ in files])
    for entry, (file, extras) in zip(entries, files, strict=True):
        try:
            if not reader.read(PurePosixPath(file), re.findall(r"[\w.-]+", extras)):
                reader.found.absent.append(entry)
        except (ValueError, TypeError, KeyError, AttributeError) as error:
            raise Unavailable(f"{file} is not valid at {sha[:10]}: {error}") from None
    return reader.found


def sources_in(folder: Path) -> Sources:
    """Those that uv would find in the settings of a folder on this machine."""
    for name in ("uv.toml", "pyproject.toml"):
        with suppress(OSError, ValueError, TypeError, AttributeError):
            settings = _toml((folder / name).read_text(encoding="utf-8-sig"))
            table = settings if name == "uv.toml" else settings.get("tool", {}).get("uv", {})
            return tuple(from_uv_settings(table, folder))
    return ()


@lru_cache(maxsize=16)
def _toml(text: str) -> Mapping[str, Any]:
    """A lock file may take a second, and most commits share theirs."""
    return tomllib.loads(text)


class _Reader:
    def __init__(self, mirror: Mirror, sha: str, inventory: Inventory) -> None:
        self.mirror, self.sha, self.inventory = mirror, sha, inventory
        self.found = Requirements()
        self._exists: dict[str, bool] = {}
        self._included: set[str] = set()

    def look_for(self, files: Sequence[str]) -> None:
        if new := [f for f in files if f not in self._exists and not f.startswith(("/", ".."))]:
            listing = ("ls-tree", "-z", "--name-only", "--full-tree", self.sha, "--", *new)
            listed = self.mirror.git(*listing).split("\0")
            self._exists |= {file: file in listed for file in new}

    def _text(self, file: PurePosixPath) -> str | None:
        self.look_for([name := normpath(file)])
        if not self._exists.get(name):
            return None
        return self.mirror.git("cat-file", "blob", f"{self.sha}:{name}").removeprefix("\ufeff")

    def _folder(self, file: PurePosixPath) -> Path:
        """Relative sources are found only beside a local checkout."""
        return Path("/", self.mirror.url, file.parent)

    def read(self, file: PurePosixPath, extras: Sequence[str]) -> bool:
        if (text := self._text(file)) is None:
            return False
        if file.name == "pyproject.toml":
            self._pyproject(file, _toml(text), extras)
        elif file.name == "uv.lock":
            self._lock(file, _toml(text))
        else:
            self._lines(file, text, only_bounds=False)
        return True

    def _pyproject(
        self, file: PurePosixPath, settings: Mapping[str, Any], extras: Sequence[str]
    ) -> None:
        project, tools, found = settings.get("project", {}), settings.get("tool", {}), self.found
        uv, applying = tools.get("uv", {}), self.inventory.applying
        found.projects.add(own := canonical(project.get("name", "")))
        found.needed += applying(project.get("dependencies", ()))
        found.needed += self._extras(file, settings, own, extras)
        dynamic = tools.get("setuptools", {}).get("dynamic", {}).get("dependencies", {})
        for name in [files] if isinstance(files := dynamic.get("file", ()), str) else files:
            self._include(file.parent / name, only_bounds=False)
        found.bounds += applying(uv.get("constraint-dependencies", ()))
        found.overrides += applying(uv.get("override-dependencies", ()))
        found.sources += (indexes := list(from_uv_settings(uv, self._folder(file))))
        for name, given in uv.get("sources", {}).items():
            options = given if isinstance(given, list) else [given]
            names = {each.get("index") for each in options} - {None}
            if sources := tuple(each for each in indexes if each.name in names):
                found.origins.setdefault(canonical(name), sources)
            elif revision := options[0].get("rev") or options[0].get("tag"):
                found.overrides += applying([f"{name} @ git+{options[0]['git']}@{revision}"])
            elif not names:  # An index's package of that name is somebody else's.
                found.projects.add(canonical(name))

    def _extras(
        self, file: PurePosixPath, settings: Mapping[str, Any], own: str, extras: Sequence[str]
    ) -> Iterator[Requirement]:
        """Optional dependencies and dependency groups, which may include each other."""
        optional = settings.get("project", {}).get("optional-dependencies", {})
        tables = {**settings.get("dependency-groups", {}), **optional}
        groups = {canonical(name): entries for name, entries in tables.items()}
        self.found.absent += [
            f"{each!r} in {file}" for each in extras if canonical(each) not in groups
        ]
        waiting = list(extras)
        while waiting:
            entries = groups.pop(canonical(waiting.pop()), ())
            waiting += [each["include-group"] for each in entries if isinstance(each, dict)]
            for each in self.inventory.applying(e for e in entries if isinstance(e, str)):
                waiting += each.extras if canonical(each.name) == own else ()
                yield each

    def _lock(self, file: PurePosixPath, lock: Mapping[str, Any]) -> None:
        """It may hold a package several times, for several Pythons or builds."""
        options = defaultdict(list)
        for each in lock.get("package", ()):
            markers = each.get("resolution-markers")
            if git := re.fullmatch(r"([^?#]+).*#(\w+)", each["source"].get("git", "")):
                self.found.bounds.append(Requirement(f"{each['name']} @ git+{git[1]}@{git[2]}"))
            elif "registry" not in each["source"]:
                self.found.projects.add(canonical(each["name"]))
            elif not markers or any(self.inventory.holds(Marker(m)) for m in markers):
                options[canonical(each["name"])].append(each)
        for name, locked in options.items():
            installed = self.inventory.versions.get(name, "")
            chosen = max(locked, key=lambda each: _likeness(each["version"], installed))
            self.found.bounds.append(Requirement(f"{name}=={chosen['version']}"))
            registry = chosen["source"]["registry"]
            if sources := located(registry, self._folder(file), flat="://" not in registry):
                named = [each for each in self.found.sources if each in sources]
                self.found.origins[name] = tuple(named[:1]) or sources

    def _include(self, file: PurePosixPath, only_bounds: bool) -> None:
        if normpath(file) not in self._included:
            self._included.add(normpath(file))
            self._lines(file, self._text(file) or "", only_bounds)

    def _lines(self, file: PurePosixPath, text: str, only_bounds: bool) -> None:
        """A requirements file. What names no package, such as `-e .`, is passed over."""
        if "\0" in text:
            raise ValueError("it is not UTF-8: save it so")
        for written in re.sub(r"\\\r?\n", " ", text).splitlines():
            line = re.sub(r"(^|\s)#.*", "", written).strip()
            option, value = found.groups() if (found := OPTION.fullmatch(line)) else ("", "")
            if option in FILE_OPTIONS:
                self._include(file.parent / value, only_bounds or FILE_OPTIONS[option])
            elif option in (*INDEX_OPTIONS, *FOLDER_OPTIONS):
                self.found.sources += located(value, self._folder(file), option in FOLDER_OPTIONS)
            elif requirement := list(parsed([re.split(r"\s--", line)[0]])):
                listed = self.found.bounds if only_bounds else self.found.needed
                listed += self.inventory.applying(map(str, requirement))
            elif not NAMES_NO_PACKAGE.search(line):
                raise ValueError(f"{line[:MAX_SHOWN]!r} is no requirement in pip's format")


def _likeness(version: str, installed: str) -> tuple[bool, bool, Version]:
    is_same_build = version.partition("+")[2] == installed.partition("+")[2]
    return version == installed, is_same_build, Version(version)
