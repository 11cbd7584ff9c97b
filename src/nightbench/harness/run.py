"""Checks a job, hands it to the supervisor of its kind, and writes the records as they come."""

import os
from collections.abc import Generator
from contextlib import ExitStack, closing
from dataclasses import replace
from pathlib import Path
from typing import TextIO

from nightbench.harness.cases import supervisor as cases
from nightbench.harness.environment import machine
from nightbench.harness.existing import supervisor as existing
from nightbench.harness.frameworks import check_backends
from nightbench.harness.kernelbench import runner as kernelbench
from nightbench.harness.measuring import compile_caches
from nightbench.harness.measuring.modes import check_modes
from nightbench.harness.programs import supervisor as programs
from nightbench.records import NightbenchError
from nightbench.records.job import COMPILE_CACHES, DTYPES, Job
from nightbench.records.results import Header, Result, json_line


def measure(job: Job, out: Path) -> None:
    """Append the job's records to `out` as they come. Raises NightbenchError if it cannot run."""
    _check(job)
    if os.environ.keys() & COMPILE_CACHES:  # The user keeps a cache of their own.
        job = replace(job, times_compilation=False)
    header = replace(machine.describe(job.device), suite=job.suite)
    with ExitStack() as stack, _open(out) as file:
        env = stack.enter_context(compile_caches.variables(job, header)) | os.environ
        for record in stack.enter_context(closing(_records(job, header, env))):
            file.write(json_line(record))
            file.flush()


def _check(job: Job) -> None:
    check_modes(job)
    check_backends(job.backends, f"suite {job.suite!r}")
    if unknown := set(job.dtypes) - set(DTYPES):
        raise NightbenchError(f"unknown dtype {min(unknown)!r}: choose from {', '.join(DTYPES)}")


def _records(
    job: Job, header: Header, env: dict[str, str]
) -> Generator[Header | Result, None, None]:
    if job.kernels:
        return kernelbench.records(job, header)
    if job.watching:
        return programs.records(job, header, env)
    if job.program:
        return existing.records(job, header, env)
    return cases.records(job, header, env)


def _open(out: Path) -> TextIO:
    try:
        out.parent.mkdir(parents=True, exist_ok=True)
        return out.open("a", encoding="utf-8")
    except OSError as error:
        raise NightbenchError(f"cannot write {out}: {error}") from error
