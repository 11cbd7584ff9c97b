"""The report stage: write the static site, replacing the previous one."""

import shutil
import tempfile
from collections.abc import Sequence
from dataclasses import replace
from datetime import datetime, timedelta
from pathlib import Path

from nightbench.artifacts import (
    Problems,
    is_off_branch,
    outcome_path,
    plan_path,
    problems,
    read_nights,
    read_outcome,
    watch_path,
)
from nightbench.config import Config
from nightbench.home import Home, load, publish, save
from nightbench.records import NightbenchError
from nightbench.records.runs import Night
from nightbench.report.site.build import build_site
from nightbench.report.site.incidents import Written, write_incident_pages
from nightbench.report.site.overview import LastNight
from nightbench.schedule import next_due
from nightbench.warehouse.state import read_incidents

MARKER = ".nightbench-report"
# The folders and pages that a report may or may not have.
OPTIONAL_ENTRIES = ("incidents", "runs", "kernelbench.html", "tests.html")


def write_report(config: Config | None, home: Home, folder: Path | None = None) -> Path:
    """Returns the path of index.html. Other files in the folder, such as .git, are kept."""
    folder = folder.resolve() if folder else home.report
    if home.root.is_relative_to(folder):
        raise NightbenchError(f"{folder} holds the history: give the report a folder of its own")
    if not (folder / MARKER).exists() and any(folder.glob("[!.]*")):
        raise NightbenchError(f"{folder} holds files that are no report: choose an empty folder")
    with home.lock("report"):
        folder.mkdir(parents=True, exist_ok=True)
        (folder / MARKER).touch()
        for leftover in folder.glob(".writing-*"):  # of a process that was killed
            shutil.rmtree(leftover)
        with tempfile.TemporaryDirectory(dir=folder, prefix=".writing-") as scratch:
            (draft := Path(scratch, "new")).mkdir()
            nights = read_nights(home)
            dag_runs = {night.night_id: night.dag_run for night in nights if night.dag_run}
            written = build_site(config, home, _last_nights(config, home, nights), dag_runs, draft)
            for name in {*OPTIONAL_ENTRIES, *(item.name for item in draft.iterdir())}:
                for source, target in ((folder, Path(scratch)), (draft, folder)):
                    if (source / name).exists():
                        (source / name).rename(target / name)
        if folder == home.report:
            save(_written_path(home), written)
    return folder / "index.html"


def show_triage(home: Home, incident_id: str) -> None:
    """Bring the home folder's report, if it has one, up to date with one incident's state."""
    with home.lock("report"):
        if not (home.report / MARKER).exists():
            return
        try:
            written = load(_written_path(home), Written)
        except (NightbenchError, OSError):  # the cache was deleted
            write_report(None, home)
            return
        with tempfile.TemporaryDirectory(dir=home.report, prefix=".writing-") as scratch:
            written = replace(written, site=replace(written.site, folder=Path(scratch)))
            incidents = read_incidents(home)
            changed = [each for each in incidents if each.id == incident_id]
            write_incident_pages(written, home, incidents, changed)
            for page in filter(Path.is_file, list(Path(scratch).rglob("*"))):
                publish(page, home.report / page.relative_to(scratch))


def _written_path(home: Home) -> Path:
    return home.cache / "report.json"


def _last_nights(
    config: Config | None, home: Home, nights: Sequence[Night]
) -> dict[str, LastNight]:
    """Each project's latest night. A backfill or off-branch run counts if there is no other."""
    ended = (night for night in nights if outcome_path(home, night.night_id).exists())
    regular = (
        night for night in nights if night.purpose == "night" and not is_off_branch(home, night)
    )
    latest = {night.project: night for night in (*ended, *regular)}
    ids = {project: night.night_id for project, night in latest.items()}
    for path in sorted(home.root.glob("nights/*/problems.json")):
        if not plan_path(home, night_id := path.parent.name).exists():
            failed = load(path, Problems)
            # An id starts with its time.
            if night_id > ids.get(failed.project, "") and not (
                failed.ref and failed.project in ids
            ):
                ids[failed.project] = night_id
                latest.pop(failed.project, None)
    return {
        project: LastNight(
            night_id=night_id,
            night=latest.get(project),
            outcome=read_outcome(home, night_id),
            problems=problems(home, night_id),
            overdue_at=_overdue_at(config, home, latest.get(project)),
        )
        for project, night_id in ids.items()
    }


def _overdue_at(config: Config | None, home: Home, night: Night | None) -> datetime | None:
    if not (config and night and config.project == night.project):
        return None
    if not watch_path(home, night.project).exists():
        return None  # no watchdog has run, so nights are started by hand
    due = next_due(config, home, night.started_at)
    return due + timedelta(seconds=config.schedule.overdue_after_s)
