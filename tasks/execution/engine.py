"""The container engines: which one answers, and how Docker and Podman differ."""

import json
import logging
import os
import shutil
import subprocess
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from nightbench.records import NightbenchError

log = logging.getLogger(__name__)

TIMEOUT_S = 120


@dataclass(frozen=True, kw_only=True)
class Engine:
    program: str
    # The options of `run` that make a container behave as it does under Docker.
    run_options: tuple[str, ...] = ()
    # Those that make it write files as this user, when the engine is rootless.
    rootless_options: tuple[str, ...]
    has_gpus_option: bool
    # Whether it looks for a name such as nvidia/cuda on Docker Hub.
    assumes_docker_hub: bool
    # Where the logs of its images lie, under the home folder's cache.
    image_logs: str
    # It reports the rest. An engine without CDI has no folders of CDI specs.
    version: str = ""
    rootless: bool = False
    cdi_folders: tuple[Path, ...] = ()

    @property
    def name(self) -> str:
        return self.program.title()

    def call(self, *arguments: str) -> subprocess.CompletedProcess[str]:
        command = [self.program, *arguments]
        return subprocess.run(command, capture_output=True, text=True, timeout=TIMEOUT_S)

    def inspect_image(self, image: str) -> dict[str, Any] | None:
        """None if the engine does not have it."""
        answer = self.call("image", "inspect", image)
        return None if answer.returncode else json.loads(answer.stdout)[0]


DOCKER = Engine(
    program="docker",
    rootless_options=("--user=0:0",),  # The only user that it maps to ours.
    has_gpus_option=True,
    assumes_docker_hub=True,
    image_logs="images",
)
PODMAN = Engine(
    program="podman",
    run_options=(
        "--http-proxy=false",  # It would copy our proxy settings, with their passwords.
        "--pids-limit=-1",  # It would allow only 2,048 threads.
        "--security-opt=label=disable",  # SELinux would close the mounted folders and the GPU.
        "--log-level=error",  # Its warnings would mix with the command's output.
    ),
    rootless_options=("--userns=keep-id",),
    has_gpus_option=False,  # Release 4 accepts it, and gives no GPU.
    assumes_docker_hub=False,
    image_logs="images/podman",
    cdi_folders=(Path("/etc/cdi"), Path("/var/run/cdi")),
)


class NoEngine(NightbenchError):
    """No engine that may be used answers."""


class _NotInstalled(NoEngine):
    """As opposed to installed and silent."""


def _info(engine: Engine) -> dict[str, Any]:
    absent = f"there is no {engine.name} engine"
    if shutil.which(engine.program) is None:
        raise _NotInstalled(f"{absent}: the {engine.program} command is not installed")
    try:
        answer = engine.call("info", "--format", "{{json .}}")
    except (OSError, subprocess.TimeoutExpired) as error:
        raise NoEngine(f"{absent}: {error}") from None
    try:
        info: dict[str, Any] = json.loads(answer.stdout)
    except ValueError:
        info = {}
    # Docker's client exits with 0 though it has reached no engine.
    errors = "\n".join(info.get("ServerErrors") or ())
    if errors or answer.returncode or not info:
        raise NoEngine(f"{absent}: {errors or answer.stderr.strip() or 'it does not answer'}")
    return info


def _docker() -> Engine:
    info = _info(DOCKER)
    if "ServerVersion" not in info:
        raise _NotInstalled("there is no Docker engine: the docker command runs Podman")
    return replace(
        DOCKER,
        version=info["ServerVersion"],
        rootless="name=rootless" in (info.get("SecurityOptions") or ()),
        cdi_folders=tuple(map(Path, info.get("CDISpecDirs") or ())),
    )


def _podman() -> Engine:
    info = _info(PODMAN)
    rootless = info["host"]["security"]["rootless"]
    return replace(PODMAN, version=info["version"]["Version"], rootless=rootless)


# In order of preference.
_CONNECT: dict[str, Callable[[], Engine]] = {"docker": _docker, "podman": _podman}


def find_engine(wanted: str | None) -> Engine:
    """The engine so named, or else the first that answers. Raises NoEngine."""
    problems: list[NoEngine] = []
    for program in [wanted] if wanted else _CONNECT:
        silent = [each for each in problems if not isinstance(each, _NotInstalled)]
        if silent and os.environ.get("DOCKER_HOST"):
            break  # The user has named an engine, and no other may stand in for it.
        try:
            engine = _CONNECT[program]()
        except NoEngine as problem:
            problems.append(problem)
        else:
            for each in silent:
                log.warning("Using %s, as runtime.engine is unset and %s", engine.name, each)
            return engine
    raise NoEngine("\n".join(map(str, problems)))
