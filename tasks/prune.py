"""Removing what can be made again, and old task logs. Runs, imports and state are never touched."""

import logging
import shutil
import time
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from nightbench.config import Retention
from nightbench.home import Home
from nightbench.tasks.container import IMAGE, docker, engine_problem

log = logging.getLogger(__name__)

DAY_S = 86400
# Mirrors are not among them: one may hold the last copy of a commit that was forced away.
CACHES = ("builds", "cases", "drafts", "harness", "kernels")


def prune(policy: Retention, home: Home) -> None:
    """Whatever uses an entry of the cache renews its time."""
    with home.lock("prune"):
        entries = (entry for name in CACHES for entry in (home.cache / name).glob("*"))
        for entry in _older(entries, policy.cache_days):
            with home.lock(f"build-{entry.name}"), suppress(OSError):
                # Under another name first, or half of a build could pass for a whole one.
                shutil.rmtree(entry.rename(entry.with_name(f"pruned-{time.time_ns()}")))
                log.debug("Pruned %s", entry)
        for stamp in _older((home.cache / "images").glob("*.log"), policy.cache_days):
            tag = f"{IMAGE}:{stamp.stem}"
            if not engine_problem():
                docker("image", "rm", tag)
                if docker("image", "inspect", tag).returncode:  # else a container still has it
                    stamp.unlink()
        # Airflow keeps a folder for each DAG run, and one for each day of parsing.
        for folder in _older((home.airflow / "logs").glob("*/*"), policy.log_days):
            shutil.rmtree(folder, ignore_errors=True)


def _older(paths: Iterable[Path], days: float) -> list[Path]:
    old = []
    for path in paths:
        with suppress(FileNotFoundError):  # a draft may have been published meanwhile
            old += [path] * (path.stat().st_mtime < time.time() - days * DAY_S)
    return old
