"""What passes between the supervisor and a program's processes, through files in one folder."""

import os
import pickle
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from nightbench.harness.processes.ranks import Share
from nightbench.records.job import Job

FOLDER_VARIABLE = "_NB_WATCHED_FOLDER"
# While this file exists, a server's GPU is traced. The other has why a process failed.
TRACING, FAILURES = "tracing", "failures"
# This one says that the command has failed, whatever its status.
IN_A_PIPELINE = "pipeline"


@dataclass(frozen=True, kw_only=True)
class Report(Share):
    """All that one process has seen of one case so far."""

    case: str
    pid: int
    is_done: bool
    # For a step: when the first one ended, by time.monotonic().
    first_at: float | None = None


def own_folder() -> Path:
    return Path(os.environ[FOLDER_VARIABLE])


def give_job(folder: Path, job: Job) -> None:
    (folder / "job").write_bytes(pickle.dumps(job))


def read_job() -> Job:
    job: Job = pickle.loads((own_folder() / "job").read_bytes())
    return job


def path_of(folder: Path, pid: int, number: int) -> Path:
    """Its time of modification is that of the case's last call."""
    return folder / f"{pid}.{number}.report"


def write(path: Path, report: Report) -> None:
    (draft := path.with_suffix(".draft")).write_bytes(pickle.dumps(report))
    draft.replace(path)


def read_all(folder: Path) -> Iterator[tuple[Report, float]]:
    """Each with the time of its last call, by time.time()."""
    for path in sorted(folder.glob("*.report")):
        yield pickle.loads(path.read_bytes()), path.stat().st_mtime
