"""The nightly DAG, under real Airflow."""

import json
import subprocess
import sys

from scenes import CONFIG, body

QUICK_RETRY = "[schedule]\nretries = 1\nretry_delay_s = 0.1\n"

INSPECT = """
import json, sys
from nightbench.dags import project_dags
dags = {dag.dag_id: {"cron": dag.timetable.summary, "tasks": {
    task.task_id: {"pool": task.pool, "queue": task.queue, "retries": task.retries,
                   "limited": bool(task.execution_timeout),
                   "callback": bool(task.on_failure_callback)}
    for task in dag.tasks}} for dag in project_dags(sys.argv[1])}
print(json.dumps({"dags": dags, "modules": sorted(sys.modules)}))
"""


def test_each_card_has_its_pool_and_queue_and_every_task_a_limit(project, airflow):
    project.configure("[workers.big]\ngpu = 1\nqueue = 'h100'\n[schedule]\ncron = '30 1 * * *'")
    command = [sys.executable, "-P", "-c", INSPECT, project.config_path]
    found = json.loads(subprocess.check_output(command, env=airflow.env()).splitlines()[-1])
    nightly = found["dags"]["nightbench_lib"]
    assert nightly["cron"] == "30 1 * * *"
    measure, build = nightly["tasks"]["big.measure"], nightly["tasks"]["big.build"]
    assert (measure["pool"], measure["queue"]) == ("nightbench_big", "h100")
    assert (build["pool"], build["queue"]) == ("default_pool", "h100")
    assert json.loads(project.cli("pools").stdout)["nightbench_big"]["slots"] == 1
    for dag in found["dags"].values():
        for name, task in dag["tasks"].items():
            assert task["limited"], name
            assert task["callback"], name
            assert task["retries"] or name == "complete"
    assert not {"duckdb", "great_expectations", "torch", "jax"} & set(found["modules"])


def test_a_manual_run_measures_its_ref_and_mails_the_finding(project, airflow, mailbox):
    mailbox.start()
    project.configure(mailbox.settings())
    guilty = project.commit(mul="incorrect")
    project.commit(mul=20)
    assert airflow.run_dag("nightbench_lib", ref=guilty)
    assert set(airflow.states().values()) <= {"success", "skipped"}
    assert project.sql("SELECT DISTINCT commit_sha FROM results") == [(guilty,)]
    [message] = mailbox.messages
    assert "mul incorrect" in message["Subject"]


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
    assert "boom" in body(message)


def test_a_worker_that_cannot_work_is_missing_with_the_cause(project, airflow):
    project.configure("[runtime]\npython = 'no-such-python'\n" + QUICK_RETRY)
    assert not airflow.run_dag("nightbench_lib")
    assert project.sql("SELECT status FROM results") == [("missing",)]
    [message] = project.emails()
    assert "no-such-python" in body(message)


def test_a_night_that_cannot_start_still_writes(project, airflow):
    project.configure(QUICK_RETRY, base=CONFIG.replace('url = "lib"', 'url = "gone"'))
    assert not airflow.run_dag("nightbench_lib")
    [message] = project.emails()
    assert "the night did not finish" in message["Subject"]
    assert "cannot reach the repository" in body(message)
