"""Sending an email over SMTP, and finding out which recipients the server refused."""

import os
import smtplib
import ssl
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass, field
from email.message import EmailMessage
from email.utils import getaddresses
from typing import cast

from nightbench.config import Alerts

TIMEOUT_S = 30
USUAL_PORTS = {"starttls": 587, "tls": 465, "none": 25}


@dataclass(frozen=True)
class Refusal:
    code: int
    text: bytes

    @property
    def permanent(self) -> bool:
        return self.code >= 500

    def __str__(self) -> str:
        return " ".join([str(self.code), *self.text.decode(errors="replace").split()])


NOT_TRIED = Refusal(421, b"the server closed the connection")
NOT_ASCII = Refusal(553, b"the server takes only ASCII addresses")


@dataclass(frozen=True, kw_only=True)
class MailServer:
    host: str
    port: int | None
    user: str | None
    password: str | None = field(repr=False)
    alerts: Alerts  # the only source of the envelope

    @classmethod
    def of(cls, alerts: Alerts) -> "MailServer | None":
        if not alerts.smtp_host:
            return None
        return cls(
            host=alerts.smtp_host,
            port=alerts.smtp_port,
            user=os.environ.get("NIGHTBENCH_SMTP_USER"),
            password=os.environ.get("NIGHTBENCH_SMTP_PASSWORD"),
            alerts=alerts,
        )

    @property
    def sender(self) -> str:
        return "".join(_bare([self.alerts.sender]))

    @property
    def recipients(self) -> list[str]:
        return _bare(self.alerts.to)

    @contextmanager
    def connected(self) -> Iterator[smtplib.SMTP]:
        security = self.alerts.smtp_security
        tls = None if security == "none" else ssl.create_default_context()
        port = self.port or USUAL_PORTS[security]
        with closing(
            smtplib.SMTP_SSL(self.host, port, timeout=TIMEOUT_S, context=tls)
            if security == "tls"
            else smtplib.SMTP(self.host, port, timeout=TIMEOUT_S)
        ) as smtp:
            if security == "starttls":
                smtp.starttls(context=tls)
            smtp.ehlo_or_helo_if_needed()
            if self.user:
                smtp.login(self.user, self.password or "")
            yield smtp
            with suppress(OSError):  # a failed QUIT must not cause an accepted email to be resent
                smtp.quit()

    def send(self, message: EmailMessage, recipients: Sequence[str]) -> dict[str, Refusal]:
        """Returns the refusals by address. Raises OSError, as smtplib does, if nobody got it."""
        del message["From"], message["To"]
        message["From"], message["To"] = self.alerts.sender, ", ".join(self.alerts.to)
        with self.connected() as smtp:
            unsendable = _unsendable(smtp, recipients)
            rest = [each for each in recipients if each not in unsendable]
            try:
                replies = smtp.send_message(message, self.sender, rest)
            except smtplib.SMTPRecipientsRefused as error:
                replies = dict.fromkeys(rest, (NOT_TRIED.code, NOT_TRIED.text)) | error.recipients
            except (smtplib.SMTPSenderRefused, smtplib.SMTPDataError) as error:
                replies = dict.fromkeys(rest, (error.smtp_code, cast(bytes, error.smtp_error)))
        return unsendable | {address: Refusal(*reply) for address, reply in replies.items()}

    def check_envelope(self) -> dict[str, Refusal]:
        """The server's refusals of the sender and recipients. It sends no email."""
        with self.connected() as smtp:
            if unsendable := _unsendable(smtp, [self.sender, *self.recipients]):
                return unsendable
            plain = all(map(str.isascii, [self.sender, *self.recipients]))
            code, text = smtp.mail(self.sender, [] if plain else ["SMTPUTF8"])
            if code >= 400:
                return {f"the sender {self.sender}": Refusal(code, text)}
            replies = {address: Refusal(*smtp.rcpt(address)) for address in self.recipients}
        return {address: reply for address, reply in replies.items() if reply.code >= 400}


def describe(refusals: dict[str, Refusal]) -> str:
    return ", ".join(f"{address} ({refusal})" for address, refusal in refusals.items())


def _unsendable(smtp: smtplib.SMTP, addresses: Sequence[str]) -> dict[str, Refusal]:
    if smtp.has_extn("smtputf8"):
        return {}
    return {address: NOT_ASCII for address in addresses if not address.isascii()}


def _bare(addresses: Sequence[str]) -> list[str]:
    """Unique addresses without display names. One that cannot be parsed is passed on as it is."""
    parsed = (
        next((address for _, address in getaddresses([each]) if "@" in address), each)
        for each in addresses
    )
    return list(dict.fromkeys(parsed))
