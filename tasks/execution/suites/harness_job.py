"""Running the harness, for the kinds of suite whose cases nightbench times itself."""

import json
import os
import shutil
from collections.abc import Callable
from dataclasses import asdict, replace
from pathlib import Path
from types import ModuleType

from nightbench.config.suites import ReportingSuite, TimedSuite
from nightbench.records.job import Job, Program
from nightbench.tasks.execution.runtime import Command, digest
from nightbench.tasks.execution.suites.context import SuiteRun
from nightbench.tasks.execution.suites.kernel_cache import kernel_cache

Adapt = Callable[[Command], Command]


def with_startup(module: ModuleType, folder: Path) -> Adapt:
    """Makes every Python that a command starts run a copy of `module`, which may write `folder`."""
    shutil.copy(str(module.__file__), folder / "sitecustomize.py")

    def adapted(command: Command) -> Command:
        path = os.pathsep.join([str(folder), command.env["PYTHONPATH"]])
        return replace(command.mounting(writable=[folder]), env={**command.env, "PYTHONPATH": path})

    return adapted


def job_for(run: SuiteRun, source: str, case_timeout_s: float) -> Job:
    """The job for the cases in `source`."""
    return Job(
        suite=run.name,
        source=source,
        device=run.worker.device,
        cases=run.cases,
        exact=run.exact,
        backends=run.backends,
        clocks=run.clocks,
        case_timeout_s=case_timeout_s,
        shard=run.shard,
        portion=run.portion,
    )


def run_cases(
    run: SuiteRun,
    suite: TimedSuite,
    source: str,
    adapt: Adapt = replace,
    program: Program | None = None,
    dtypes: tuple[str, ...] = (),
) -> str:
    """Run a suite of cases."""
    job = replace(
        job_for(run, source, suite.case_timeout_s),
        caches=suite.caches,
        dtypes=dtypes,
        program=program,
        backends=() if program else run.backends,
    )
    if isinstance(suite, ReportingSuite):
        job = replace(
            job, bigger_is_better=suite.bigger_is_better, smaller_is_better=suite.smaller_is_better
        )
    return run_with_kernel_cache(run, job, adapt)


def run_with_kernel_cache(run: SuiteRun, job: Job, adapt: Adapt) -> str:
    with kernel_cache(run) as cache:
        job = replace(
            job,
            checks=run.checks,
            profile=run.profile,
            is_paired=run.is_paired,
            compile_cache=str(cache.folder),
            build=digest(sorted(run.built.pins.items()), run.built.layers),
            times_compilation=cache.times_compilation,
            turn=str(run.folder) if run.turn else None,
            gives_way=run.gives_way,
        )
        return run_job(run, job, lambda command: adapt(command.mounting(writable=[cache.folder])))


def run_job(run: SuiteRun, job: Job, adapt: Adapt = replace) -> str:
    """Returns why the harness failed, or "". `adapt` may change the command that starts it."""
    job_file = run.folder / "job.json"
    job_file.write_text(json.dumps(asdict(job)))
    return run.execute(
        adapt(run.python_module("nightbench.harness", str(job_file), str(run.results)))
    )
