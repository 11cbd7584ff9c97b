"""The runtime that builds and measures in the harness image."""

import json
import logging
import os
import shutil
import subprocess
import uuid
from collections.abc import Mapping
from contextlib import suppress
from importlib.util import find_spec
from pathlib import Path

from nightbench.config import Config, Worker
from nightbench.harness.devices import allowed_gpu, gpu_index, gpu_uuid
from nightbench.home import Home
from nightbench.locks import Held
from nightbench.records import NightbenchError
from nightbench.tasks.execution.gpu_lock import lock_gpu
from nightbench.tasks.execution.process import ending, run_logged, tail
from nightbench.tasks.execution.runtime import Command, digest, stage_harness

log = logging.getLogger(__name__)

IMAGE = "nightbench-harness"
PYTHON = "/opt/nightbench/venv/bin/python"
IMAGE_BUILD_TIMEOUT_S = 3600
# Who a container runs as when nightbench itself is root.
NOBODY = "65534:65534"


def docker(*arguments: str) -> subprocess.CompletedProcess[str]:
    return subprocess.run(["docker", *arguments], capture_output=True, text=True, timeout=120)


def engine_problem() -> str | None:
    if shutil.which("docker") is None:
        return "the docker command is not installed"
    answer = docker("version", "--format", "{{.Server.Version}}")
    return answer.stderr.strip() or "the engine does not answer" if answer.returncode else None


class Container:
    harness_path = Path("/opt/nightbench/harness")
    variables: Mapping[str, str] = {"HOME": "/tmp", "USER": "nightbench"}

    def __init__(self, config: Config, home: Home, python: str | None = None) -> None:
        """`python` is a program in the image, to use in place of the image's own."""
        if problem := engine_problem():
            raise NightbenchError(
                f'runtime.kind is "container", but there is no Docker engine: {problem}\n'
                'Start one, or set runtime.kind = "host".'
            )
        self.home = home
        self.network = config.runtime.build_network
        with home.lock("image"):
            self.image = self._image(config, home)
        self.environment: Mapping[str, str] = {"runtime": "container", "image": self.image}
        self.python = python or PYTHON
        if python and "/" in python:
            # `python` in a command means the one that measures.
            path = f"{Path(python).parent}:{self._image_path()}"
            self.variables = {**self.variables, "PATH": path}

    def _image_path(self) -> str:
        listed = docker("image", "inspect", "--format", "{{json .Config.Env}}", self.image).stdout
        variables: dict[str, str] = dict(each.split("=", 1) for each in json.loads(listed))
        return variables["PATH"]

    def _image(self, config: Config, home: Home) -> str:
        """The id of the harness image, built unless one with the same content exists."""
        spec = find_spec("nightbench.docker")
        assert spec and spec.submodule_search_locations
        dockerfile = Path(next(iter(spec.submodule_search_locations)), "harness.Dockerfile")
        harness = stage_harness(home)
        arguments = {
            "BASE_IMAGE": config.runtime.base_image,
            "APT_PACKAGES": " ".join(config.runtime.apt),
            "CUDA_VERSION": config.runtime.cuda,
            "PIP_PACKAGES": "\n".join(config.runtime.pip),
        }
        tag = f"{IMAGE}:{digest(dockerfile.read_text(), harness.name, arguments)}"
        inspect = ("image", "inspect", "--format", "{{.Id}}", tag)
        image_log = home.cache / "images" / f"{tag.partition(':')[2]}.log"
        image_log.parent.mkdir(parents=True, exist_ok=True)
        image_log.touch()  # its time tells pruning when the image was last used
        if docker(*inspect).returncode:
            log.info("Building the image %s", tag)
            image_log.unlink(missing_ok=True)
            command = ["docker", "build", "--force-rm", "--tag", tag, "--file", str(dockerfile)]
            command += [f"--build-arg={key}={value}" for key, value in arguments.items()]
            command += [f"--network={self.network}"] if self.network else []
            status = run_logged(
                [*command, str(harness)], log=image_log, timeout_s=IMAGE_BUILD_TIMEOUT_S
            )
            if status != 0:
                raise NightbenchError(
                    f"building the harness image {ending(status, IMAGE_BUILD_TIMEOUT_S)}. "
                    f"The end of {image_log}:\n{tail(image_log)}"
                )
        return docker(*inspect).stdout.strip()

    def run(self, command: Command) -> int | None:
        name = f"nightbench-{uuid.uuid4().hex[:12]}"
        if os.getuid() == 0:
            # Not checked, since another container may delete a shared file meanwhile.
            subprocess.run(["chown", "-hRf", NOBODY, *command.folders], check=False)
        docker_run = ["docker", "run", f"--name={name}", *self.options(command), self.image]
        try:
            return run_logged(
                [*docker_run, *command.command],
                log=command.log,
                timeout_s=command.timeout_s,
                tick=command.tick,
            )
        finally:
            docker("rm", "--force", name)  # ending the client does not end the container

    def options(self, command: Command) -> list[str]:
        options = ["--rm", "--init", f"--workdir={command.cwd}"]
        options += ["--shm-size=2g", "--label=nightbench"]
        options += [f"--user={os.getuid()}:{os.getgid()}" if os.getuid() else f"--user={NOBODY}"]
        options += ["--cap-drop=ALL", "--security-opt=no-new-privileges"]
        options += ["--log-driver=none"]  # or the engine keeps a copy of the output, with no limit
        env = {**self.variables, **command.env}
        if command.worker and command.worker.device == "cuda":
            # The engine counts all of the host's GPUs, and we may see only some.
            options += [f"--gpus=device={gpu_uuid(allowed_gpu(command.worker.gpu))}"]
        else:
            env["NVIDIA_VISIBLE_DEVICES"] = "void"  # NVIDIA's base images ask for every GPU
        options += [f"--env={key}={value}" for key, value in env.items()]
        modes = dict.fromkeys(command.read_only, ",readonly") | dict.fromkeys(command.folders, "")
        for folder, mode in modes.items():
            path = str(folder).replace('"', '""')  # --mount is a line of CSV
            options += ["--mount", f'type=bind,"source={path}","target={path}"{mode}']
        if command.worker:
            return [*options, "--network=none", f"--label={_gpu_label(self.home, command.worker)}"]
        return options + ([f"--network={self.network}"] if self.network else [])

    def clear(self, worker: Worker) -> None:
        _clear(self.home, worker)


def end_containers(config: Config, home: Home) -> None:
    """End those that killed measurements left, on each GPU that no other command has locked."""
    if config.runtime.kind == "container" and not engine_problem():
        for worker in config.workers.values():
            # A GPU that is hidden from us has had no container of ours.
            with suppress(Held, NightbenchError), lock_gpu(worker.device, worker.gpu, wait_s=2):
                _clear(home, worker)


def _clear(home: Home, worker: Worker) -> None:
    listed = docker("ps", "--quiet", f"--filter=label={_gpu_label(home, worker)}")
    if leftovers := listed.stdout.split():
        docker("rm", "--force", *leftovers)


def _gpu_label(home: Home, worker: Worker) -> str:
    gpu = gpu_index(allowed_gpu(worker.gpu)) if worker.device == "cuda" else worker.gpu
    return f"nightbench.gpu={digest(str(home.root), worker.device, gpu)}"
