"""Building pinned commits, once for each distinct content."""

import logging
import os
import shutil
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path, PurePosixPath
from typing import Any

from nightbench.config import Config
from nightbench.home import Home, write_whole
from nightbench.records import NightbenchError
from nightbench.records.job import TREE_VARIABLE
from nightbench.records.runs import MAIN, Pins
from nightbench.tasks.execution.built_files import put_over, source_root
from nightbench.tasks.execution.commit_files import CommitFiles
from nightbench.tasks.execution.layout import PROJECT_FILES
from nightbench.tasks.execution.log_follower import following
from nightbench.tasks.execution.mirror import GitError, Mirror
from nightbench.tasks.execution.packages import notes
from nightbench.tasks.execution.packages.environment import Environment
from nightbench.tasks.execution.packages.stack import Stack
from nightbench.tasks.execution.packages.wheel_build import build_package
from nightbench.tasks.execution.process import ending, tail
from nightbench.tasks.execution.runtime import Command, digest

log = logging.getLogger(__name__)

# A link, beside the work trees, to the folder that holds what build.package has built.
PACKAGE_ROOT = ".package"


@dataclass(frozen=True)
class Built:
    """Work trees side by side, one for each repository, after the build command."""

    folder: Path
    failure: str = ""
    environment: Environment = field(kw_only=True)
    # The folders of packages that go before the installed ones.
    layers: tuple[Path, ...] = ()
    # Which of the commit's requirements are not met, and why.
    note: str = ""
    # The commit of each repository.
    pins: Pins = field(default_factory=dict)

    @property
    def log(self) -> Path:
        return self.folder / "build.log"

    def tree(self, repository: str = MAIN) -> Path:
        return self.folder / "trees" / repository

    def python_path(self, config: Config, repository: str) -> list[str]:
        """The folders of a work tree from which suites import."""
        link = self.tree().with_name(PACKAGE_ROOT)
        has_package = repository == MAIN and link.is_symlink()
        first = [str(link.readlink().relative_to(MAIN))] if has_package else []
        return list(dict.fromkeys([*first, *config.build.python_path]))

    def env(self, config: Config) -> dict[str, str]:
        places = {
            f"{TREE_VARIABLE}{name.upper().replace('-', '_')}": str(self.tree(name))
            for name in config.all_repositories
        }
        return places | self.environment.variables

    def command(
        self, argv: Sequence[str], config: Config, python_path: Sequence[Path], **rest: Any
    ) -> Command:
        """With the build's variables and layers. `rest` are further fields of the command."""
        env = self.env(config)
        # The user's own replaces the work tree's folders, and nothing that nightbench needs.
        own = env.get("PYTHONPATH")
        folders = [*self.layers, own] if own else [*python_path, *self.layers]
        path = os.pathsep.join(map(str, [self.environment.runtime.harness_path, *folders]))
        return Command(
            command=argv,
            env=env | {"PYTHONPATH": path},
            read_only=self.layers,
            programs=[layer / "bin" for layer in self.layers if (layer / "bin").exists()],
            **rest,
        )


