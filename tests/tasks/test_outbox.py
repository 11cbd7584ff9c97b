"""Delivery to a real SMTP server: each recipient gets each email once, and nobody else gets it."""

import random
import time
from contextlib import suppress
from datetime import UTC, datetime
from email.message import EmailMessage
from types import SimpleNamespace

import pytest

from nightbench.config import Alerts
from nightbench.home import Home, write_whole
from nightbench.records.findings import Failure, Finding, Origin, Point, Series
from nightbench.records.incidents import Incident
from nightbench.records.kinds import Kind
from nightbench.records.runs import Commit
from nightbench.report import email
from nightbench.tasks.delivery import outbox
from nightbench.tasks.delivery.outbox import Channels, DamagedMessage, DeliveryError
from scenes import parse_email

A, B, TYPO, BOT = (f"{name}@example.com" for name in ("a", "b", "typo", "bot"))


class Office:
    def __init__(self, home, mailbox):
        self.home, self.mailbox = home, mailbox
        self.configure(A)

    def configure(self, *to, sender=BOT):
        server = {"smtp_host": "127.0.0.1", "smtp_port": self.mailbox.port, "smtp_security": "none"}
        self.alerts = Alerts(to=to, sender=sender, **server)

    def post(self, name, project="lib", channels=None):
        message = email.failure(project, self.alerts, name, name, "a cause")
        outbox.post(self.home, name, bytes(message), channels or Channels.of(self.alerts))

    def deliver(self, project="lib"):
        outbox.deliver(self.home, project, Channels.of(self.alerts))
        return [recipients for _, recipients in self.mailbox.envelopes]


@pytest.fixture
def office(tmp_path, mailbox):
    mailbox.start(enable_SMTPUTF8=False)
    return Office(Home(tmp_path / "home"), mailbox)


def days_pass(monkeypatch, days):
    monkeypatch.setattr(outbox, "time", SimpleNamespace(time=lambda: time.time() + days * 86400))


def test_only_a_deferred_recipient_is_tried_again(office, mailbox):
    office.configure(A, B, TYPO)
    mailbox.refusals |= {B: "450 greylisted", TYPO: "550 unknown"}
    office.post("one"), office.post("two")
    with pytest.raises(DeliveryError, match="450 greylisted"):
        office.deliver()
    mailbox.refusals.clear()
    assert office.deliver() == office.deliver() == [[A], [A], [B], [B]]
    assert len({message["Message-ID"] for message in mailbox.messages}) == 2


def test_a_recipient_who_is_always_deferred_is_given_up(office, mailbox, monkeypatch):
    office.configure(A, B)
    mailbox.refusals[B] = "452 full"
    office.post("one")
    with pytest.raises(DeliveryError):
        office.deliver()
    days_pass(monkeypatch, 6)
    assert office.deliver() == [[A]]
    assert outbox.find(office.home, "one").parent.name == "sent"


@pytest.mark.parametrize("dead", [TYPO, "zoë@example.com"])
def test_a_dead_address_costs_the_others_nothing(office, mailbox, dead):
    office.configure(dead, f"Doe, Jane <{A}>")
    mailbox.refusals[TYPO] = "550 unknown"
    office.post("one")
    assert office.deliver() == office.deliver() == [[A]]


@pytest.mark.parametrize("reply", ["550 unknown", "450 no such domain"])
@pytest.mark.parametrize(("to", "sender"), [(TYPO, BOT), (A, TYPO)])
def test_what_nobody_received_goes_once_the_config_is_corrected(office, mailbox, to, sender, reply):
    office.configure(to, sender=sender)
    mailbox.refusals[TYPO] = reply
    office.post("one")
    with pytest.raises(DeliveryError, match=reply):
        office.deliver()
    office.configure(A)
    office.post("two")
    office.deliver(), office.deliver()
    assert mailbox.envelopes == [(BOT, [A])] * 2
    assert (mailbox.messages[0]["From"], mailbox.messages[0]["To"]) == (BOT, A)


def test_a_refused_email_blocks_no_other_and_is_offered_daily(office, mailbox, monkeypatch):
    mailbox.refusals["DATA"] = "554 spam"
    office.post("one")
    with pytest.raises(DeliveryError, match="554 spam"):
        office.deliver()
    mailbox.refusals.clear()
    office.post("two")
    assert len(office.deliver()) == 1
    days_pass(monkeypatch, 2)
    assert len(office.deliver()) == len(office.deliver()) == 2


def test_a_server_that_hangs_up_midway_has_delivered_to_nobody(office, mailbox):
    office.configure(A, TYPO, B)
    mailbox.refusals[TYPO] = "421 closing"
    office.post("one")
    with suppress(DeliveryError):
        office.deliver()
    mailbox.refusals.clear()
    assert office.deliver() == [[A, TYPO, B]]


