"""The runtime that builds and measures in the harness image."""

import os
import subprocess
import uuid
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from nightbench.config import Config, Worker
from nightbench.home import Home
from nightbench.locks import Held
from nightbench.records import NightbenchError
from nightbench.tasks.execution.engine import Engine, NoEngine, find_engine
from nightbench.tasks.execution.gpu_lock import lock_gpu, lock_names
from nightbench.tasks.execution.gpu_request import NO_OTHER_GPUS, gpu_options
from nightbench.tasks.execution.image import harness_image
from nightbench.tasks.execution.process import run_logged
from nightbench.tasks.execution.runtime import Command, digest

PYTHON = "/opt/nightbench/venv/bin/python"
# Who a container runs as when nightbench itself is root.
GPU_LABEL = "nightbench.gpu"
NOBODY = "65534:65534"


class Container:
    harness_path = Path("/opt/nightbench/harness")

    def __init__(self, config: Config, home: Home, python: str | None = None) -> None:
        """`python` is a program in the image, to use in place of the image's own."""
        try:
            self.engine = find_engine(config.runtime.engine)
        except NoEngine as problem:
            raise NightbenchError(
                f'runtime.kind is "container", but {problem}\n'
                'Start one, or set runtime.kind = "host".'
            ) from None
        self.home = home
        self.network = config.runtime.build_network
        self.image = harness_image(self.engine, config, home)
        self.environment: Mapping[str, str] = {"runtime": "container", "image": self.image.id}
        self.python = python or PYTHON

    def run(self, command: Command) -> int | None:
        name = f"nightbench-{uuid.uuid4().hex[:12]}"
        start = [self.engine.program, "run", f"--name={name}", *self.options(command)]
        if os.getuid() == 0:
            # Not checked, since another container may delete a shared file meanwhile.
            subprocess.run(["chown", "-hRf", NOBODY, *command.folders], check=False)
        try:
            return run_logged(
                [*start, self.image.id, *command.command],
                log=command.log,
                timeout_s=command.timeout_s,
                tick=command.tick,
                clock=command.clock,
            )
        finally:
            self.engine.call("rm", "--force", name)  # ending the client does not end the container

    def options(self, command: Command) -> list[str]:
        options = ["--rm", "--init", f"--workdir={command.cwd}", *self.engine.run_options]
        options += ["--shm-size=2g", "--label=nightbench", *self._user()]
        options += ["--cap-drop=ALL", "--security-opt=no-new-privileges"]
        options += ["--log-driver=none"]  # or the engine keeps a copy of the output, with no limit
        options += ["--stop-timeout=0"]  # or Podman's `rm --force` waits, with the GPU in use
        env = {"HOME": "/tmp", "USER": "nightbench", **self._path(command), **command.env}
        options += [f"--env={key}={value}" for key, value in env.items()]
        if command.worker and command.worker.device == "cuda":
            options += gpu_options(self.engine, command.worker.gpu)
        else:
            options += [NO_OTHER_GPUS]
        modes = dict.fromkeys(command.read_only, ",readonly") | dict.fromkeys(command.folders, "")
        for folder, mode in modes.items():
            path = str(folder).replace('"', '""')  # --mount is a line of CSV
            options += ["--mount", f'type=bind,"source={path}","target={path}"{mode}']
        if command.worker:
            labels = [GPU_LABEL, *_gpu_labels(self.home, command.worker)]
            return [*options, "--network=none", *(f"--label={each}" for each in labels)]
        return options + ([f"--network={self.network}"] if self.network else [])

    def _path(self, command: Command) -> dict[str, str]:
        """PATH, unless the image's will do. `python` in a command means the one that measures."""
        first = list(command.programs)
        if self.python != PYTHON and "/" in self.python:
            first.append(Path(self.python).parent)
        return {"PATH": ":".join(map(str, [*first, self.image.path]))} if first else {}

    def _user(self) -> tuple[str, ...]:
        """The options with which we can use and delete the files that the container writes."""
        if os.getuid() == 0:
            return (f"--user={NOBODY}",)
        if self.engine.rootless:
            return self.engine.rootless_options
        return (f"--user={os.getuid()}:{os.getgid()}",)

    def clear(self, worker: Worker) -> None:
        _clear(self.engine, self.home, worker)


def end_containers(config: Config, home: Home) -> None:
    """End those that killed measurements left, on each GPU that no other command has locked."""
    if config.runtime.kind != "container":
        return
    with suppress(NoEngine):
        engine = find_engine(config.runtime.engine)
        for worker in config.workers.values():
            # A GPU that is hidden from us has had no container of ours.
            with suppress(Held, NightbenchError), lock_gpu(worker.device, worker.gpu, wait_s=2):
                _clear(engine, home, worker)


def _clear(engine: Engine, home: Home, worker: Worker) -> None:
    for label in _gpu_labels(home, worker):
        listed = engine.call("ps", "--all", "--quiet", f"--filter=label={label}")
        if leftovers := listed.stdout.split():
            engine.call("rm", "--force", *leftovers)


def _gpu_labels(home: Home, worker: Worker) -> list[str]:
    gpus = lock_names(worker.device, worker.gpu) if worker.device == "cuda" else worker.gpus
    return [f"{GPU_LABEL}.{digest(str(home.root), worker.device, each)}" for each in gpus]
