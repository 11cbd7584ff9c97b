"""The files that a night's stages pass to each other. Each is written atomically."""

import shutil
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path

from nightbench.home import Home, load, load_readable, save
from nightbench.records import FORMAT_VERSION, NightbenchError
from nightbench.records.findings import Finding
from nightbench.records.incidents import Judgement, Outcome
from nightbench.records.runs import Night, StageTime

# The stages that go back to a worker.
RERUN_STAGES = ("confirm", "bisect", "explain")


@dataclass(frozen=True)
class _Findings:
    findings: Sequence[Finding]
    format_version: int = FORMAT_VERSION


@dataclass(frozen=True)
class Problems:
    """The cause of each failed task, by task id. A night that was never pinned has only this."""

    project: str
    causes: Mapping[str, str]
    ref: str | None = None  # set if the night was asked for one, in place of the tracked branch
    format_version: int = FORMAT_VERSION


@dataclass(frozen=True)
class StageTimes:
    project: str
    night_id: str
    times: Sequence[StageTime]
    format_version: int = FORMAT_VERSION


@dataclass(frozen=True)
class Watch:
    """When the watchdog first ran for a project."""

    since: datetime
    format_version: int = FORMAT_VERSION


def plan_path(home: Home, night_id: str) -> Path:
    return home.night(night_id) / "night.json"


def cases_path(home: Home, night_id: str) -> Path:
    """Holds, by suite, the night's copy of cases that live beside the config."""
    return home.night(night_id) / "cases"


def judgement_path(home: Home, night_id: str) -> Path:
    return home.night(night_id) / "judgement.json"


def findings_path(home: Home, night_id: str, stage: str, worker: str) -> Path:
    """A worker's findings, after one of RERUN_STAGES."""
    return home.night(night_id) / f"{stage}.{worker}.json"


def trace_path(home: Home, traces: str, which: str) -> Path:
    """`traces` is that of an explanation, and `which` is "before" or "after"."""
    return home.profiles / f"{traces}.{which}.json"


def outcome_path(home: Home, night_id: str) -> Path:
    return home.night(night_id) / "outcome.json"


def problems_path(home: Home, night_id: str) -> Path:
    return home.night(night_id) / "problems.json"


def stages_path(home: Home, night_id: str) -> Path:
    return home.night(night_id) / "stages.json"


def watch_path(home: Home, project: str) -> Path:
    return home.state / f"watching-{project}.json"


def read_night(home: Home, night_id: str) -> Night:
    return load(plan_path(home, night_id), Night)


def read_nights(home: Home) -> list[Night]:
    """Oldest first."""
    nights = load_readable(home.root.glob("nights/*/night.json"), Night)
    return sorted(nights, key=lambda night: night.started_at)


def last_branch_nights(home: Home, project: str) -> dict[str, Night]:
    """By the name of each other branch that was measured. A backfill counts as its last night."""
    return {
        night.branch: night
        for night in read_nights(home)
        if night.project == project
        and night.branch
        and night.purpose != "passing"
        and night.cases_of == night.night_id
    }


def read_judgement(home: Home, night_id: str) -> Judgement:
    return load(judgement_path(home, night_id), Judgement)


def write_findings(path: Path, findings: Sequence[Finding]) -> None:
    save(path, _Findings(list(findings)))


def read_findings(home: Home, night_id: str, worker: str | None) -> list[Finding]:
    """A worker's findings, from the last stage that finished."""
    for stage in reversed(RERUN_STAGES):
        if worker and (path := findings_path(home, night_id, stage, worker)).exists():
            return list(load(path, _Findings).findings)
    return [f for f in read_judgement(home, night_id).findings if f.worker == worker]


def read_outcome(home: Home, night_id: str) -> Outcome | None:
    path = outcome_path(home, night_id)
    return load(path, Outcome) if path.exists() else None


def is_off_branch(home: Home, night: Night) -> bool:
    """Whether the night measured another branch or an old commit, and not the branch's head."""
    outcome = night.commit_sha != night.branch_tip and read_outcome(home, night.night_id)
    return bool(night.branch or (outcome and outcome.ref))


def read_problems(home: Home, night_id: str) -> Problems | None:
    path = problems_path(home, night_id)
    return load(path, Problems) if path.exists() else None


def problems(home: Home, night_id: str) -> dict[str, str]:
    """The cause of each of the night's failed tasks, by task id."""
    found = read_problems(home, night_id)
    return dict(sorted(found.causes.items())) if found else {}


def copy_cases(source: Path, folder: Path, suite: str) -> None:
    """Copy the cases alone: the code that lies beside them must not shadow the measured commit."""
    if not source.exists():
        raise NightbenchError(f"suites.{suite}.path: {source} does not exist")
    if folder.is_relative_to(source.resolve()):
        raise NightbenchError(f"suites.{suite}.path: give the cases a file or folder of their own")
    folder.mkdir(parents=True, exist_ok=True)
    if source.is_dir():
        skip = shutil.ignore_patterns("__pycache__", ".*")
        shutil.copytree(source, folder / source.name, ignore=skip, dirs_exist_ok=True)
    else:
        shutil.copy(source, folder)
