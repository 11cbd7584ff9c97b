import ssl

import pytest
import trustme
from aiosmtpd.smtp import AuthResult

from nightbench.records import NightbenchError
from nightbench.tasks.notify import notify
from nightbench.tasks.outbox import Channels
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
    project.commit("<b>bold</b>", **{"<script>\r\nBcc: x@example.com": "incorrect"})
    project.cli("run")
    [message] = project.emails()
    assert message["Bcc"] is None
    assert "<script>" not in body(message, "html")
    assert "&lt;script&gt;" in body(message, "html")
    assert "&lt;b&gt;bold" in body(message, "html")
