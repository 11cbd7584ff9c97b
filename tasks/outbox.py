"""Messages are stored before they are sent, so an outage delays one and a retry cannot repeat it.

With no server an email rests in outbox/. Otherwise it goes from outbox/pending/ to outbox/sent/.
"""

import email
import email.policy
import logging
import os
import smtplib
import ssl
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from email.message import EmailMessage
from pathlib import Path
from typing import Literal

from nightbench.config import Alerts
from nightbench.home import Home, load, publish, save, write_whole
from nightbench.records import NightbenchError
from nightbench.tasks.hooks import GITHUB_HEADERS, Post, Undelivered, send

log = logging.getLogger(__name__)

SMTP_TIMEOUT_S = 30
USUAL_PORTS = {"starttls": 587, "tls": 465, "none": 25}


@dataclass(frozen=True, kw_only=True)
class MailServer:
    host: str
    port: int | None
    security: Literal["starttls", "tls", "none"]
    user: str | None
    password: str | None = field(repr=False)

    @classmethod
    def of(cls, alerts: Alerts) -> "MailServer | None":
        if not alerts.smtp_host:
            return None
        return cls(
            host=alerts.smtp_host,
            port=alerts.smtp_port,
            security=alerts.smtp_security,
            user=os.environ.get("NIGHTBENCH_SMTP_USER"),
            password=os.environ.get("NIGHTBENCH_SMTP_PASSWORD"),
        )

    @contextmanager
    def connected(self) -> Iterator[smtplib.SMTP]:
        port, tls = self.port or USUAL_PORTS[self.security], ssl.create_default_context()
        with (
            smtplib.SMTP_SSL(self.host, port, timeout=SMTP_TIMEOUT_S, context=tls)
            if self.security == "tls"
            else smtplib.SMTP(self.host, port, timeout=SMTP_TIMEOUT_S)
        ) as smtp:
            if self.security == "starttls":
                smtp.starttls(context=tls)
            if self.user:
                smtp.login(self.user, self.password or "")
            yield smtp

    def send(self, message: EmailMessage) -> None:
        with self.connected() as smtp:
            if refused := smtp.send_message(message):
                log.warning("The mail server refused %s", ", ".join(refused))


@dataclass(frozen=True, kw_only=True)
class Channels:
    mail: MailServer | None = None
    webhook_url: str | None = field(default=None, repr=False)
    github_token: str | None = field(default=None, repr=False)

    @classmethod
    def of(cls, alerts: Alerts) -> "Channels":
        return cls(
            mail=MailServer.of(alerts),
            webhook_url=os.environ.get("NIGHTBENCH_WEBHOOK_URL"),
            github_token=os.environ.get("NIGHTBENCH_GITHUB_TOKEN"),
        )


def find(home: Home, name: str) -> Path | None:
    return next(home.outbox.rglob(f"{name}.eml"), None)


def read(path: Path) -> EmailMessage:
    return email.message_from_bytes(path.read_bytes(), policy=email.policy.default)


def post(home: Home, name: str, message: EmailMessage, channels: Channels) -> Path:
    path = (home.outbox / "pending" if channels.mail else home.outbox) / f"{name}.eml"
    write_whole(path, bytes(message))
    return path


def post_hook(home: Home, name: str, hook: Post) -> None:
    if not any(home.outbox.glob(f"*/{name}.json")):
        save(home.outbox / "pending" / f"{name}.json", hook)


def deliver(home: Home, channels: Channels) -> None:
    """Send what is pending, oldest first. A channel that is down holds up no other."""
    down: dict[str, str] = {}
    refused = []
    with home.lock("outbox"):
        for path in sorted((home.outbox / "pending").glob("[!.]*")):
            channel = "mail" if path.suffix == ".eml" else load(path, Post).to
            if channel in down:
                continue
            try:
                _send(path, channels)
                publish(path, home.outbox / "sent" / path.name)
            except Undelivered as error:
                if error.for_good:
                    publish(path, home.outbox / "refused" / path.name)
                    refused.append(f"the {channel} refused {path.name}: {error}.")
                else:
                    down[channel] = f"could not send {channel}: {error}. It waits in {path.parent}."
    if down or refused:
        raise NightbenchError("\n".join([*down.values(), *refused]))


def _send(path: Path, channels: Channels) -> None:
    if path.suffix == ".eml":
        if not channels.mail:
            raise Undelivered("no mail server is set now")
        try:
            return channels.mail.send(read(path))
        except OSError as error:  # which every SMTP and TLS error is
            raise Undelivered(f"{channels.mail.host}: {error}") from None
    hook = load(path, Post)
    if hook.to == "webhook":
        if not channels.webhook_url:
            raise Undelivered("NIGHTBENCH_WEBHOOK_URL is not set now")
        return send(channels.webhook_url, hook.body, {})
    if not channels.github_token:
        raise Undelivered("NIGHTBENCH_GITHUB_TOKEN is not set")
    login = {"Authorization": f"Bearer {channels.github_token}"}
    return send(hook.url, hook.body, GITHUB_HEADERS | login)