def build(environment: Environment, pins: Pins, attempt: str, fresh: bool = False) -> Built:
    """Check out and build `pins`, or return the cached build.

    `attempt` names the night. A successful build is reused by later attempts. A failed one is
    reused only within its own attempt, since the failure may be temporary.

    With `fresh`, no other attempt's build is used. A compiler or a system library may have changed
    since, which no cache key can see.
    """
    config, home, stack = environment.config, environment.home, environment.at(pins)
    pins = {name: sha for name, sha in pins.items() if name in config.all_repositories}
    mirrors, runtime = {name: Mirror.of(config, home, name) for name in pins}, environment.runtime
    trees = sorted((name, mirrors[name].tree(sha)) for name, sha in pins.items())
    key: tuple[object, ...] = (
        trees,
        (config.build.command, environment.variables, runtime.python, runtime.environment),
    )
    if config.build.runs:  # An extension is compiled against the packages.
        key += (config.build.package, config.build.python_path, *stack.layers)
    built = Built(
        home.cache / "builds" / digest(*key),
        environment=environment,
        layers=stack.layers,
        note=" ".join(notes.of_a_commit(stack)),
        pins=pins,
    )
    ours = f"attempt-{digest(attempt)}"
    if fresh and not (built.folder / ours).exists():
        built = replace(built, folder=built.folder.with_name(digest(*key, attempt)))
    succeeded, failed = built.folder / "succeeded", built.folder / f"failed-{digest(attempt)}"
    with home.lock(f"build-{built.folder.name}"):
        if succeeded.exists():
            os.utime(built.folder)  # marks it as in use, so that it is not pruned
            return built
        if not failed.exists():
            shutil.rmtree(built.folder, ignore_errors=True)
            built.tree().mkdir(parents=True)
            built.log.touch()
            try:
                for name, sha in pins.items():
                    mirrors[name].check_out(sha, built.tree(name))
            except GitError as error:  # such as a submodule's commit that is gone
                failure = f"build: the commit cannot be checked out: {error}"
            else:
                failure = _Builder(config, home, stack, built).build()
            if not failure:
                (built.folder / ours).touch()
                succeeded.touch()
                return built
            write_whole(failed, failure.encode())
        return replace(built, failure=failed.read_text(encoding="utf-8"))


@dataclass(frozen=True)
class _Builder:
    config: Config
    home: Home
    stack: Stack
    built: Built

    def build(self) -> str:
        """Returns why it failed, or ""."""
        build, tree = self.config.build, self.built.tree()
        try:
            if build.command:
                log.info("Building: %s", build.command)
                outputs = [entry for entry in build.python_path if not (tree / entry).exists()]
                self._run(["sh", "-ec", build.command], tree, self.built.layers)
                for entry in outputs if MAIN in self.built.pins else ():
                    self._put_over_source(entry)
            if build.package:
                log.info("Building the package in %s", build.package)
                self._build_package(build.package)
        except NightbenchError as error:
            return f"build: {error}"
        return ""

    @property
    def _commit(self) -> CommitFiles:
        return CommitFiles(Mirror.of(self.config, self.home).git, self.built.pins[MAIN])

    def _run(self, argv: Sequence[str], folder: Path, layers: Sequence[Path]) -> None:
        config, built = self.config, replace(self.built, layers=tuple(layers))
        with following(built.log) as tick:
            status = built.environment.runtime.run(
                built.command(
                    argv,
                    config,
                    python_path=(),
                    cwd=folder,
                    folders=[built.folder],
                    log=built.log,
                    timeout_s=config.build.timeout_s,
                    tick=tick,
                )
            )
        if status != 0:
            how = ending(status, config.build.timeout_s)
            raise NightbenchError(f"the command {how}\n{tail(built.log)}")

    def _put_over_source(self, entry: str) -> None:
        """For a folder of python_path that the command has made, unless the source comes first."""
        tree, python_path = self.built.tree(), self.config.build.python_path
        earlier = {PurePosixPath(each) for each in python_path[: python_path.index(entry)]}
        commit, made = self._commit, list((tree / entry).glob("*"))
        for top in made:
            if (root := source_root([top], commit)) and root not in earlier:
                # An extension finds the shared libraries that came with it by a relative path.
                for each in (top, *(each for each in made if each.name.endswith(".libs"))):
                    put_over(each, tree / root, tree)

    def _build_package(self, folder: str) -> None:
        tree, scratch = self.built.tree(), self.built.folder / "package"
        if not any((tree / folder / name).exists() for name in PROJECT_FILES):
            raise NightbenchError(f"build.package: {folder!r} has no pyproject.toml or setup.py")
        python, files = self.built.environment.runtime.python, scratch / "files"
        scratch.mkdir()
        try:
            wheel = build_package(tree / folder, scratch, python, self.stack, self._run)
            self.stack.origins.layers.uv.unpack(str(wheel), (), files, "--no-cache")
            tops = [each for each in files.iterdir() if each.name not in ("bin", ".lock")]
            root = source_root(tops, self._commit) or PurePosixPath(folder)
            for top in tops:
                put_over(top, tree / root, tree)
        finally:
            shutil.rmtree(scratch, ignore_errors=True)
        tree.with_name(PACKAGE_ROOT).symlink_to(MAIN / root)
