"""Telling the night's news: one email at most, and none without news."""

from collections.abc import Sequence
from dataclasses import replace
from email.message import EmailMessage
from pathlib import Path

from nightbench.config import Config
from nightbench.home import Home
from nightbench.records.incidents import Incident, Outcome
from nightbench.records.runs import MAIN
from nightbench.report import chat
from nightbench.report.email import INCIDENTS_HEADER, alert
from nightbench.tasks import outbox
from nightbench.tasks.hooks import Post
from nightbench.tasks.outbox import Channels
from nightbench.tasks.papers import problems, read_night, read_outcome
from nightbench.warehouse import state
from nightbench.warehouse.store import writing


def notify(config: Config, home: Home, night_id: str, channels: Channels) -> Path | None:
    """Where the night's email is, if it has one."""
    outcome = read_outcome(home, night_id)
    with home.lock("warehouse"):
        ours = [each for each in state.read_incidents(home) if each.project == config.project]
        news = [each for each in ours if each.is_news]
        good = [each for each in ours if each.is_good_news]
        if outcome:
            _post_statuses(config, home, night_id, outcome, news)
        if outbox.find(home, night_id) or news or not outcome or (good and config.alerts.good_news):
            message = alert(config, home, night_id, news + good, outcome, problems(home, night_id))
            post_news(config, home, night_id, channels, news, message)
    outbox.deliver(home, channels)
    return outbox.find(home, night_id)


def post_news(
    config: Config,
    home: Home,
    name: str,
    channels: Channels,
    news: Sequence[Incident],
    message: EmailMessage,
) -> None:
    """The stored email is the record of what was told, wherever an earlier try died."""
    message = outbox.read(outbox.find(home, name) or outbox.post(home, name, message, channels))
    if channels.webhook_url:
        body = chat.webhook(config, str(message["Subject"]), news)
        outbox.post_hook(home, f"{name}.webhook", Post(to="webhook", body=body))
    told = str(message[INCIDENTS_HEADER]).split()
    before = state.read_incidents(home)
    after = [replace(i, told=i.state) if f"{i.id}:{i.state}" in told else i for i in before]
    if after != list(before):
        with writing(home) as db:
            state.write_incidents(db, home, after)


def _post_statuses(
    config: Config, home: Home, night_id: str, outcome: Outcome, news: Sequence[Incident]
) -> None:
    """On the night's commit, and on each newly named culprit."""
    sha = read_night(home, night_id).commit_sha
    if not (config.alerts.github_repository and sha):
        return
    culprits = {i.culprit.sha for i in news if i.culprit and i.culprit.repository == MAIN}
    blame = {each: [i for i in news if i.culprit and i.culprit.sha == each] for each in culprits}
    address = f"{config.alerts.github_api.rstrip('/')}/repos/{config.alerts.github_repository}"
    for commit, incidents in (blame | {sha: list(outcome.incidents)}).items():
        body = chat.commit_status(config, incidents, outcome)
        status = Post(to="github", url=f"{address}/statuses/{commit}", body=body)
        outbox.post_hook(home, f"{night_id}.{commit}", status)
