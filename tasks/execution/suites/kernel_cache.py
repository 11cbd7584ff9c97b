"""The folder in which a run finds and leaves what Triton, Inductor and CuPy compile.

Each suite keeps one between commits and nights. A night that times compilation starts a new one in
its place, which also drops the kernels that are no longer used. Triton's entries hold their own
paths, so a folder is never moved.
"""

import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path

from nightbench.tasks.execution.runtime import digest
from nightbench.tasks.execution.suites.context import SuiteRun

ROTATION_DAYS = 7
# A kept folder's name ends with the start of the night that made it.
STAMP = "%Y%m%dT%H%M%S%f"
# Triton's key for a choice leaves out the grid and most arguments, which a commit may change.
TRITON_CHOICES = "*.autotune.json"
INDUCTOR_CHOICES = "*.best_config"


@dataclass(frozen=True)
class KernelCache:
    folder: Path
    # Whether it starts empty and is this run's alone, so that a first call shows the whole cost.
    times_compilation: bool = False


@contextmanager
def kernel_cache(run: SuiteRun) -> Iterator[KernelCache]:
    """Only the tracked branch's nights write to the kept folder. Others get a copy of it."""
    night = run.night
    may_keep = not (run.fresh or night.forked_from or night.purpose == "passing")
    if may_keep:
        with run.home.lock("kernels"):
            cache = _kept(run)
        yield cache
    elif run.times_compilation or not (run.fresh or run.turn or _kept_folders(run)):
        with run.home.scratch() as folder:
            yield KernelCache(folder, times_compilation=True)
    else:
        with run.home.lock("kernels"):
            folder = _copy(run)
        yield KernelCache(folder)


def is_due(suite: str, last: datetime, now: datetime) -> bool:
    """Whether the suite's day in the rotation has come since `last`. Its name decides the day."""
    offset = int(digest(suite), 16)
    then, today = ((each.toordinal() + offset) // ROTATION_DAYS for each in (last, now))
    return today > then


def _kept(run: SuiteRun) -> KernelCache:
    night, folders = run.night, _kept_folders(run)
    own = run.home.cache / "kernels" / f"{_key(run)}.{night.started_at:{STAMP}}"
    earlier = [each for each in folders if each < own]
    if night.purpose != "night":
        times = False
    elif earlier:
        made = datetime.strptime(earlier[-1].suffix[1:], STAMP).replace(tzinfo=UTC)
        times = run.times_compilation or is_due(run.name, made, night.started_at)
    else:  # Timing it would keep a first night from compiling its suites side by side.
        times = not run.turn
    if times:
        for folder in (*earlier[:-1], own):  # The last says when it was due, if this is retried.
            shutil.rmtree(folder, ignore_errors=True)
    folder = own if times or not folders else folders[-1]
    folder.mkdir(parents=True, exist_ok=True)
    os.utime(folder)  # marks it as in use, so that it is not pruned
    if not (marker := folder / f"tuned-in-{night.cases_of}").exists():
        for stale in (*folder.glob("tuned-in-*"), *folder.glob(f"*/*/*/{TRITON_CHOICES}")):
            stale.unlink(missing_ok=True)
        marker.touch()
    return KernelCache(folder, times)


def _copy(run: SuiteRun) -> Path:
    """One for all the reruns of a night, or for a comparison. They tune anew."""
    folder = run.home.cache / "kernels" / digest(_key(run), run.night.cases_of, run.fresh)
    if not folder.exists() and (kept := _kept_folders(run)):
        choices = shutil.ignore_patterns(TRITON_CHOICES, INDUCTOR_CHOICES)
        with run.home.scratch() as scratch, suppress(OSError):  # then it starts empty
            draft = shutil.copytree(kept[-1], scratch / "copy", symlinks=True, ignore=choices)
            for group in draft.glob("*/*/*/__grp__*"):
                group.write_bytes(
                    group.read_bytes().replace(kept[-1].name.encode(), folder.name.encode())
                )
            draft.rename(folder)
    folder.mkdir(parents=True, exist_ok=True)
    os.utime(folder)
    return folder


def _key(run: SuiteRun) -> str:
    """With the GPU, whose lock keeps other commands from the folder."""
    worker = run.worker
    return digest(run.night.project, run.name, worker.device, worker.gpu, run.config.runtime.kind)


def _kept_folders(run: SuiteRun) -> list[Path]:
    """Oldest first."""
    return sorted((run.home.cache / "kernels").glob(f"{_key(run)}.*"))
