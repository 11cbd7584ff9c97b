"""Mail is stored before it is sent, so an outage delays a message and a retry cannot repeat it.

With no server a message rests in outbox/. Otherwise it goes from outbox/pending/ to outbox/sent/.
"""

import email
import email.policy
import logging
import os
import smtplib
import ssl
from dataclasses import dataclass, field
from email.message import EmailMessage
from pathlib import Path
from typing import Literal

from nightbench.config import Alerts
from nightbench.home import Home, publish, write_whole
from nightbench.records import NightbenchError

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

    def send(self, message: EmailMessage) -> None:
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
            if refused := smtp.send_message(message):
                log.warning("The mail server refused %s", ", ".join(refused))


def find(home: Home, name: str) -> Path | None:
    return next(home.outbox.rglob(f"{name}.eml"), None)


def read(path: Path) -> EmailMessage:
    return email.message_from_bytes(path.read_bytes(), policy=email.policy.default)


def post(home: Home, name: str, message: EmailMessage, server: MailServer | None) -> Path:
    path = (home.outbox / "pending" if server else home.outbox) / f"{name}.eml"
    write_whole(path, bytes(message))
    return path


def deliver(home: Home, server: MailServer) -> None:
    """Send what is pending, oldest first."""
    with home.lock("outbox"):
        for path in sorted((home.outbox / "pending").glob("*.eml")):
            try:
                server.send(read(path))
            except OSError as error:  # which every SMTP and TLS error is
                raise NightbenchError(
                    f"could not send mail through {server.host}: {error}. "
                    f"It waits in {path.parent} for the next try."
                ) from None
            publish(path, home.outbox / "sent" / path.name)
