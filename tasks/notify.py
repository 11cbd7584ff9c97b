"""The notify stage: send at most one email, and only if an incident or a failure needs it."""

import itertools
import logging
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from email.message import EmailMessage
from pathlib import Path

from nightbench.artifacts import RERUN_STAGES, problems, read_night, read_outcome, read_problems
from nightbench.config import Config
from nightbench.home import Home, load, save
from nightbench.records import FORMAT_VERSION, NightbenchError
from nightbench.records.incidents import Incident, Outcome, State
from nightbench.records.runs import MAIN, branch_name
from nightbench.report import chat
from nightbench.report.email import alert
from nightbench.tasks.delivery import outbox
from nightbench.tasks.delivery.http import Post
from nightbench.tasks.delivery.outbox import Channels
from nightbench.warehouse import state
from nightbench.warehouse.store import writing

log = logging.getLogger(__name__)


@dataclass(frozen=True, kw_only=True)
class _Journal:
    """A write-ahead record of an alert: its messages, and the incidents to mark as notified."""

    name: str
    email: str
    hooks: Mapping[str, Post]
    told: Mapping[str, State]  # by incident id, the state that the alert announces
    format_version: int = FORMAT_VERSION


def notify(config: Config, home: Home, night_id: str, channels: Channels) -> Path | None:
    """Store and send the night's alerts. Returns the path of its email, if it has one."""
    try:
        with home.lock("warehouse"):
            post_night(config, home, night_id, channels)
    except Exception:  # send what is already in the outbox, even if the warehouse is damaged
        with suppress(outbox.DeliveryError):
            outbox.deliver(home, config.project, channels)
        raise
    outbox.deliver(home, config.project, channels)
    if not (email := outbox.find(home, night_id)):
        log.info("Nothing needs an alert")
    elif not channels.mail:
        log.info("No mail server is set, so the email stays in the outbox")
    return email


def post_night(config: Config, home: Home, night_id: str, channels: Channels) -> None:
    """Put a night's outstanding messages in the outbox. The caller holds the warehouse's lock."""
    finish_posting(config, home, channels)
    outcome = read_outcome(home, night_id)
    ours = [each for each in state.read_incidents(home) if each.project == config.project]
    alerts = [each for each in ours if each.needs_alert]
    good_news = [each for each in ours if each.is_good_news]
    statuses = _statuses(config, home, night_id, outcome, alerts) if outcome else {}
    causes = problems(home, night_id)
    # A suite that fails is an incident. Nothing else would tell of a rerun that fails.
    has_failed = not outcome or any(task.rpartition(".")[2] in RERUN_STAGES for task in causes)
    failure_needs_alert = has_failed and not outbox.find(home, night_id)
    if alerts or failure_needs_alert or (good_news and config.alerts.good_news):
        name, included = unused_name(home, night_id), alerts + good_news
        is_aborted = not outcome
        if (failed := read_problems(home, night_id)) and failed.ref and causes:
            # Nobody must take it for a failure of the tracked branch's night.
            causes = {f"{task} at {branch_name(failed.ref)}": why for task, why in causes.items()}
            is_aborted = False
        message = alert(config, home, name, included, outcome, causes, is_aborted)
        post_alert(config, home, name, channels, included, message, statuses)
    else:
        for name, status in statuses.items():
            outbox.post_hook(home, name, status)


def unused_name(home: Home, name: str) -> str:
    """`name`, with a number if it is taken: a retried night's next email needs a new Message-ID."""
    names = itertools.chain([name], (f"{name}-{n}" for n in itertools.count(2)))
    return next(each for each in names if not outbox.find(home, each))


def post_alert(
    config: Config,
    home: Home,
    name: str,
    channels: Channels,
    incidents: Sequence[Incident],
    message: EmailMessage,
    statuses: Mapping[str, Post],
) -> None:
    """Store the messages and mark the incidents as notified, atomically even across a crash."""
    hooks = dict(statuses)
    if channels.webhook_url:
        body = chat.webhook(
            config, str(message["Subject"]), [i for i in incidents if i.needs_alert]
        )
        hooks[f"{name}.webhook"] = Post(to="webhook", body=body, project=config.project)
    states = {each.id: each.state for each in incidents}
    journal = _Journal(name=name, email=bytes(message).decode(), hooks=hooks, told=states)
    save(_journal_path(config, home), journal)
    finish_posting(config, home, channels)


def finish_posting(config: Config, home: Home, channels: Channels) -> None:
    """Apply the journal, if there is one. This is idempotent.

    Call it before checking which incidents need an alert.
    """
    if not (path := _journal_path(config, home)).exists():
        return
    try:
        journal = load(path, _Journal)
    except NightbenchError:  # its incidents are not marked, so the next alert includes them
        path.unlink()
        return
    outbox.post(home, journal.name, journal.email.encode(), channels)
    for name, hook in journal.hooks.items():
        outbox.post_hook(home, name, hook)
    if journal.told:
        with writing(home) as db:
            incidents = state.read_incidents(home)
            marked = [
                replace(each, told=journal.told.get(each.id, each.told)) for each in incidents
            ]
            state.write_incidents(db, home, marked)
    path.unlink()


def _journal_path(config: Config, home: Home) -> Path:
    return home.state / f"posting-{config.project}.json"


def _statuses(
    config: Config, home: Home, night_id: str, outcome: Outcome, alerts: Sequence[Incident]
) -> dict[str, Post]:
    """GitHub statuses for the night's commit and each new culprit, by their name in the outbox."""
    if not (config.alerts.github_repository and (sha := read_night(home, night_id).commit_sha)):
        return {}
    culprits = {i.culprit.sha for i in alerts if i.culprit and i.culprit.repository == MAIN}
    blame = {each: [i for i in alerts if i.culprit and i.culprit.sha == each] for each in culprits}
    address = f"{config.alerts.github_api.rstrip('/')}/repos/{config.alerts.github_repository}"
    return {
        f"{night_id}.{commit}": Post(
            to="github",
            url=f"{address}/statuses/{commit}",
            body=chat.commit_status(config, incidents, outcome),
            project=config.project,
        )
        for commit, incidents in (blame | {sha: list(outcome.incidents)}).items()
    }
