"""`nightbench up`: a scheduled Airflow on one machine."""

import json
import re
import secrets
import signal
import socket
import subprocess
from contextlib import contextmanager

import psutil
import pytest
import requests
from playwright.sync_api import expect

from nightbench.records import NightbenchError
from scenes import (
    CONFIG,
    NIGHTBENCH,
    PYTHON_SUITE,
    Project,
    alive,
    body,
    cron_just_due,
    free_port,
    wait_until,
)


@contextmanager
def up(project, end, *options):
    port = free_port()
    command = [NIGHTBENCH, "up", f"--port={port}", *options]
    with subprocess.Popen(command, cwd=project.path, stdout=subprocess.PIPE, text=True) as server:
        try:
            assert f"http://127.0.0.1:{port}" in server.stdout.readline()
            parts = psutil.Process(server.pid).children(recursive=True)
            yield f"http://127.0.0.1:{port}", parts
            parts += psutil.Process(server.pid).children(recursive=True)
        finally:
            server.send_signal(end)
        assert server.wait(120) == 0
    wait_until(lambda: not any(map(alive, parts)), 30)


def log_in(address, airflow, user="admin", password=None):
    password = password or json.loads((airflow.folder / "passwords.json").read_text())[user]
    return requests.post(f"{address}/auth/token", json={"username": user, "password": password})


def session_of(address, airflow, user="admin"):
    session = requests.Session()
    token = log_in(address, airflow, user).json()["access_token"]
    session.headers["Authorization"] = f"Bearer {token}"
    return session


OPS = """
import time

def validate(x):
    time.sleep({})

def copy(x):
    validate(x)
    return x.copy()
"""
CASES = """
import nightbench, ops

@nightbench.case(inputs=lambda rng: [rng.random(4)], backends=["numpy"], reference=lambda x: x)
def copy(x):
    return ops.copy(x)
"""


def test_from_a_scheduled_night_by_its_email_through_the_login_to_a_muted_incident(
    project, airflow, page
):
    project.configure(base=PYTHON_SUITE)
    (project.path / "cases.py").write_text(CASES)
    project.repository.commit({"ops.py": OPS.format(0.001)})
    project.cli("run", "--no-report")
    guilty = project.repository.commit({"ops.py": OPS.format(0.02)})
    project.configure(f"[schedule]\ncron = '{cron_just_due()}'", PYTHON_SUITE)
    with up(project, signal.SIGINT) as (address, _):
        [message] = wait_until(project.emails, 600, pause=1)
        assert f"caused by {guilty[:10]}" in message["Subject"]
        [link] = re.findall(rf"{address}/nightbench/lib/incidents/\w+\.html", body(message))

        with page.expect_response(link) as first:
            page.goto(link, wait_until="commit")
        assert first.value.status == 401
        page.locator("[name=username]").fill("admin")
        page.locator("[name=password]").fill(
            json.loads((airflow.folder / "passwords.json").read_text())["admin"]
        )
        page.get_by_role("button", name="Sign in").click()
        expect(page).to_have_url(link)
        page.faults.clear()  # the refusal, and what Airflow's own pages log
        expect(page.get_by_text("Why: validate")).to_be_visible()
        run = page.get_by_role("link", name="DAG run").get_attribute("href")
        assert page.request.get(f"{address}/api/v2{run.replace('/runs/', '/dagRuns/')}").ok
        log = page.get_by_role("link", name="Suite log").evaluate("link => link.href")
        assert page.request.get(log).headers["content-type"].startswith("text/plain")
        assert requests.get(log).status_code == 401

        page.get_by_label("Reason").fill("<b>until the release</b>")
        page.get_by_role("button", name="Mute").click()
        expect(page.get_by_role("alert")).to_have_text("a mute needs a date and a reason")
        page.faults.clear()
        page.get_by_label("Until").fill("2999-01-01")
        page.get_by_role("button", name="Mute").click()
        expect(page.locator("main .lead").first).to_contain_text("muted until 2999-01-01")
        expect(page.locator("main .lead").first).to_contain_text("triaged by admin")
        assert project.sql("SELECT state, reason FROM incidents") == [
            ("muted", "<b>until the release</b>")
        ]
        page.get_by_role("button", name="Reopen").click()
        expect(page.get_by_role("button", name="Acknowledge")).to_be_visible()
        assert page.faults == []

        page.goto(address)
        page.get_by_role("link", name="nightbench", exact=True).click()
        verdict = page.frame_locator("iframe").locator(".verdict")
        expect(verdict).to_contain_text("1 slowdown")
        verdict.get_by_role("link", name="DAG run").click()
        expect(page).to_have_url(re.compile("/dags/nightbench_lib/runs/"))
        page.goto("about:blank")
        page.faults.clear()

    def logged(task):
        [path] = airflow.folder.glob(f"logs/dag_id=nightbench_lib/*/task_id={task}/**/*.log")
        return path.read_text()

    assert "Measured ops on local: 1 ok" in logged("local.measure")
    assert f"{guilty[:10]} A change" in logged("local.bisect")
    assert len(logged("load").splitlines()) < 20
    assert airflow.most_tries() == 1


