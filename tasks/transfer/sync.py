"""What the hub, which has the history, and a GPU host send each other in the course of a night."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from nightbench.artifacts import (
    RERUN_STAGES,
    cases_path,
    findings_path,
    judgement_path,
    plan_path,
    read_judgement,
    read_night,
)
from nightbench.config import Config
from nightbench.home import Home
from nightbench.records import NightbenchError
from nightbench.records.runs import Night
from nightbench.tasks.execution.suite_runner import SuiteRunner
from nightbench.tasks.execution.suites import kind_of
from nightbench.tasks.transfer.storage import Storage


def send_night(config: Config, home: Home, night: Night) -> None:
    """Upload the cases and then the plan, so that a worker that sees the plan has both."""
    Storage(config, home).send(cases_path(home, night.night_id), plan_path(home, night.night_id))


def receive_night(config: Config, home: Home, night_id: str, worker: str) -> SuiteRunner:
    """Download the plan and the cases if needed, and return the worker's runner."""
    storage, plan = Storage(config, home), plan_path(home, night_id)
    if not plan.exists():
        storage.fetch(plan)
    if not plan.exists():
        raise NightbenchError(
            "this worker cannot see the night's plan: it needs the hub's home folder or [storage]"
        )
    night = read_night(home, night_id)
    if config.storage and night.recipe != config.digest:
        raise NightbenchError(
            "this host's nightbench.toml, or its release of nightbench, differs from the one that "
            "began the night: give it the hub's"
        )
    if any(kind_of(suite).pinned_path() for suite in config.suites.values()):
        storage.fetch(cases_path(home, night.cases_of))
    return SuiteRunner(config, home, night, worker)


def send_judgement(config: Config, home: Home, night_id: str) -> None:
    Storage(config, home).send(judgement_path(home, night_id))


@contextmanager
def rerunning(config: Config, home: Home, night_id: str, worker: str) -> Iterator[SuiteRunner]:
    """Download the findings for a worker to investigate, and upload its results after."""
    runner, storage = receive_night(config, home, night_id, worker), Storage(config, home)
    files = _rerun_files(home, night_id, worker)
    storage.fetch(judgement_path(home, night_id), *(path for path in files if not path.exists()))
    yield runner
    storage.send(*files)
    with suppress(NightbenchError):  # No alert waits for a trace.
        storage.send(home.profiles / f"{night_id}.{worker}")


def receive_reruns(config: Config, home: Home, night_id: str) -> None:
    """Download every worker's rerun results. The first error is raised after all are tried."""
    errors = []
    for worker in read_judgement(home, night_id).workers:
        with suppress(NightbenchError):
            Storage(config, home).fetch(home.profiles / f"{night_id}.{worker}")
        for path in _rerun_files(home, night_id, worker):
            try:
                Storage(config, home).fetch(path)
            except NightbenchError as error:
                errors.append(error)
    if errors:
        raise errors[0]


def _rerun_files(home: Home, night_id: str, worker: str) -> list[Path]:
    return [findings_path(home, night_id, stage, worker) for stage in RERUN_STAGES]
