import itertools
import shutil
import ssl
from datetime import UTC, datetime, timedelta
from pathlib import Path

import pytest
import trustme
from aiosmtpd.smtp import AuthResult

from nightbench.records import NightbenchError
from nightbench.tasks.commands.watchdog import watch
from nightbench.tasks.delivery import outbox
from nightbench.tasks.delivery.outbox import Channels
from nightbench.tasks.notify import notify
from nightbench.tasks.pipeline import measure_night, settle_night
from scenes import body


def test_mail_waits_out_an_outage_and_is_sent_once(project, mailbox):
    project.configure(mailbox.settings())
    project.commit(mul="incorrect")
    with pytest.raises(NightbenchError, match="could not send mail"):
        project.cli("run")
    mailbox.start()
    [(night,)] = project.sql("SELECT night_id FROM runs")
    for _ in range(2):
        notify(project.config, project.home, night, Channels.of(project.config.alerts))
    project.cli("run")
    [message] = mailbox.messages
    assert message["To"] == "team@example.com"
    assert "mul is incorrect" in body(message)
    assert "mul is incorrect" in body(message, "html")


@pytest.mark.filterwarnings("ignore:Requiring AUTH", "ignore:Session.login_data")
@pytest.mark.parametrize("security", ["starttls", "tls"])
def test_tls_with_a_login_from_the_environment(project, mailbox, monkeypatch, tmp_path, security):
    authority, tls = trustme.CA(), ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    authority.issue_cert("127.0.0.1").configure_cert(tls)
    mailbox.start(
        **{"tls_context" if security == "starttls" else "ssl_context": tls},
        auth_required=True,
        auth_require_tls=security == "starttls",
        authenticator=lambda *given: AuthResult(success=given[-1].password == b"s3cr3t"),
    )
    monkeypatch.setenv("NIGHTBENCH_SMTP_USER", "bot")
    monkeypatch.setenv("NIGHTBENCH_SMTP_PASSWORD", "s3cr3t")
    project.configure(mailbox.settings(security))
    project.commit(mul="incorrect")
    with pytest.raises(NightbenchError, match="CERTIFICATE_VERIFY_FAILED"):
        project.cli("run")
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")
    monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "ca.pem"))
    project.cli("run")
    assert len(mailbox.messages) == 1


def test_names_stay_text(project):
    name = "<script>\r\nBcc: x@example.com"
    project.commit(**{name: 10})
    project.cli("run")
    project.commit("<b>bold</b>", **{name: "incorrect"})
    project.cli("run")
    [message] = project.emails()
    assert message["Bcc"] is None
    assert "<script>" not in body(message, "html")
    assert "&lt;script&gt;" in body(message, "html")
    assert "&lt;b&gt;bold" in body(message, "html")


class Killed(BaseException):
    pass


def concluded_night(project):
    night = measure_night(project.config, project.home)
    settle_night(project.config, project.home, night)
    return night.night_id


def test_wherever_notify_is_killed_every_message_goes_once(project, mailbox, monkeypatch, tmp_path):
    """Every change on disk is a rename, so it dies before each in turn."""
    mailbox.start()
    project.configure(mailbox.settings() + "github_repository = 'us/lib'")
    concluded_night(project)
    guilty, _ = project.commit(mul="incorrect"), project.commit()
    killed = concluded_night(project)
    later = concluded_night(project)
    config, home = project.config, project.home
    channels = Channels(mail=Channels.of(config.alerts).mail, webhook_url="hook", github_token="t")
    posts, rename = [], Path.replace
    monkeypatch.setattr(outbox, "send", lambda url, *_: posts.append(url))
    shutil.copytree(home.state, tmp_path / "state")

    def dying(after):
        steps = itertools.count()

        def replace(path, target):
            if next(steps) == after:
                raise Killed(Path(target))
            return rename(path, target)

        return replace

    for step in itertools.count():
        for name in ("state", "outbox"):
            shutil.rmtree(home.root / name, ignore_errors=True)
        shutil.copytree(tmp_path / "state", home.state)
        posts.clear(), mailbox.messages.clear()
        with monkeypatch.context() as patch:
            patch.setattr(Path, "replace", dying(step))
            try:
                notify(config, home, killed, channels)
                break
            except Killed as death:
                [target] = death.args
        if step % 2:
            watch(config, home, channels, datetime.now(UTC))
        notify(config, home, later, channels)

        def times(name, target=target):
            """Only what a server had just taken may go twice."""
            return 2 if target.parent.name == "sent" and target.name.endswith(name) else 1

        assert len({message["Message-ID"] for message in mailbox.messages}) == 1, target
        assert len(mailbox.messages) == times(".eml"), target
        assert posts.count("hook") == times(".webhook.json"), target
        assert sum(url.endswith(guilty) for url in posts) == times(f"{guilty}.json"), target
    assert step >= 10


def test_the_watchdog_sends_the_alert_of_a_night_that_was_killed_before_it(project):
    project.commit(mul="incorrect")
    concluded_night(project)
    for hours, emails in ((0, 0), (2, 1), (3, 1)):
        watch(project.config, project.home, Channels(), datetime.now(UTC) + timedelta(hours=hours))
        assert len(project.emails()) == emails


def test_an_alert_goes_once_though_the_warehouse_is_damaged(project, mailbox):
    mailbox.start()
    project.configure(mailbox.settings())
    project.commit(mul="incorrect")
    night = concluded_night(project)
    project.home.warehouse.unlink(), project.home.warehouse.write_text("damaged")
    with pytest.raises(NightbenchError, match="cannot open"):
        notify(project.config, project.home, night, Channels.of(project.config.alerts))
    assert len(mailbox.messages) == 1
    project.cli("rebuild"), project.cli("run", "--no-report")
    assert len(mailbox.messages) == 1
