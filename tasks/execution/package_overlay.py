"""Earlier versions of packages, in a folder that goes before the installed ones on the path.

The environment itself is never changed. Only wheels are installed, so no package's code runs here.
"""

import json
import os
import shutil
import subprocess
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from nightbench.config import Config
from nightbench.harness.environment import hide_packages
from nightbench.home import Home
from nightbench.records import NightbenchError
from nightbench.records.packages import ABSENT
from nightbench.tasks.execution.process import ending, tail
from nightbench.tasks.execution.runtime import Command, Runtime, digest

QUERY_TIMEOUT_S = 300


class Unavailable(NightbenchError):
    pass


@dataclass(frozen=True)
class Installed:
    """What `nightbench.harness.environment.packages` answers."""

    python: str
    versions: dict[str, str]
    requires: dict[str, list[str]]
    # The packages that came from a folder, a URL or conda. An index may have others of their names.
    local: list[str]


def installed(home: Home, runtime: Runtime, overlay: Path | None = None) -> Installed:
    with home.scratch() as scratch:
        answer, log = scratch / "answer.json", scratch / "log"
        overlays = [overlay] if overlay else []
        command = Command(
            command=[
                runtime.python,
                "-P",
                "-m",
                "nightbench.harness.environment.packages",
                str(answer),
            ],
            cwd=scratch,
            env={"PYTHONPATH": os.pathsep.join(map(str, [runtime.harness_path, *overlays]))},
            folders=[scratch],
            read_only=overlays,
            log=log,
            timeout_s=QUERY_TIMEOUT_S,
        )
        if (status := runtime.run(command)) != 0:
            raise Unavailable(
                f"listing the packages {ending(status, QUERY_TIMEOUT_S)}: {tail(log)}"
            )
        return Installed(**json.loads(answer.read_text()))


def overlay(config: Config, home: Home, runtime: Runtime, pin: str, timeout_s: float) -> Path:
    """The folder for a value of PACKAGES_PIN. Raises Unavailable if a version cannot be had."""
    key = digest(pin, runtime.python, runtime.environment, config.runtime.package_sources)
    folder = home.cache / "packages" / key
    with home.lock("packages"):
        if not folder.exists():
            draft = folder.with_suffix(".draft")
            shutil.rmtree(draft, ignore_errors=True)
            draft.mkdir(parents=True)
            hidden = [each for each in pin.split() if each.endswith(f"=={ABSENT}")]
            if wanted := [each for each in pin.split() if each not in hidden]:
                install(config, home, runtime, wanted, draft, timeout_s)
            if hidden:
                names = (each.partition("==")[0] for each in hidden)
                (draft / hide_packages.LIST).write_text("\n".join(names))
                shutil.copy(hide_packages.__file__, draft / "sitecustomize.py")
            draft.rename(folder)
        os.utime(folder)  # marks it as in use, so that it is not pruned
    return folder


def install(
    config: Config,
    home: Home,
    runtime: Runtime,
    wanted: Sequence[str],
    target: Path,
    timeout_s: float,
    options: Sequence[str] = (),
) -> None:
    """Put wheels in `target`, without their dependencies. `options` are further ones for uv."""
    command = [sys.executable, "-m", "uv", "pip", "install", "--quiet", "--no-deps", "--no-build"]
    command += ["--no-python-downloads", f"--target={target}", *_sources(config), *options]
    if config.runtime.kind == "host":
        command += [f"--python={runtime.python}"]
    else:
        version = installed(home, runtime).python
        command += [f"--python={sys.executable}", f"--python-version={version}"]
    try:
        done = subprocess.run(
            [*command, "--", *wanted],
            cwd=config.folder,
            capture_output=True,
            text=True,
            timeout=timeout_s,
        )
    except subprocess.TimeoutExpired:
        raise Unavailable(f"uv {ending(None, timeout_s)}") from None
    if done.returncode:
        raise Unavailable(f"uv could not install {' '.join(wanted)}: {_without_urls(done.stderr)}")


def _sources(config: Config) -> list[str]:
    """The config's replace PyPI, so that nobody's public package can stand in for a private one."""
    sources = config.runtime.package_sources
    indexes = [each for each in sources if "://" in each]
    options = [f"--find-links={Path(each).expanduser()}" for each in sources if "://" not in each]
    if indexes:
        options += [*(f"--index={each}" for each in indexes[:-1]), f"--default-index={indexes[-1]}"]
    return [*options, "--no-index"] if sources and not indexes else options


def _without_urls(message: str) -> str:
    """The address of an index may hold a password, and this text may go into an email."""
    return " ".join(word for word in message.split() if "://" not in word)[:400]
