"""The nightly DAG, under real Airflow."""

import json
import shutil
import subprocess
import sys
from datetime import UTC, datetime, timedelta

import pytest

from github_stand_in import REPOSITORY
from nightbench.deploy.embedded import EmbeddedAirflow
from nightbench.tasks.commands.watchdog import watch
from nightbench.tasks.delivery.outbox import Channels
from releasing import RELEASES
from scenes import CONFIG, body

QUICK_RETRY = "[schedule]\nretries = 1\nretry_delay_s = 0.1\n"

INSPECT = """
import json, sys
from nightbench.dags import project_dags
dags = {dag.dag_id: {"cron": getattr(dag.timetable, "summary", None), "tasks": {
    task.task_id: {"pool": task.pool, "queue": task.queue, "retries": task.retries,
                   "limited": bool(task.execution_timeout)}
    for task in dag.tasks}} for dag in project_dags(sys.argv[1])}
print(json.dumps({"dags": dags, "modules": sorted(sys.modules)}))
"""


def test_each_gpu_has_its_pool_and_queue_and_every_task_a_limit(project):
    airflow = EmbeddedAirflow(project.config_path, project.home)  # parsing needs no database
    project.configure("[workers.big]\ngpu = 1\nqueue = 'h100'\n[schedule]\ncron = '30 1 * * *'")
    command = [sys.executable, "-P", "-c", INSPECT, project.config_path]
    found = json.loads(subprocess.check_output(command, env=airflow.env()).splitlines()[-1])
    nightly = found["dags"]["nightbench_lib"]
    assert nightly["cron"] == "30 1 * * *"
    measure, build = nightly["tasks"]["big.measure"], nightly["tasks"]["big.build"]
    assert (measure["pool"], measure["queue"]) == ("nightbench_big", "h100")
    for name in ("big.confirm", "big.bisect", "big.explain"):
        assert (nightly["tasks"][name]["pool"], nightly["tasks"][name]["queue"]) == (
            "nightbench_big",
            "h100",
        )
    assert (build["pool"], build["queue"]) == ("default_pool", "h100")
    assert json.loads(project.cli("pools").stdout)["nightbench_big"]["slots"] == 1
    for dag in found["dags"].values():
        for name, task in dag["tasks"].items():
            assert task["limited"], name
            assert bool(task["retries"]) != name.endswith(".explain"), name  # no alert waits for it
    assert not {"duckdb", "great_expectations", "torch", "jax"} & set(found["modules"])


@pytest.mark.slow
def test_a_manual_run_bisects_up_to_its_ref_and_mails_by_a_connection(
    project, airflow, mailbox, monkeypatch
):
    mailbox.start()
    project.configure("[alerts]\nto = 'team@example.com'\nsmtp_security = 'none'")
    monkeypatch.setenv("AIRFLOW_CONN_NIGHTBENCH_SMTP", f"smtp://127.0.0.1:{mailbox.port}")
    project.cli("run")
    guilty, ref = project.commit(mul="incorrect"), project.commit()
    project.commit(mul=20)
    assert airflow.run_dag("nightbench_lib", ref=ref)
    assert set(airflow.states().values()) == {"success"}
    assert project.sql("SELECT first_bad_commit FROM incidents") == [(ref,)]
    held = """SELECT stage FROM stages
              WHERE gpu_seconds > 0 AND night_id = (SELECT max(night_id) FROM runs)"""
    assert sorted(project.sql(held)) == [("bisect",), ("confirm",), ("explain",), ("measure",)]
    [message] = mailbox.messages
    assert f"mul incorrect, caused by {guilty[:10]}" in message["Subject"]


@pytest.mark.slow
def test_the_backfill_dag_measures_a_range_and_sends_nothing(project, airflow):
    commits = [project.commit(), project.commit(mul=30), project.commit()]
    assert airflow.run_dag("nightbench_lib_backfill", range=f"{project.first}..main")
    measured = project.sql("SELECT commit_sha FROM timeline ORDER BY place")
    assert measured == [(sha,) for sha in (project.first, *commits)]
    assert project.sql("SELECT kind, culprit_commit FROM incidents") == [("slower", commits[1])]
    assert project.emails() == []


@pytest.mark.slow
def test_a_task_upgrades_an_older_home_folder(project, airflow):
    shutil.unpack_archive(RELEASES / "0.1.0" / "home.zip", project.home.root)
    assert not airflow.run_dag("nightbench_lib_compare", base="main", head="no-such-ref")
    assert project.home.converted.exists()


@pytest.mark.slow
def test_the_watchdog_dag_writes_when_a_night_is_overdue(project, airflow):
    watch(project.config, project.home, Channels(), datetime.now(UTC) - timedelta(days=3))
    assert airflow.run_dag("nightbench_lib_watchdog")
    [message] = project.emails()
    assert "did not run" in message["Subject"]


@pytest.mark.slow
def test_the_watchdog_dag_outlives_the_config_and_mails_its_error_by_a_connection(
    project, airflow, mailbox, monkeypatch
):
    mailbox.start()
    monkeypatch.setenv("AIRFLOW_CONN_NIGHTBENCH_SMTP", f"smtp://127.0.0.1:{mailbox.port}")
    alerts = "[alerts]\nto = 'team@example.com'\nsmtp_security = 'none'\n"
    project.configure(alerts)
    command = [sys.executable, "-P", "-c", INSPECT, project.config_path]
    subprocess.check_output(command, env=airflow.env())
    project.configure(alerts + "smtp_prot = 25")
    assert not airflow.run_dag("nightbench_lib_watchdog")
    [message] = mailbox.messages
    assert "unknown key 'smtp_prot'" in body(message)


