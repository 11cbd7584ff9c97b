"""Other branches, under a real scheduler."""

import signal
import sqlite3
import subprocess
from contextlib import closing

import pytest

from scenes import CONFIG, NIGHTBENCH, cron_just_due, free_port, wait_until


@pytest.mark.slow
def test_a_scheduled_night_is_followed_by_one_for_each_branch_that_is_due(project, airflow):
    git = project.repository.git
    project.nights(1)
    git("branch", "release/0")
    project.cli("run", "--no-report", "--ref", "release/0")
    git("checkout", "--quiet", "-b", "release/1")
    guilty = project.commit(mul=40)
    git("checkout", "--quiet", "-b", "release/2", "main")
    project.repository.commit({"bench.py": "raise SystemExit(3)"})
    git("checkout", "--quiet", "main")
    project.configure(
        f"[schedule]\ncron = '{cron_just_due()}'",
        CONFIG.replace('ref = "main"', 'ref = "main"\nbranches = ["release/*"]'),
    )

    def ended():
        query = """SELECT dag_id, state, start_date, end_date FROM dag_run
                   WHERE dag_id NOT LIKE '%watchdog' ORDER BY run_id GLOB '[0-9]*', run_id"""
        with closing(sqlite3.connect(airflow.folder / "airflow.db", timeout=60)) as db:
            runs = db.execute(query).fetchall()
        return all(state in ("success", "failed") for _, state, *_ in runs) and runs

    command = [NIGHTBENCH, "up", f"--port={free_port()}"]
    with subprocess.Popen(command, cwd=project.path) as server:
        try:
            runs = wait_until(ended, 900, pause=2)
        finally:
            server.send_signal(signal.SIGINT)
    assert [(dag, state) for dag, state, *_ in runs] == [
        ("nightbench_lib", "success"),
        ("nightbench_lib_branches", "success"),
        ("nightbench_lib_branches", "failed"),
    ], airflow.troubles()
    assert runs[0][3] < min(end for *_, end in runs[1:])
    assert sorted(message["Subject"].rpartition(", at ")[2] for message in project.emails()) == [
        "release/1",
        "release/2",
    ]
    slower = "SELECT ref, culprit_commit FROM incidents WHERE kind = 'slower' AND state = 'open'"
    assert project.sql(slower) == [("release/1", guilty)]


@pytest.mark.slow
def test_nights_do_not_pile_up_runs_that_nothing_starts(project, airflow):
    """Without a scheduler they stay queued, as they do while their DAG is paused."""
    project.repository.git("branch", "release")
    project.configure(base=CONFIG.replace('ref = "main"', 'ref = "main"\nbranches = "release"'))
    for _ in range(2):
        assert airflow.run_dag("nightbench_lib"), airflow.troubles()
        with closing(sqlite3.connect(airflow.folder / "airflow.db")) as db:
            query = "SELECT state FROM dag_run WHERE dag_id = 'nightbench_lib_branches'"
            assert db.execute(query).fetchall() == [("queued",)]
    assert "is paused, or has not finished" in airflow.log.read_text()
