"""What a night says of its own work: its stages' times, and its log."""

import logging

from scenes import body

STAGES = "SELECT stage, worker, suite, gpu_seconds > 0 FROM stages ORDER BY started_at"


def test_each_stage_has_its_time_and_only_those_that_measure_hold_the_gpu(project):
    project.nights(1)
    project.commit(), project.commit(mul="incorrect")
    project.cli("run")
    stages = project.sql(STAGES)
    assert stages[-11:] == [
        ("pin", None, None, False),
        ("build", "local", None, False),
        ("measure", "local", "ops", True),
        ("load", None, None, False),
        ("judge", None, None, False),
        ("confirm", "local", None, True),
        ("bisect", "local", None, True),
        ("explain", "local", None, False),
        ("conclude", None, None, False),
        ("report", None, None, False),
        ("notify", None, None, False),
    ]
    assert project.sql("FROM stages WHERE failed OR gpu_seconds > seconds") == []
    project.cli("rebuild")
    assert project.sql(STAGES) == stages


def test_the_log_tells_the_story_of_a_night(project, mailbox, caplog):
    mailbox.start()
    project.nights(1)
    project.configure(mailbox.settings() + "[build]\ncommand = 'echo compiling'")
    innocent, guilty = project.commit(), project.commit("Round early", mul="incorrect")
    with caplog.at_level(logging.INFO, "nightbench"), caplog.at_level(20, "nightbench.output"):
        project.cli("run")
    lines = iter(caplog.messages)
    for expected in (
        "| compiling",
        "Measured ops on local: 1 ok, 1 incorrect",
        "mul (default, wall) incorrect",
        "mul (default, wall): confirmed",
        f"Tried {innocent[:10]} for mul: good",
        f"{guilty[:10]} Round early",
        "Sent an email to team@example.com: [lib] mul incorrect",
    ):
        assert any(expected in line for line in lines), expected


def test_a_broken_build_is_told_once_however_many_suites_it_stops(project):
    more = "[suites.more]\nkind = 'command'\ncommand = 'python3 -S bench.py'\n"
    build = "[build]\ncommand = 'test ! -e bad || { cat bad; false; }'\n"
    project.configure(f"{more}{build}[workers.second]\ndevice = 'cpu'")
    project.nights(1)
    guilty = project.repository.commit({"bad": "undefined symbol"})
    project.cli("run")
    [message] = project.emails()
    assert message["Subject"] == f"[lib] the build broke, caused by {guilty[:10]}"
    assert [body(message, kind).count("undefined symbol") for kind in ("plain", "html")] == [1, 1]
