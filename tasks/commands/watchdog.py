"""The watchdog: it detects a night that did not run, and a worker that stopped responding."""

import hashlib
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from datetime import datetime, timedelta

from nightbench.artifacts import (
    Problems,
    Watch,
    is_off_branch,
    outcome_path,
    read_nights,
    watch_path,
)
from nightbench.checks.history.statuses import suite_series
from nightbench.checks.incidents.conclusion import unmuted
from nightbench.config import Config
from nightbench.home import Home, load, save
from nightbench.records import NightbenchError
from nightbench.records.findings import Failure, Finding, Origin
from nightbench.records.findings import State as FindingState
from nightbench.records.incidents import Incident, State
from nightbench.records.kinds import Kind
from nightbench.records.results import WHOLE_SUITE
from nightbench.records.runs import Night, Point
from nightbench.report.email import alert
from nightbench.schedule import last_due
from nightbench.tasks.delivery import outbox
from nightbench.tasks.delivery.failures import Activity, alerting, read_failures
from nightbench.tasks.delivery.outbox import Channels
from nightbench.tasks.notify import finish_posting, post_alert, post_night, unused_name
from nightbench.tasks.report import write_report
from nightbench.tasks.transfer.storage import Storage
from nightbench.warehouse import state
from nightbench.warehouse.store import writing
from nightbench.warehouse.upgrade import upgrade

# A scheduler may start a little early, by another machine's clock.
CLOCK_SKEW = timedelta(minutes=5)
INTERVAL = timedelta(hours=1)
# What hangs the night must not hang the watchdog. Airflow ends a task after an hour.
LOCK_TIMEOUT_S = 45 * 60


def watch(config: Config, home: Home, channels: Channels, now: datetime) -> Incident | None:
    """Alert if a night is overdue, and retry the outbox. Returns any unresolved incident."""
    alerts = []
    try:
        with alerting(config, home, channels, Activity.WATCHDOG):
            with home.lock("warehouse").acquire(timeout=LOCK_TIMEOUT_S):
                upgrade(home)
                finish_posting(config, home, channels)
                nights = [
                    night
                    for night in read_nights(home)
                    if night.project == config.project and night.purpose == "night"
                ]
                _post_unsent_night(config, home, channels, nights, now)
                incidents = _update_incidents(config, home, nights, now)
                if alerts := [each for each in incidents if each.needs_alert]:
                    name = unused_name(home, f"watchdog-{alerts[0].id}")
                    message = alert(config, home, name, alerts, None, {})
                    post_alert(config, home, name, channels, alerts, message, {})
            outbox.deliver(home, config.project, channels)
    finally:
        if alerts:  # the email links to the report, but does not wait for it
            write_report(config, home)
    return max(reversed(incidents), key=lambda each: each.is_active, default=None)


def _post_unsent_night(
    config: Config, home: Home, channels: Channels, nights: Sequence[Night], now: datetime
) -> None:
    """Post the alert of a night that was killed between its conclude and notify stages."""
    ended = [night.night_id for night in nights if outcome_path(home, night.night_id).exists()]
    if ended and outcome_path(home, ended[-1]).stat().st_mtime < (now - INTERVAL).timestamp():
        post_night(config, home, ended[-1], channels)


def _update_incidents(
    config: Config, home: Home, nights: Sequence[Night], now: datetime
) -> list[Incident]:
    """Open an incident for a newly overdue night. Returns the watchdog's unresolved incidents."""
    before = list(state.read_incidents(home))
    ours = {
        each.id: unmuted(each, now)
        for each in before
        if each.project == config.project and each.findings[0].series.suite == WHOLE_SUITE
    }
    earlier = list(ours.values())
    findings = [
        finding
        for finding in _overdue_findings(config, home, nights, now)
        if not any(_covers(incident, finding) for incident in earlier)
    ]
    if findings:
        opened = _open(config, findings, earlier, now)
        ours[opened.id] = opened
    if (after := list(({each.id: each for each in before} | ours).values())) != before:
        with writing(home) as db:
            state.write_incidents(db, home, after)
    return [each for each in ours.values() if each.state != State.RESOLVED]


