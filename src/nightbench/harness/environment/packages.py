"""The distributions that a Python has installed, and those that it has really imported.

python -m nightbench.harness.environment.packages OUT.json [QUESTION ARGUMENT...]
"""

import hashlib
import json
import os
import platform
import sys
import sysconfig
from collections import defaultdict
from collections.abc import Iterable, Mapping
from itertools import takewhile
from pathlib import Path

from nightbench.records.job import TREE_VARIABLE
from nightbench.records.packages import canonical

# By a top-level module's name: its file, and the version that it states.
Modules = Mapping[str, tuple[str, str | None]]


def installed(path: Iterable[str] | None = None) -> dict[str, str]:
    """Versions by name. What a measured commit has built in its own tree is not among them."""
    return {name: version for name, (version, _) in _found(path or sys.path).items()}


def as_imported(path: Iterable[str], modules: Modules) -> dict[str, str]:
    """Like `installed`, but a module that came from another copy gives that copy's version."""
    versions = installed(path)
    folders: dict[Path, Mapping[str, list[tuple[str, Path]]]] = {}
    for module, (file, stated) in modules.items():
        folder = Path(file).parents[Path(file).name.startswith("__init__.")]
        if (name := canonical(module)) in versions and not _is_measured(folder):
            if folder not in folders:
                folders[folder] = _in_folder(folder)
            # An upgrade that was cut short leaves the records of two versions.
            beside = [version for version, _ in folders[folder].get(name, ())]
            versions[name] = beside[0] if len(beside) == 1 else stated or versions[name]
    return versions


def described(path: Iterable[str]) -> dict[str, dict[str, object]]:
    """By name: each version, its requirements, and the URL of those that came from no index."""
    found = _found(path)
    urls = {name: folder / "direct_url.json" for name, (_, folder) in found.items()}
    return {
        "versions": {name: version for name, (version, _) in found.items()},
        "requires": {name: _field(info, "Requires-Dist") for name, (_, info) in found.items()},
        "urls": {name: file.read_text() for name, file in urls.items() if file.exists()},
    }


def file_digests(name: str, path: Iterable[str]) -> dict[str, str]:
    """Of a distribution's files, but for those that its installer wrote."""
    from importlib import metadata

    _, info = _found(path)[name]
    digests = {}
    for file in metadata.PathDistribution(info).files or ():
        is_the_installers = file.parts[0] == info.name and file.name != "METADATA"
        if not (is_the_installers or file.parts[0] == ".." or file.suffix == ".pyc"):
            with (info.parent / file).open("rb") as content:
                digests[str(file)] = hashlib.file_digest(content, "sha256").hexdigest()
    return digests


def wheel_tag() -> str:
    """The same for two Pythons that can load each other's extensions."""
    return str(sysconfig.get_config_var("SOABI"))


def _is_measured(folder: Path) -> bool:
    trees = (value for name, value in os.environ.items() if name.startswith(TREE_VARIABLE))
    return any(map(folder.is_relative_to, trees))


def _found(path: Iterable[str]) -> dict[str, tuple[str, Path]]:
    folders = (_in_folder(each) for each in map(Path, path) if not _is_measured(each))
    found: dict[str, tuple[str, Path]] = {}
    for name, copies in (item for folder in folders for item in folder.items()):
        found.setdefault(name, copies[0])
    return found


def _in_folder(folder: Path) -> Mapping[str, list[tuple[str, Path]]]:
    """By name, each version that has a record there, the latest written first."""
    found = defaultdict(list)
    for info in sorted(folder.glob("*.*-info"), key=lambda each: -each.lstat().st_mtime):
        # The folder's name has both, which saves opening hundreds of files.
        name, _, version = info.stem.partition("-")
        if info.suffix != ".dist-info":
            version = next(iter(_field(info, "Version")), "")
        if version:
            found[canonical(name)].append((version, info))
    return found


def _field(info: Path, name: str) -> list[str]:
    """Only the headers are read, since importlib takes a second for a whole environment."""
    files = filter(Path.is_file, (info / "METADATA", info / "PKG-INFO", info))
    if not (file := next(files, None)):
        return []
    with file.open(encoding="utf-8", errors="replace") as lines:
        headers = (line.partition(":") for line in takewhile(lambda line: line != "\n", lines))
        return [value.strip() for key, _, value in headers if key == name]


def _answer(question: str = "", *arguments: str) -> object:
    if question == "files":
        return file_digests(arguments[0], sys.path)
    if question == "imported":
        from ast import literal_eval

        # Of a command's several Pythons, the one that imported most is the one that measured.
        dumps = (literal_eval(Path(file).read_text(errors="replace")) for file in arguments)
        return as_imported(*max(dumps, key=lambda dump: len(dump[1])))
    return {"python": platform.python_version(), "tag": wheel_tag(), **described(sys.path)}


if __name__ == "__main__":
    Path(sys.argv[1]).write_text(json.dumps(_answer(*sys.argv[2:])))
