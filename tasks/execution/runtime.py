"""Where builds and measurements run: the runtime protocol, and the host runtime."""

import hashlib
import os
import shutil
import sys
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Protocol

import nightbench
from nightbench.config import Config, Worker
from nightbench.harness.devices import allowed_gpus
from nightbench.home import Home
from nightbench.records import NightbenchError
from nightbench.records.job import INHERITED
from nightbench.tasks.execution.process import run_logged


@dataclass(frozen=True, kw_only=True)
class Command:
    command: Sequence[str]
    cwd: Path
    env: Mapping[str, str]
    # The folders that it may write, and those that it may only read.
    folders: Sequence[Path]
    read_only: Sequence[Path] = ()
    # Folders that go first on PATH.
    programs: Sequence[Path] = ()
    log: Path
    timeout_s: float
    # A measurement sees only its worker's GPU. In a container it has no network, and a build, which
    # has no worker, has no GPU.
    worker: Worker | None = None
    tick: Callable[[], None] | None = None
    # The time limit is by this clock.
    clock: Callable[[], float] = time.monotonic

    def mounting(self, read_only: Sequence[Path] = (), writable: Sequence[Path] = ()) -> "Command":
        """With more folders that a container must be given."""
        folders = [*self.folders, *writable]
        return replace(self, folders=folders, read_only=[*self.read_only, *read_only])


class Runtime(Protocol):
    python: str
    # Put this on PYTHONPATH to import the harness.
    harness_path: Path
    # Recorded with each run, and part of a build's cache key.
    environment: Mapping[str, str]

    def run(self, command: Command) -> int | None:
        """The exit status, or None when time ran out."""

    def clear(self, worker: Worker) -> None:
        """Stop any process that a killed run left on the worker's GPU."""


def digest(*parts: object) -> str:
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:16]


def stage_harness(home: Home) -> Path:
    """A copy of the harness alone, for a Python that has no nightbench installed."""
    package = Path(nightbench.__file__).parent
    files = [package / "__init__.py"]
    files += sorted(f for part in ("harness", "records") for f in (package / part).rglob("*.py"))
    contents = {file.relative_to(package): file.read_bytes() for file in files}
    folder = home.cache / "harness" / digest(contents)
    with home.lock("harness"):
        if not folder.exists():
            draft = folder.with_suffix(".draft")
            for name, content in contents.items():
                (draft / "nightbench" / name).parent.mkdir(parents=True, exist_ok=True)
                (draft / "nightbench" / name).write_bytes(content)
            draft.rename(folder)
        os.utime(folder)  # marks it as in use, so that it is not pruned
    return folder


def _gpu_variables(worker: Worker | None) -> dict[str, str]:
    """A build may use the GPUs that we may, as one does that asks torch for their architecture."""
    if worker:
        visible: str | None = ",".join(allowed_gpus(worker.gpu)) if worker.device == "cuda" else ""
    else:
        visible = os.environ.get("CUDA_VISIBLE_DEVICES")
    if visible is None:
        return {}
    # The order of nvidia-smi.
    return {"CUDA_VISIBLE_DEVICES": visible, "CUDA_DEVICE_ORDER": "PCI_BUS_ID"}


class Host:
    def __init__(self, config: Config, home: Home, python: str | None = None) -> None:
        """`python` replaces the config's."""
        wanted = python or config.runtime.python or sys.executable
        found = shutil.which(config.folder / Path(wanted).expanduser() if "/" in wanted else wanted)
        if found is None:
            key = "python" if python else "runtime.python"
            raise NightbenchError(f"{key}: there is no program {wanted!r}")
        self.python = str(found)
        self.harness_path = stage_harness(home)
        self.environment: Mapping[str, str] = {"runtime": "host"}

    def run(self, command: Command) -> int | None:
        env = {key: os.environ[key] for key in INHERITED if key in os.environ}
        # `python` in a command means the one that measures, with no environment activated.
        first = map(str, [*command.programs, Path(self.python).parent])
        env["PATH"] = os.pathsep.join([*first, *os.get_exec_path()])
        return run_logged(
            command.command,
            cwd=command.cwd,
            env=env | _gpu_variables(command.worker) | dict(command.env),
            log=command.log,
            timeout_s=command.timeout_s,
            tick=command.tick,
            clock=command.clock,
        )

    def clear(self, worker: Worker) -> None:
        """Nothing here outlives the process that started it."""
