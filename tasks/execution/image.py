"""The harness image: building it once for each content, and removing it."""

import logging
import shutil
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path

from nightbench.config import Config
from nightbench.home import Home
from nightbench.records import NightbenchError
from nightbench.tasks.execution.engine import Engine
from nightbench.tasks.execution.process import ending, run_logged, tail
from nightbench.tasks.execution.runtime import digest, stage_harness

log = logging.getLogger(__name__)

NAME = "nightbench-harness"
BUILD_TIMEOUT_S = 3600
DOCKERFILE, SCRIPT = "harness.Dockerfile", "install-missing.sh"


@dataclass(frozen=True)
class Image:
    id: str
    # Its own PATH.
    path: str


def harness_image(engine: Engine, config: Config, home: Home) -> Image:
    """It is built unless one with the same content exists."""
    spec = find_spec("nightbench.docker")
    assert spec and spec.submodule_search_locations
    folder = Path(next(iter(spec.submodule_search_locations)))
    files = {name: (folder / name).read_text() for name in (DOCKERFILE, SCRIPT)}
    harness = stage_harness(home)
    arguments = {
        "BASE_IMAGE": config.runtime.base_image,
        "APT_PACKAGES": " ".join(config.runtime.apt),
        "CUDA_VERSION": config.runtime.cuda,
        "PIP_PACKAGES": "\n".join(config.runtime.pip),
    }
    image_log = home.cache / engine.image_logs / f"{digest(files, harness.name, arguments)}.log"
    with home.lock("image"):
        image_log.parent.mkdir(parents=True, exist_ok=True)
        image_log.touch()  # its time tells pruning when the image was last used
        if not (found := engine.inspect_image(_tag(image_log))):
            with home.scratch() as scratch:
                context = shutil.copytree(harness, scratch / "context")
                for name, text in files.items():
                    (context / name).write_text(text)
                _build(engine, context, arguments, config.runtime.build_network, image_log)
            if not (found := engine.inspect_image(_tag(image_log))):
                raise NightbenchError(f"{engine.name} did not keep the image: see {image_log}")
    variables = dict(each.split("=", 1) for each in found["Config"]["Env"])
    return Image(found["Id"], variables["PATH"])


def _build(
    engine: Engine, context: Path, arguments: dict[str, str], network: str | None, image_log: Path
) -> None:
    log.info("Building the image %s", tag := _tag(image_log))
    image_log.unlink(missing_ok=True)
    if not (engine.assumes_docker_hub or engine.inspect_image(arguments["BASE_IMAGE"])):
        arguments = arguments | {"BASE_IMAGE": full_name(arguments["BASE_IMAGE"])}
    command = [engine.program, "build", "--force-rm", f"--tag={tag}"]
    command += [f"--file={context / DOCKERFILE}"]
    command += [f"--build-arg={key}={value}" for key, value in arguments.items()]
    command += [f"--network={network}"] if network else []
    status = run_logged([*command, str(context)], log=image_log, timeout_s=BUILD_TIMEOUT_S)
    if status == 0 and engine.rootless:
        # An image's first container can take minutes to start, while the engine copies its files
        # for our user. That must not count against the time limit of a suite.
        command = [engine.program, "run", "--rm", "--network=none", *engine.rootless_options]
        status = run_logged([*command, tag, "true"], log=image_log, timeout_s=BUILD_TIMEOUT_S)
    if status != 0:
        raise NightbenchError(
            f"building the harness image {ending(status, BUILD_TIMEOUT_S)}. "
            f"The end of {image_log}:\n{tail(image_log)}"
        )


def full_name(image: str) -> str:
    """With the registry that Docker would assume."""
    first, slash, _ = image.partition("/")
    if slash and (first == "localhost" or "." in first or ":" in first):
        return image
    return f"docker.io/{image}" if slash else f"docker.io/library/{image}"


def remove_image(engine: Engine, image_log: Path) -> None:
    """And its log, unless a container still has the image."""
    engine.call("image", "rm", _tag(image_log))
    if not engine.inspect_image(_tag(image_log)):
        image_log.unlink()


def _tag(image_log: Path) -> str:
    return f"{NAME}:{image_log.stem}"
