"""The files in which a night's stages hand their work on. Each is written whole, or not at all."""

from pathlib import Path

from nightbench.home import Home, load
from nightbench.records.findings import Finding
from nightbench.records.incidents import Judgement, Outcome


def judgement_path(home: Home, night_id: str) -> Path:
    return home.night(night_id) / "judgement.json"


def findings_path(home: Home, night_id: str, stage: str, worker: str) -> Path:
    """A worker's findings, after the stage "confirm" or "bisect"."""
    return home.night(night_id) / f"{stage}.{worker}.json"


def outcome_path(home: Home, night_id: str) -> Path:
    return home.night(night_id) / "outcome.json"


def watch_path(home: Home, project: str) -> Path:
    """Says since when a watchdog has been watching."""
    return home.state / f"watching-{project}.json"


def read_judgement(home: Home, night_id: str) -> Judgement:
    return load(judgement_path(home, night_id), Judgement)


def read_findings(home: Home, night_id: str, worker: str | None) -> list[Finding]:
    """As far as the worker got with them."""
    for stage in ("bisect", "confirm"):
        if worker and (path := findings_path(home, night_id, stage, worker)).exists():
            return load(path, list[Finding])
    return [f for f in read_judgement(home, night_id).findings if f.worker == worker]


def read_outcome(home: Home, night_id: str) -> Outcome | None:
    path = outcome_path(home, night_id)
    return load(path, Outcome) if path.exists() else None
