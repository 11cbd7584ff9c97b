"""Deleting old caches, traces, task logs and archives. The history itself is never touched."""

import logging
import shutil
import subprocess
import time
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from nightbench.config import Config, Retention
from nightbench.home import Home
from nightbench.records import NightbenchError
from nightbench.tasks.execution.engine import DOCKER, PODMAN, NoEngine, find_engine
from nightbench.tasks.execution.image import remove_image
from nightbench.tasks.transfer.storage import Storage

log = logging.getLogger(__name__)

DAY_S = 86400
# Mirrors are not among them: one may hold the last copy of a commit that a force-push dropped.
CACHES = ("builds", "cases", "comparisons", "drafts", "harness", "kernels", "packages")


def prune(policy: Retention, home: Home) -> None:
    """Delete what has not been used for the retention period. A failure is only logged."""
    try:
        with home.lock("prune"):
            _prune_cache(home, policy.cache_days)
            _prune_images(home, policy.cache_days)
            for folder in _older(home.profiles.glob("*"), policy.profile_days):
                shutil.rmtree(folder, ignore_errors=True)
            # Airflow keeps a folder for each DAG run, and one for each day of parsing.
            for folder in _older((home.airflow / "logs").glob("*/*"), policy.log_days):
                shutil.rmtree(folder, ignore_errors=True)
    except (OSError, subprocess.SubprocessError) as error:
        log.warning("Could not prune: %s", error)


def prune_storage(config: Config, home: Home) -> None:
    """Call it on the hub. A failure is only logged."""
    try:
        if deleted := Storage(config, home).prune():
            log.info("Deleted %d old archives from the storage", deleted)
    except NightbenchError as error:
        log.warning("Could not prune: %s", error)


def _prune_cache(home: Home, days: float) -> None:
    for name in CACHES:
        for entry in _older((home.cache / name).glob("*"), days):
            with home.lock(f"build-{entry.name}" if name == "builds" else name), suppress(OSError):
                if _older([entry], days):  # it may have been used while we waited for the lock
                    # Rename it first, or a half-deleted build could look like a whole one.
                    shutil.rmtree(entry.rename(entry.with_name(f"pruned-{time.time_ns()}")))


def _prune_images(home: Home, days: float) -> None:
    for engine in (DOCKER, PODMAN):
        for image_log in _older((home.cache / engine.image_logs).glob("*.log"), days):
            with home.lock("image"), suppress(NoEngine):
                if _older([image_log], days):
                    remove_image(find_engine(engine.program), image_log)


def _older(paths: Iterable[Path], days: float) -> list[Path]:
    old = []
    for path in paths:
        with suppress(FileNotFoundError):  # a draft may have been published meanwhile
            if path.stat().st_mtime < time.time() - days * DAY_S:
                old.append(path)
    return old
