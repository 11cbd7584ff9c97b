"""Noticing, from outside, a night that did not run and a worker that has gone quiet."""

import hashlib
from contextlib import suppress
from datetime import datetime, timedelta
from zoneinfo import ZoneInfo

from croniter import croniter

from nightbench.checks.correctness import suite_series
from nightbench.checks.incidents import unmuted
from nightbench.config import Config
from nightbench.home import Home, load, save
from nightbench.records import NightbenchError
from nightbench.records.findings import Finding, Kind, Point
from nightbench.records.incidents import Incident, State
from nightbench.records.results import WHOLE_SUITE
from nightbench.report.email import alert
from nightbench.tasks import outbox
from nightbench.tasks.notify import post_news
from nightbench.tasks.outbox import Channels
from nightbench.tasks.papers import Watch, is_aside, outcome_path, read_nights, watch_path
from nightbench.tasks.report import write_report
from nightbench.tasks.storage import Storage
from nightbench.tasks.triage import change
from nightbench.warehouse import state
from nightbench.warehouse.store import writing

# A scheduler may start a little early, by another machine's clock.
CLOCK_SKEW = timedelta(minutes=5)


def watch(config: Config, home: Home, channels: Channels, now: datetime) -> Incident | None:
    """The incident about the silence, while it lasts. Also sends whatever waits in the outbox."""
    told = False
    with home.lock("warehouse"):
        incident = _standing(config, home) or _open(config, home, now)
        if incident and (woken := unmuted(incident, now)) != incident:
            incident = change(home, incident.id, lambda _: woken)
        if incident and incident.is_news:
            name = f"watchdog-{incident.id}" + f"-{now:%Y%m%d}" * (incident.told is not None)
            message = alert(config, home, name, [incident], None, {})
            post_news(config, home, name, channels, [incident], message)
            told = True
    try:
        if told:
            write_report(config, home)
    finally:  # the email links to the report, but goes without it too
        outbox.deliver(home, channels)
    return incident


def _standing(config: Config, home: Home) -> Incident | None:
    ours = (each for each in state.read_incidents(home) if each.project == config.project)
    return next(
        (
            each
            for each in ours
            if each.state != State.RESOLVED and each.findings[0].series.suite == WHOLE_SUITE
        ),
        None,
    )


def _open(config: Config, home: Home, now: datetime) -> Incident | None:
    schedule = config.schedule
    latest = (now - timedelta(seconds=schedule.overdue_after_s)).astimezone(
        ZoneInfo(schedule.timezone)
    )
    due: datetime = croniter(schedule.cron, latest).get_prev(datetime)
    nights = [n for n in read_nights(home) if n.project == config.project and n.purpose == "night"]
    if due < min([_watching_since(home, config.project, now), *(n.started_at for n in nights)]):
        return None
    aside = {night.night_id for night in nights if is_aside(home, night)}
    since = [n for n in nights if n.started_at >= due - CLOCK_SKEW and n.night_id not in aside]
    # A night that ended, well or badly, has spoken for itself and for its workers.
    ended = any(outcome_path(home, night.night_id).exists() for night in since)
    if ended or _wrote(config, home, due, aside):
        return None
    workers = config.busy_workers
    when = f"{due:%Y-%m-%d %H:%M %Z}"
    details = dict.fromkeys(workers, f"the night of {when} did not run")
    if since:
        stuck = since[-1]
        with suppress(NightbenchError):  # the email must go though the storage is down
            Storage(config, home).fetch_runs()
        quiet = {
            w for w, suite in stuck.assignments if not (home.runs / stuck.run_id(w, suite)).exists()
        }
        details = dict.fromkeys(workers, f"the night of {when} was measured, and never judged")
        details = dict.fromkeys(sorted(quiet), f"has gone quiet in the night of {when}") or details
    findings = (
        Finding(
            kind=Kind.MISSING,
            series=suite_series(WHOLE_SUITE, worker),
            first_bad=Point(run_id=when),
            detail=detail,
        )
        for worker, detail in details.items()
    )
    incident = Incident(
        id=hashlib.sha256(f"{config.project} {when}".encode()).hexdigest()[:8],
        project=config.project,
        kind=Kind.MISSING,
        opened_at=now,
        findings=tuple(findings),
    )
    with writing(home) as db:
        others = [each for each in state.read_incidents(home) if each.id != incident.id]
        state.write_incidents(db, home, [*others, incident])
    return incident


def _watching_since(home: Home, project: str, now: datetime) -> datetime:
    """No night is overdue that was due before anything was set up."""
    path = watch_path(home, project)
    if not path.exists():
        save(path, Watch(now))
    return load(path, Watch).since


def _wrote(config: Config, home: Home, due: datetime, aside: set[str]) -> bool:
    """Whether a night that broke off before it was pinned has said so."""
    recent = (p for p in home.outbox.rglob("[0-9]*.eml") if p.stat().st_mtime >= due.timestamp())
    subjects = (str(outbox.read(path)["Subject"]) for path in recent if path.stem not in aside)
    return any(subject.startswith(f"[{config.project}]") for subject in subjects)
