"""Finds the Python that has a project's packages, which need not be nightbench's own."""

import os
import shutil
import sys
from pathlib import Path

from nightbench.config import load_config
from nightbench.tasks.commands.standalone import environment_of, user_cache
from nightbench.tasks.execution.packages.environment import Environment

# Each marks an environment that holds one tool and nothing else, made by uv or pipx.
TOOL_RECEIPTS = ("uv-receipt.toml", "pipx_metadata.json")
USUAL_FOLDERS = (".venv", "venv", ".pixi/envs/default")


def is_installed_apart() -> bool:
    return any(Path(sys.prefix, name).exists() for name in TOOL_RECEIPTS)


def project_python(*folders: Path) -> Path:
    """That of the active environment, or of one in these folders, or else what `python3` runs.

    Conda's base environment is active in every shell, so it says nothing about the project.
    """
    is_conda_chosen = os.environ.get("CONDA_DEFAULT_ENV") != "base"
    conda = os.environ.get("CONDA_PREFIX")
    prefixes = [os.environ.get("VIRTUAL_ENV"), conda if is_conda_chosen else None]
    prefixes += [str(folder / name) for folder in folders for name in USUAL_FOLDERS]
    pythons = [Path(prefix, "bin/python") for prefix in prefixes if prefix]
    on_path = shutil.which("python3") if is_installed_apart() else None
    return next(filter(Path.exists, pythons), Path(on_path or sys.executable))


def measuring_environment(config_path: Path) -> Environment:
    """For the commands that need no config: nightbench's own, unless that holds nothing else."""
    if not is_installed_apart():
        return environment_of(sys.executable, user_cache())
    folders = [Path.cwd(), *Path.cwd().parents]
    named = os.environ.get("NIGHTBENCH_CONFIG") or config_path
    found = next(filter(Path.exists, (folder / named for folder in folders)), None)
    config = load_config(found) if found else None
    python = config.runtime.python if config else None
    return environment_of(python or str(project_python(*folders)), user_cache(), config)
