"""Writing the report, in place of the last one."""

import shutil
import tempfile
from datetime import datetime, timedelta
from pathlib import Path
from zoneinfo import ZoneInfo

from croniter import croniter

from nightbench.config import Config
from nightbench.home import Home
from nightbench.records import NightbenchError
from nightbench.records.runs import Night
from nightbench.report.site.build import build_site
from nightbench.report.site.overview import LastNight
from nightbench.tasks.papers import read_outcome, watch_path
from nightbench.tasks.pin import plan_path, read_night
from nightbench.tasks.problems import problems

MARKER = ".nightbench-report"
# The folders and pages that a report may or may not have.
SOMETIMES = ("incidents", "runs", "kernelbench.html")


def write_report(config: Config | None, home: Home, folder: Path | None = None) -> Path:
    """Returns its first page. What else is in the folder, such as .git, stays."""
    folder = folder.resolve() if folder else home.report
    if not (folder / MARKER).exists() and any(folder.glob("[!.]*")):
        raise NightbenchError(f"{folder} holds files that are no report: choose an empty folder")
    with home.lock("report"):
        folder.mkdir(parents=True, exist_ok=True)
        (folder / MARKER).touch()
        for left in folder.glob(".writing-*"):  # by a process that was killed
            shutil.rmtree(left)
        with tempfile.TemporaryDirectory(dir=folder, prefix=".writing-") as scratch:
            (draft := Path(scratch, "new")).mkdir()
            build_site(config, home, _last_nights(config, home), draft)
            for name in {*SOMETIMES, *(item.name for item in draft.iterdir())}:
                for source, target in ((folder, Path(scratch)), (draft, folder)):
                    if (source / name).exists():
                        (source / name).rename(target / name)
    return folder / "index.html"


def _last_nights(config: Config | None, home: Home) -> dict[str, LastNight]:
    """By project, the latest first."""
    found: dict[str, LastNight] = {}
    # Ids tell the time only to the second.
    plans = {path.parent.name: path for path in home.night("").glob("*/problems.json")}
    plans |= {path.parent.name: path for path in home.night("").glob("*/night.json")}
    for night_id in sorted(plans, key=lambda n: (n[:15], plans[n].stat().st_mtime), reverse=True):
        night = read_night(home, night_id) if plan_path(home, night_id).exists() else None
        project = night.project if night else config and config.project
        if not project or project in found:
            continue
        outcome = read_outcome(home, night_id)
        if outcome or not night or night.backfill is None:
            found[project] = LastNight(
                night_id=night_id,
                night=night,
                outcome=outcome,
                problems=problems(home, night_id),
                overdue_at=_overdue_at(config, home, night),
            )
    return found


def _overdue_at(config: Config | None, home: Home, night: Night | None) -> datetime | None:
    if not (config and night and config.project == night.project):
        return None
    if not watch_path(home, night.project).exists():
        return None  # no watchdog has run, so nights are started by hand
    start = night.started_at.astimezone(ZoneInfo(config.schedule.timezone))
    due: datetime = croniter(config.schedule.cron, start).get_next(datetime)
    return due + timedelta(seconds=config.schedule.overdue_after_s)
