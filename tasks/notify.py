"""Telling the night's news: one email at most, and none without news."""

from dataclasses import replace
from pathlib import Path

from nightbench.config import Config
from nightbench.home import Home, load
from nightbench.records.findings import Outcome, State
from nightbench.report.email import INCIDENTS_HEADER, alert
from nightbench.tasks import outbox
from nightbench.tasks.judge import OUTCOME_NAME
from nightbench.tasks.outbox import MailServer
from nightbench.tasks.problems import problems
from nightbench.warehouse import state
from nightbench.warehouse.store import writing


def read_outcome(home: Home, night_id: str) -> Outcome | None:
    path = home.night(night_id) / OUTCOME_NAME
    return load(path, Outcome) if path.exists() else None


def notify(config: Config, home: Home, night_id: str, server: MailServer | None) -> Path | None:
    """Where the night's email is, if it has one."""
    with home.lock("warehouse"):
        path = outbox.find(home, night_id) or _compose(config, home, night_id, server)
        if path:
            # The stored message is the record of what was told, wherever an earlier try died.
            _mark_told(home, night_id, str(outbox.read(path)[INCIDENTS_HEADER]).split())
    if server:
        outbox.deliver(home, server)
    return outbox.find(home, night_id)


def _compose(config: Config, home: Home, night_id: str, server: MailServer | None) -> Path | None:
    outcome = read_outcome(home, night_id)
    news = [
        incident
        for incident in state.read_incidents(home)
        if incident.project == config.project
        and incident.state == State.OPEN
        and not incident.told_in
    ]
    if outcome and not news:
        return None
    message = alert(config, night_id, news, outcome, problems(home, night_id))
    return outbox.post(home, night_id, message, server)


def _mark_told(home: Home, night_id: str, ids: list[str]) -> None:
    before = state.read_incidents(home)
    after = [replace(each, told_in=night_id) if each.id in ids else each for each in before]
    if after != list(before):
        with writing(home) as db:
            state.write_incidents(db, home, after)
