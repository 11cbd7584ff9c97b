"""The cache of packages. Each wheel is installed once, and a layer holds hard links to several."""

import json
import logging
import os
import shutil
import sys
from collections.abc import Callable, Collection, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from importlib import metadata
from pathlib import Path
from typing import Any

from nightbench.harness.environment import layer_startup
from nightbench.home import Home
from nightbench.tasks.execution.packages.sources import Sources
from nightbench.tasks.execution.packages.uv import Uv
from nightbench.tasks.execution.runtime import Command, Runtime, digest

log = logging.getLogger(__name__)

DOWNLOADS_AT_ONCE = 4


@dataclass(frozen=True)
class Wheel:
    name: str
    version: str
    sources: Sources


@dataclass(frozen=True)
class Layers:
    """For one Python, whose `tag` says which wheels it can load."""

    home: Home
    runtime: Runtime
    uv: Uv
    tag: str

    def remembered(self, key: object, find: Callable[[], Any]) -> Any:
        """An answer that JSON can hold, which is found only once."""

        def write(draft: Path) -> None:
            (draft / "answer.json").write_text(json.dumps(find()))

        return json.loads((self._cached(("answer", key), write) / "answer.json").read_text())

    def of(
        self, wheels: Sequence[Wheel], lent: Sequence[str] = (), hidden: Collection[str] = ()
    ) -> Path:
        """`lent` are packages of nightbench's own. The `hidden` ones cannot be imported."""
        ours = [metadata.distribution(name) for name in lent]

        def assemble(draft: Path) -> None:
            for folder in self._installed(wheels):
                for file in folder.rglob("*"):
                    _link(file, draft / file.relative_to(folder))
            for each in ours:
                _lend(each, draft)
            _run_scripts_with(self.runtime.python, draft / "bin")
            if hidden or any(draft.glob("*.pth")):
                (draft / layer_startup.HIDDEN).write_text("\n".join(hidden))
                (draft / "sitecustomize.py").unlink(missing_ok=True)
                shutil.copy(layer_startup.__file__, draft / "sitecustomize.py")

        parts = list(map(_key, wheels)), [(each.name, each.version) for each in ours]
        return self._cached(("layer", parts, sorted(hidden)), assemble)

    def holding(self, wheel: Wheel) -> Path | None:
        """The folder in which it is installed already, if it is."""
        return folder if (folder := self._folder(_key(wheel))).exists() else None

    def _folder(self, key: object) -> Path:
        return self.home.cache / "packages" / digest(key, self.runtime.python, self.tag)

    def _cached(self, key: object, make: Callable[[Path], None]) -> Path:
        folder = self._folder(key)
        with self.home.lock("packages"):
            if not folder.exists():
                make(draft := _new_draft(folder))
                draft.rename(folder)
            os.utime(folder)  # marks it as in use, so that it is not pruned
        return folder

    def _installed(self, wheels: Sequence[Wheel]) -> list[Path]:
        """A folder for each. The caller holds the lock."""
        folders = {wheel: self._folder(_key(wheel)) for wheel in wheels}
        drafts = {each: _new_draft(path) for each, path in folders.items() if not path.exists()}

        def install(wheel: Wheel) -> None:
            log.info("Installing %s %s beside the environment", wheel.name, wheel.version)
            self.uv.install(wheel.name, wheel.version, wheel.sources, drafts[wheel])

        with ThreadPoolExecutor(DOWNLOADS_AT_ONCE) as pool:
            list(pool.map(install, drafts))
        self._compile(drafts)
        for wheel, draft in drafts.items():
            draft.rename(folders[wheel])
        for folder in folders.values():
            os.utime(folder)
        return list(folders.values())

    def _compile(self, drafts: Mapping[Wheel, Path]) -> None:
        """Or each process would, on the clock. A file that is not valid fails when imported."""
        if folders := list(drafts.values()):
            with self.home.scratch() as scratch:
                python = [self.runtime.python, "-I", "-m", "compileall", "-qq", "-j0"]
                self.runtime.run(
                    Command(
                        command=[*python, *map(str, folders)],
                        cwd=scratch,
                        env={},
                        folders=[scratch, *folders],
                        log=scratch / "log",
                        timeout_s=self.uv.timeout_s,
                    )
                )


def _key(wheel: Wheel) -> object:
    return wheel.name, wheel.version, [each.url for each in wheel.sources]


def _new_draft(folder: Path) -> Path:
    shutil.rmtree(draft := folder.with_suffix(".draft"), ignore_errors=True)
    draft.mkdir(parents=True)
    return draft


def _link(source: Path, target: Path) -> None:
    if source.is_file() and not target.exists():
        target.parent.mkdir(parents=True, exist_ok=True)
        try:
            target.hardlink_to(source)
        except OSError:  # on another disk
            shutil.copy2(source, target)


def _lend(distribution: metadata.Distribution, layer: Path) -> None:
    for file in distribution.files or ():
        if file.parts[0] != ".." or file.parent.name == "bin":
            place = file if file.parts[0] != ".." else f"bin/{file.name}"
            _link(Path(str(file.locate())), layer / place)


def _run_scripts_with(python: str, folder: Path) -> None:
    """Those that are lent, or are for a container, name nightbench's own Python in their header."""
    for script in filter(Path.is_file, folder.glob("*")):
        if (text := script.read_bytes()).startswith(b"#!"):
            script.unlink()  # It is a link to the original.
            script.write_bytes(text.replace(sys.executable.encode(), python.encode(), 1))
            script.chmod(0o755)