@pytest.mark.slow
def test_when_one_suite_fails_the_rest_load_the_email_goes_and_the_run_fails(project, airflow):
    bad = "[suites.bad]\nkind = 'command'\ncommand = 'echo boom; exit 1'\nworkers = 'local'\n"
    project.configure(bad + "[workers.second]\ndevice = 'cpu'\n" + QUICK_RETRY)
    assert not airflow.run_dag("nightbench_lib")
    states = airflow.states()
    assert states[""] == states["local.measure bad"] == "failed"
    assert states["local.measure ops"] == states["second.measure ops"] == "success"
    assert project.sql("SELECT count(*) FROM results WHERE status = 'ok'") == [(4,)]
    [message] = project.emails()
    assert "suite bad failing" in message["Subject"]
    assert body(message).count("boom") == 1


@pytest.mark.slow
def test_a_worker_that_cannot_work_is_missing_with_the_cause(project, airflow):
    project.configure("[runtime]\npython = 'no-such-python'\n" + QUICK_RETRY)
    assert not airflow.run_dag("nightbench_lib")
    assert project.sql("SELECT status FROM results") == [("missing",)]
    [message] = project.emails()
    assert "no-such-python" in body(message)


@pytest.mark.slow
def test_a_night_that_cannot_start_still_writes(project, airflow):
    project.configure(QUICK_RETRY, base=CONFIG.replace('url = "lib"', 'url = "gone"'))
    assert not airflow.run_dag("nightbench_lib")
    [message] = project.emails()
    assert "the night did not finish" in message["Subject"]
    assert "cannot reach the repository" in body(message)


@pytest.mark.slow
def test_a_storage_that_breaks_during_the_reruns_does_not_cost_the_alert(project, airflow):
    # Only the bisection builds the commit with this file.
    spoil = f"test ! -e spoil || (cd '{project.path}'; rm -r bucket; touch bucket)"
    project.configure(f'[storage]\nurl = "bucket"\n[build]\ncommand = "{spoil}"\n{QUICK_RETRY}')
    project.nights(1)
    (project.repository.path / "spoil").touch()
    project.commit(mul="incorrect")
    (project.repository.path / "spoil").unlink()
    project.commit()
    assert not airflow.run_dag("nightbench_lib")
    assert airflow.states()["local.bisect"] == "failed"
    [message] = project.emails()
    assert message["Subject"].startswith("[lib] mul incorrect")
    assert "cannot use the storage" in body(message)


@pytest.mark.slow
def test_a_broken_build_turns_its_task_red_and_is_told_once(project, airflow):
    project.configure("[build]\ncommand = 'echo undefined symbol; false'")
    assert not airflow.run_dag("nightbench_lib")
    states = airflow.states()
    assert (states["local.build"], states["load"]) == ("failed", "success")
    [message] = project.emails()
    assert "the build broke" in message["Subject"]
    assert body(message).count("undefined symbol") == 1


@pytest.mark.slow
def test_a_mistyped_ref_fails_with_that_cause_alone_and_no_retry(project, airflow):
    assert not airflow.run_dag("nightbench_lib", ref="mian")
    assert {task for task, state in airflow.states().items() if state == "failed"} == {
        "",
        "pin",
        "complete",
    }
    assert airflow.most_tries() == 1
    [message] = project.emails()
    assert "has no ref or commit 'mian'" in body(message)
    assert "night.json" not in body(message)


@pytest.mark.slow
def test_the_compare_dag_measures_two_refs_and_comments(project, airflow, github):
    project.configure(f"[alerts]\ngithub_repository = '{REPOSITORY}'\ngithub_api = '{github.url}'")
    github.heads[7] = project.commit(mul=40)
    assert not airflow.run_dag(
        "nightbench_lib_compare", base=project.first, head="main", pull_request=7
    )
    assert airflow.states()["local.compare"] == "success"
    [comment] = github.comments
    assert "| slower |" in comment["body"]
    assert [each["state"] for each in github.statuses] == ["pending", "failure"]


NEXT_RUN = """
import sys, pendulum
from airflow.timetables.base import DataInterval, TimeRestriction
from nightbench.dags import project_dags
ours = project_dags(sys.argv[1])[0].timetable
last = pendulum.now("UTC").subtract(days=2)
info = type(ours).deserialize(ours.serialize()).next_dagrun_info(
    last_automated_data_interval=DataInterval(last, last),
    restriction=TimeRestriction(None, None, catchup=False),
)
print(info.run_after > pendulum.now("UTC"))
"""


@pytest.mark.slow
def test_a_missed_night_is_made_up_but_editing_the_cron_starts_none(project):
    def waits(cron):
        project.configure(f"[schedule]\ncron = '{cron}'")
        command = [sys.executable, "-P", "-c", NEXT_RUN, project.config_path]
        env = EmbeddedAirflow(project.config_path, project.home).env()
        return subprocess.check_output(command, env=env, text=True).split()[-1]

    hour = (datetime.now(UTC).hour - 2) % 24
    assert [waits(f"{minute} {hour} * * *") for minute in (0, 30)] == ["False", "True"]