WAITS = "echo $$ > {}; echo warming up; sleep 600"
# By default, SQLite gives up waiting for a lock after 5 s.
BUSY_S = 8


@pytest.mark.slow
def test_two_projects_behind_one_login_on_loopback_until_sigterm_stops_a_suite(
    project, airflow, tmp_path
):
    never = "[schedule]\ncron = '0 0 29 2 *'"
    project.configure(never)
    project.commit(mul="incorrect")
    project.cli("run")
    [(incident,)] = project.sql("SELECT id FROM incidents")
    other, pid = Project(tmp_path / "other"), tmp_path / "pid"
    waits = CONFIG.replace("python3 -S bench.py", WAITS.format(pid))
    other.configure(never, waits.replace('project = "lib"', 'project = "other"'))
    users = "[core]\nsimple_auth_manager_users = admin:admin,reader:viewer\n"
    secret = f"[api_auth]\njwt_secret = {secrets.token_hex(32)}\n"
    # On a starved machine, a part that works may go without a heartbeat for Airflow's 30 s.
    patient = "[scheduler]\nscheduler_health_check_threshold = 600\n"
    patient += "[dag_processor]\nhealth_check_threshold = 600\n"
    (airflow.folder / "airflow.cfg").write_text(users + secret + patient)

    with up(project, signal.SIGTERM, f"--also={other.config_path}") as (address, parts):
        sockets = (each for part in filter(alive, parts) for each in part.net_connections())
        assert {each.laddr.ip for each in sockets if each.status == "LISTEN"} == {"127.0.0.1"}
        assert log_in(address, airflow, password="admin").status_code == 401
        admin, reader = (session_of(address, airflow, user) for user in ("admin", "reader"))

        def listed(kind):
            return admin.get(f"{address}/api/v2/{kind}").json()[kind]

        wait_until(lambda: len(listed("dags")) == 8, pause=1)
        assert f"healthy at {address}" in other.cli("doctor").stdout

        def ended_runs():
            runs = admin.get(f"{address}/api/v2/dags/~/dagRuns").json()["dag_runs"]
            return [each for each in runs if each["end_date"]]

        # Each watchdog runs at once. Airflow's API can deadlock if its task waits for the lock too.
        wait_until(lambda: len(ended_runs()) >= 2, 300, pause=1)
        with airflow.database_busy(BUSY_S):
            runs = f"{address}/api/v2/dags/nightbench_other/dagRuns"
            started = admin.post(runs, json={"logical_date": None})
        assert started.ok, started.text
        assert not any(dag["is_paused"] for dag in listed("dags"))
        assert ("nightbench_local", 1) in [(p["name"], p["slots"]) for p in listed("pools")]
        assert "already up" in project.shell("up", "--port", free_port()).stderr

        ours = f"{address}/nightbench"
        assert re.findall(r'href="(\w+)/"', reader.get(f"{ours}/").text) == ["lib", "other"]
        assert "no report yet" in reader.get(f"{ours}/other/").text
        for path in ("", "lib/", "lib/data/index.js", "lib/static/live.js", "nothing/"):
            assert requests.get(f"{ours}/{path}").status_code == 401, path
            assert requests.get(f"{ours}/{path}", cookies={"_token": "x"}).status_code == 401
        for path in ("%2e%2e/state/incidents.json", "%2Fetc%2Fhostname", "logs/%2e%2e", "%00"):
            assert admin.get(f"{ours}/lib/{path.replace('%2e%2e/', '..%2F')}").status_code in (
                401,
                404,
            ), path

        def accept(session, **headers):
            url = f"{ours}/lib/incidents/{incident}"
            return session.post(url, json={"state": "accepted"}, headers=headers).status_code

        own = {"X-Nightbench": "triage"}
        assert (accept(requests, **own), accept(reader, **own), accept(admin)) == (401, 403, 403)
        assert accept(admin, **own, Origin="https://elsewhere.example") == 403
        assert project.sql("SELECT state FROM incidents") == [("open",)]
        assert accept(admin, **own, Origin=address) == 204
        assert "accepted" in reader.get(f"{ours}/lib/incidents.html").text

        logs = "logs/dag_id=nightbench_other/*/task_id=local.measure/*/*.log"
        try:
            wait_until(
                lambda: any("| warming up" in log.read_text() for log in airflow.folder.glob(logs)),
                300,
            )
        finally:
            print(airflow.troubles())
        parts.append(psutil.Process(int(pid.read_text())))
    assert not list(other.home.runs.glob("*"))  # which the next night would report as a crash


@pytest.mark.slow
def test_only_its_owner_can_read_airflows_secrets(migrated):
    assert migrated.stat().st_mode & 0o077 == 0


def test_a_port_that_is_taken_is_named(project):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        with pytest.raises(NightbenchError, match=f"cannot listen on port {port}"):
            project.cli("up", "--port", port)