def _covers(incident: Incident, finding: Finding) -> bool:
    """Whether the incident has this worker and night or, while unresolved, this same symptom."""
    return any(
        (known.series, known.first_bad.run_id) == (finding.series, finding.first_bad.run_id)
        or (incident.state != State.RESOLVED and _symptom(known) == _symptom(finding))
        for known in incident.findings
    )


def _symptom(finding: Finding) -> tuple[str, bool, bool]:
    """The worker, whether the night started, and whether the worker measured."""
    return finding.series.backend, bool(finding.first_bad.night_id), bool(finding.last_good)


def _open(
    config: Config, findings: Sequence[Finding], earlier: Sequence[Incident], now: datetime
) -> Incident:
    name = f"{config.project} {findings[0].first_bad.run_id} {findings[0].series.backend}"
    incident = Incident(
        id=hashlib.sha256(name.encode()).hexdigest()[:8],
        project=config.project,
        kind=Kind.MISSING,
        opened_at=now,
        findings=tuple(findings),
    )
    for old in earlier:
        recurs = set(map(_symptom, findings)) <= set(map(_symptom, old.findings))
        if recurs and old.muted_until and old.muted_until > now:
            return replace(
                incident, state=State.MUTED, muted_until=old.muted_until, reason=old.reason
            )
    return incident


def _overdue_findings(
    config: Config, home: Home, nights: Sequence[Night], now: datetime
) -> list[Finding]:
    """A finding for each worker whose results are missing from the latest overdue night."""
    latest = now - timedelta(seconds=config.schedule.overdue_after_s)
    start = min([_watching_since(home, config.project, now), *(n.started_at for n in nights)])
    if not (due := last_due(config, home, latest)) or due < start:
        return []
    since = [n for n in nights if n.started_at >= due - CLOCK_SKEW and not is_off_branch(home, n)]
    # A night that ended, or that emailed its failure, has already reported any missing worker.
    ended = any(outcome_path(home, night.night_id).exists() for night in since)
    if ended or _failure_was_sent(config, home, due):
        return []
    when = f"{due:%Y-%m-%d %H:%M %Z}"
    workers, detail = config.busy_workers, f"the night of {when} did not run"
    started, measured = None, None
    # A night that started late gets its full time before its workers count as missing.
    if overdue := [night for night in since if night.started_at < latest + INTERVAL]:
        stuck = overdue[-1]
        started = stuck.night_id
        with suppress(NightbenchError, OSError):  # send the email even if the storage is down
            Storage(config, home).fetch_runs()
        quiet = {
            w for w, suite in stuck.assignments if not (home.runs / stuck.run_id(w, suite)).exists()
        }
        if quiet:
            workers, detail = sorted(quiet), f"has gone quiet in the night of {when}"
        else:
            measured = Point(run_id=when, night_id=started)
            detail = f"the night of {when} was measured, and never judged"
    return [
        Finding(
            id=f"{when} {worker} {detail}",
            kind=Kind.MISSING,
            origin=Origin.FAILURE,
            state=FindingState.UNEXPLAINED,
            series=suite_series(WHOLE_SUITE, worker),
            first_bad=Point(run_id=when, night_id=started),
            last_good=measured,
            failure=Failure(detail=detail),
        )
        for worker in workers
    ]


def _watching_since(home: Home, project: str, now: datetime) -> datetime:
    """When the watchdog first ran. A night that was due before then is not overdue."""
    path = watch_path(home, project)
    if not path.exists():
        save(path, Watch(now))
    return load(path, Watch).since


def _failure_was_sent(config: Config, home: Home, due: datetime) -> bool:
    """Whether an email has already said why that night did not end."""
    for failure in read_failures(home, config.project).values():
        at_due_time = failure.since - INTERVAL - CLOCK_SKEW <= due <= failure.last_seen
        if at_due_time and failure.activity != Activity.WATCHDOG:
            return True
    return any(
        path.stat().st_mtime >= due.timestamp()
        and not outcome_path(home, path.parent.name).exists()
        and outbox.find(home, path.parent.name)
        and (failed := load(path, Problems)).project == config.project
        and not failed.ref
        for path in home.root.glob("nights/*/problems.json")
    )
