"""The order of the stages, the suite kinds, and what `nightbench run` does when a stage fails."""

import sys
from importlib.util import find_spec

import pytest

from nightbench.artifacts import problems
from nightbench.cli import nights
from nightbench.config.suites import SUITE_KINDS
from nightbench.records import NightbenchError
from nightbench.tasks import pipeline
from nightbench.tasks.execution.suites import kind_of
from nightbench.tasks.pipeline import Stage
from scenes import CONFIG, body

UNREACHABLE = CONFIG.replace('url = "lib"', 'url = "gone"')


def test_the_manual_and_the_modules_follow_the_stages(pytestconfig):
    assert " -> ".join(Stage) in (pytestconfig.rootpath / "docs/architecture.md").read_text()
    assert all(find_spec(f"nightbench.tasks.{stage}") for stage in Stage)


@pytest.mark.parametrize("name", SUITE_KINDS)
def test_each_registered_suite_kind_has_its_module(name):
    model = SUITE_KINDS[name]
    required = [key for key, field in model.model_fields.items() if field.is_required()]
    suite = model(**dict.fromkeys(required, name))
    assert type(kind_of(suite)).__module__.endswith(f".suites.{name}")


def test_an_aborted_run_stores_reports_and_emails_its_cause_and_exits_2(project):
    project.configure(base=UNREACHABLE)
    done = project.shell("run")
    assert done.returncode == 2
    [message] = project.emails()
    assert "the night did not finish" in message["Subject"]
    [night] = (project.home.root / "nights").iterdir()
    assert list(problems(project.home, night.name)) == ["pin"]
    for text in (done.stderr, body(message), (project.home.report / "index.html").read_text()):
        assert "cannot reach the repository" in text


@pytest.mark.parametrize("unattended", [True, False])
def test_each_aborted_run_sends_one_email_that_names_the_task(project, monkeypatch, unattended):
    monkeypatch.setattr(nights, "_unattended", lambda: unattended)
    project.configure("[runtime]\npython = 'no-such-python'")
    for count in (1, 2):
        with pytest.raises(NightbenchError, match="no-such-python"):
            project.cli("run", "--no-report")
        assert len(project.emails()) == count
    for message in project.emails():
        assert "the night did not finish" in message["Subject"]
        assert "local.build" in body(message)
        assert "no-such-python" in body(message)
    assert not project.home.report.exists()


def test_a_mail_outage_hides_no_error_and_adds_no_email(project, mailbox):
    project.configure(mailbox.settings(), UNREACHABLE)
    with pytest.raises(NightbenchError, match="cannot reach the repository"):
        project.cli("run", "--no-report")
    mailbox.start()
    project.cli("watchdog")
    [message] = mailbox.messages
    assert "the night did not finish" in message["Subject"]


def test_an_aborted_run_is_emailed_even_if_notify_is_broken(project, monkeypatch):
    monkeypatch.setitem(sys.modules, "nightbench.tasks.notify", None)
    project.configure(base=UNREACHABLE)
    with pytest.raises(NightbenchError, match="cannot reach the repository"):
        project.cli("run", "--no-report")
    [message] = project.emails()
    assert "cannot reach the repository" in body(message)


@pytest.mark.parametrize("mul", [20, "incorrect"])
def test_a_report_that_fails_makes_one_email_with_or_without_findings(project, monkeypatch, mul):
    monkeypatch.setitem(sys.modules, "nightbench.tasks.report", None)
    project.commit(mul=mul)
    with pytest.raises(ImportError):
        project.cli("run")
    [message] = project.emails()
    assert "nightbench.tasks.report" in body(message)


def test_ctrl_c_sends_nothing(project, monkeypatch):
    def interrupt(*_):
        raise KeyboardInterrupt

    monkeypatch.setattr(pipeline, "build_night", interrupt)
    assert project.cli("run").exit_code == 130
    assert project.emails() == []
    assert not list(project.home.root.glob("nights/*/problems.json"))
