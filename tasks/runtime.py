"""Where builds and measurements run: on this machine, or in the harness image."""

import hashlib
import logging
import os
import shutil
import subprocess
import sys
import uuid
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path
from typing import Protocol

import nightbench
from nightbench.config import Config, Worker
from nightbench.home import Home
from nightbench.records import NightbenchError
from nightbench.records.job import INHERITED
from nightbench.tasks.process import ending, run_logged, tail

log = logging.getLogger(__name__)

IMAGE_BUILD_TIMEOUT_S = 3600


@dataclass(frozen=True, kw_only=True)
class Step:
    command: Sequence[str]
    cwd: Path
    env: Mapping[str, str]
    folders: Sequence[Path]  # all that it may need to see
    log: Path
    timeout_s: float
    # A measurement gets its worker's card and, in a container, no network. A build gets neither.
    worker: Worker | None = None
    tick: Callable[[], None] | None = None


class Runtime(Protocol):
    python: str
    # Put this on PYTHONPATH to import the harness.
    harness_path: Path
    # Recorded with each run, and part of a build's cache key.
    environment: Mapping[str, str]

    def run(self, step: Step) -> int | None:
        """The exit status, or None when time ran out."""


def open_runtime(config: Config, home: Home) -> Runtime:
    return Container(config, home) if config.runtime.kind == "container" else Host(config, home)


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
    return folder


class Host:
    def __init__(self, config: Config, home: Home) -> None:
        wanted = config.runtime.python or sys.executable
        python = shutil.which(
            config.folder / Path(wanted).expanduser() if "/" in wanted else wanted
        )
        if python is None:
            raise NightbenchError(f"runtime.python: there is no program {wanted!r}")
        self.python = str(python)
        self.harness_path = stage_harness(home)
        self.environment: Mapping[str, str] = {"runtime": "host"}

    def run(self, step: Step) -> int | None:
        env = {key: os.environ[key] for key in INHERITED if key in os.environ}
        # `python` in a command means the one that measures, with no environment activated.
        env["PATH"] = os.pathsep.join([str(Path(self.python).parent), *os.get_exec_path()])
        if step.worker:
            env["CUDA_DEVICE_ORDER"] = "PCI_BUS_ID"  # the numbers that nvidia-smi shows
            env["CUDA_VISIBLE_DEVICES"] = step.worker.gpu if step.worker.device == "cuda" else ""
        return run_logged(
            step.command,
            cwd=step.cwd,
            env=env | dict(step.env),
            log=step.log,
            timeout_s=step.timeout_s,
            tick=step.tick,
        )


def _docker(*arguments: str) -> subprocess.CompletedProcess[str]:
    return subprocess.run(["docker", *arguments], capture_output=True, text=True, timeout=120)


def engine_problem() -> str | None:
    if shutil.which("docker") is None:
        return "the docker command is not installed"
    answer = _docker("version", "--format", "{{.Server.Version}}")
    return answer.stderr.strip() or "the engine does not answer" if answer.returncode else None


class Container:
    python = "/opt/nightbench/venv/bin/python"
    harness_path = Path("/opt/nightbench/harness")

    def __init__(self, config: Config, home: Home) -> None:
        if problem := engine_problem():
            raise NightbenchError(
                f'runtime.kind is "container", but there is no Docker engine: {problem}\n'
                'Start one, or set runtime.kind = "host".'
            )
        self.network = config.runtime.build_network
        with home.lock("image"):
            self.image = self._image(config, home)
        self.environment: Mapping[str, str] = {"runtime": "container", "image": self.image}

    def _image(self, config: Config, home: Home) -> str:
        """The id of the harness image, built unless one with the same content exists."""
        spec = find_spec("nightbench.docker")
        assert spec and spec.submodule_search_locations
        dockerfile = Path(next(iter(spec.submodule_search_locations)), "harness.Dockerfile")
        harness = stage_harness(home)
        arguments = {
            "BASE_IMAGE": config.runtime.base_image,
            "APT_PACKAGES": " ".join(config.runtime.apt),
            "PIP_PACKAGES": "\n".join(config.runtime.pip),
        }
        tag = f"nightbench-harness:{digest(dockerfile.read_text(), harness.name, arguments)}"
        inspect = ("image", "inspect", "--format", "{{.Id}}", tag)
        if _docker(*inspect).returncode:
            log.info("Building the image %s", tag)
            image_log = home.cache / "images" / f"{tag.partition(':')[2]}.log"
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
        return _docker(*inspect).stdout.strip()

    def run(self, step: Step) -> int | None:
        name = f"nightbench-{uuid.uuid4().hex[:12]}"
        options = ["--name", name, "--init", "--workdir", str(step.cwd), "--shm-size=2g"]
        options += ["--user", f"{os.getuid()}:{os.getgid()}", "--label", "nightbench"]
        env = {"HOME": "/tmp", "USER": "nightbench", **step.env}
        options += [f"--env={key}={value}" for key, value in env.items()]
        for folder in dict.fromkeys(step.folders):
            path = str(folder).replace('"', '""')  # --mount is a line of CSV
            options += ["--mount", f'type=bind,"source={path}","target={path}"']
        if network := "none" if step.worker else self.network:
            options += ["--network", network]
        if step.worker and step.worker.device == "cuda":
            options += ["--gpus", f"device={step.worker.gpu}"]
        try:
            return run_logged(
                ["docker", "run", "--rm", *options, self.image, *step.command],
                log=step.log,
                timeout_s=step.timeout_s,
                tick=step.tick,
            )
        finally:
            _docker("rm", "--force", name)  # ending the client does not end the container
