"""A backfill sends nothing, so a night must send what it found."""

import pytest


@pytest.mark.slow
def test_the_next_night_emails_a_backfills_incident_and_no_later_one_does(project, mailbox):
    mailbox.start()
    project.configure(mailbox.settings())
    project.nights(1)
    guilty = project.commit(mul=60)
    assert project.cli("backfill", "main~1..main", "--no-report").exit_code == 1
    assert mailbox.messages == []
    for _ in range(2):
        project.commit()
        assert project.cli("run", "--no-report").exit_code == 1
        subjects = [message["Subject"] for message in mailbox.messages]
        assert subjects == [f"[lib] mul slower (3.0x), caused by {guilty[:10]}"]