def test_a_failed_goodbye_repeats_nothing(office, mailbox):
    mailbox.refusals["QUIT"] = "421 closing"
    office.post("one")
    assert office.deliver() == office.deliver() == [[A]]


def test_damaged_files_are_set_aside_and_the_rest_goes(office):
    office.post("whole")
    damaged = {"a.eml": b"", "b.eml": b"\xff\0" * 99, "c.json": b'{"to"', "d.json": b"\xff"}
    for name, content in damaged.items():
        write_whole(office.home.outbox / "pending" / name, content)
    with pytest.raises(DamagedMessage, match=r"a\.eml"):
        office.deliver()
    assert office.deliver() == [[A]]
    assert {path.name for path in office.home.outbox.glob("damaged/*")} == set(damaged)


def test_projects_that_share_a_home_keep_their_recipients(office):
    office.post("theirs", project="x" * 64)
    assert office.deliver() == []
    office.configure(B)
    assert office.deliver("x" * 64) == [[B]]


def test_an_email_stored_with_no_server_goes_if_it_names_someone(office):
    office.post("addressed", channels=Channels())
    office.alerts = Alerts()
    office.post("for-the-folder")
    office.configure(A)
    assert office.deliver() == [[A]]


def test_a_pending_email_of_the_first_release_goes_without_its_forged_headers(office, mailbox):
    message = EmailMessage()
    message["Subject"] = "[lib] mul incorrect"
    message["From"], message["To"] = BOT, TYPO
    message["Message-ID"] = "<20261227T053516-3c0277.lib@nightbench>"
    message.set_content("10 µs → 20 µs")
    forged = b"Bcc: e@example.com\nResent-Date: now\nResent-To: e@example.com\n"
    write_whole(office.home.outbox / "pending/old.eml", forged + bytes(message))
    assert office.deliver() == [[A]]
    [sent] = mailbox.messages
    assert (sent["Message-ID"], sent["Resent-To"]) == (message["Message-ID"], None)
    assert sent.get_content().strip() == "10 µs → 20 µs"


PIECES = [
    *("=?utf-8?q?x=0ABcc:_e@example.com?=", "=?utf-8?b?CgpCY2M6IGVAZXhhbXBsZS5jb20=?="),
    *("=?utf-8?q?=3D=3Futf-8=3Fq=3F=3D0ACc:e@example.com=3F=3D?=", "=?", "=", "?", "?=", "=0A"),
    *("utf-8?q?", "\r\n", "\n", "\r", "\x85", "\u2028", "\x0b", "\0", "\udce9", "\u200b", " "),
    *("Bcc: e@example.com", "\n.\n", "é", "漢字" * 12, "x" * 70, "\nFrom ", "--"),
]


def test_no_text_adds_or_alters_a_header(office, mailbox, project):
    draw = random.Random(0)
    config = project.config.model_copy(update={"alerts": office.alerts})

    def text():
        return "".join(draw.choices(PIECES, k=draw.randint(1, 6)))

    def alert(name, text):
        series = Series(case=text().replace("\udce9", ""), suite="ops", device="cpu")
        finding = Finding(
            kind=Kind.ERROR,
            origin=Origin.FAILURE,
            series=series,
            first_bad=Point(run_id=""),
            failure=Failure(detail=text()),
        )
        incident = Incident(
            id="1234abcd",
            project="lib",
            kind=Kind.ERROR,
            opened_at=datetime.now(UTC),
            ref=text(),
            culprit=Commit(sha="a" * 40, subject=text(), author=text()),
            findings=(finding,),
            reason=text(),
        )
        return email.alert(config, office.home, name, [incident], None, {text(): text()})

    def failure(name, text):
        return email.failure("lib", office.alerts, name, "it failed", text())

    def fixed(message):
        varying = ("Subject", "Date", "Content-Type")
        return [(key, "" if key in varying else str(value)) for key, value in message.items()]

    for n in range(120):
        make = draw.choice([alert, alert, failure])
        plain, message = make(str(n), lambda: "plain"), make(str(n), text)
        outbox.post(office.home, str(n), bytes(message), Channels.of(office.alerts))
        stored = parse_email(bytes(message))
        assert stored.keys() == plain.keys()
        office.deliver()
        assert sorted(fixed(mailbox.messages[n])) == sorted(fixed(plain))
        assert str(mailbox.messages[n]["Subject"]).isprintable()
        assert mailbox.messages[n].get_content_type() == plain.get_content_type()
    assert mailbox.envelopes == [(BOT, [A])] * 120
