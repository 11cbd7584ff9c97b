"""The compose deployment on a real engine: a hub, two GPU hosts, and a git server with a login."""

import base64
import json
import os
import secrets
import shutil
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from ipaddress import ip_network

import fsspec
import requests

from nightbench.harness.environment.machine import describe
from scenes import BASE_IMAGE, ROOT, Repository, docker, free_port, parse_email, wait_until

AIRFLOW_IMAGE = "nightbench-test-airflow"
CASES = [f"op{n}" for n in range(16)]
NEVER = "0 0 29 2 *"
SERVICES_WITH_PORTS = ("API", "REDIS", "STORAGE", "MAIL")

CONFIG = """
project = "lib"
[repository]
url = "http://bot:${{GIT_TOKEN}}@{git}/lib/.git"
ref = "main"
[runtime]
kind = "container"
base_image = "{base}"
apt = []
cuda = ""
pip = []
build_network = "host"
[storage]
url = "s3://nightbench"
[suites.ops]
kind = "command"
command = "python3 bench.py"
cases = {cases}
shard = true
{workers}
[alerts]
to = "team@example.com"
smtp_host = "mail"
smtp_port = 1025
smtp_security = "none"
[schedule]
cron = "{cron}"
retries = {retries}
retry_delay_s = 4
"""
WORKER = '[workers.{0}]\ndevice = "cpu"\nmodel = "epyc"\nhost = "rack-{0}"\n'

# It tells all that it can see, and can be made to wait in mid-suite.
BENCH = """
import json, os, pathlib, random, time
print(os.environ, open(".git/config").read())
times = json.load(open("times.json"))
cases = os.environ["NIGHTBENCH_CASES"].splitlines()
# A rerun has fewer cases, and the trial of a patch has other times.
waits = pathlib.Path("pause").read_text() == json.dumps(times) and len(cases) > 3
with open(os.environ["NIGHTBENCH_RESULTS"], "w") as out:
    for case in cases:
        row = {"status": times[case], "reason": "planted"}
        if not isinstance(times[case], str):
            row = {"samples_us": [times[case] * random.uniform(0.999, 1.001) for _ in range(5)]}
        print(json.dumps({"case": case, **row}), file=out, flush=True)
        while waits and not os.path.exists("resumed"):
            pathlib.Path("paused").touch()
            time.sleep(0.2)
"""

# Airflow waits minutes before it gives a task up.
IMPATIENT = {
    "AIRFLOW__SCHEDULER__TASK_INSTANCE_HEARTBEAT_TIMEOUT": 30,
    "AIRFLOW__SCHEDULER__TASK_QUEUED_TIMEOUT": 40,
    "AIRFLOW__SCHEDULER__TASK_QUEUED_TIMEOUT_CHECK_INTERVAL": 5,
    "AIRFLOW__SCHEDULER__NUM_STUCK_IN_QUEUED_RETRIES": 1,
    "AIRFLOW__WORKERS__EXECUTION_API_RETRY_WAIT_MAX": 3,
    "AWS_MAX_ATTEMPTS": 1,
    # Parsing costs seconds of the same two cores, and the tests ask for it when they need it.
    "AIRFLOW__DAG_PROCESSOR__MIN_FILE_PROCESS_INTERVAL": 600,
    # On a starved machine, a part that works may go without a heartbeat for Airflow's 30 s.
    "AIRFLOW__DAG_PROCESSOR__HEALTH_CHECK_THRESHOLD": 600,
}


class GitServer(SimpleHTTPRequestHandler):
    def do_GET(self):
        if self.headers["Authorization"] == self.server.login:
            return super().do_GET()
        self.send_response(401)
        self.send_header("WWW-Authenticate", "Basic")
        return self.end_headers()

    def log_message(self, *_):
        pass


def compose_command():
    return (
        ["docker", "compose"]
        if docker("compose", "version").returncode == 0
        else ["docker-compose"]
    )


class Fleet:
    def __init__(self, folder, workers="ab"):
        self.folder, self.workers = folder, list(workers)
        self.name = f"nightbench-test-{secrets.token_hex(3)}"
        self.project = folder / "project"
        self.secrets = {"GIT_TOKEN": secrets.token_hex(12), "PLANTED_KEY": secrets.token_hex(12)}
        # The hosts are containers on the engine's own bridge, and this is the hub's address there.
        [bridge] = json.loads(docker("network", "inspect", "bridge").stdout)
        subnet = bridge["IPAM"]["Config"][0]
        self.address = subnet.get("Gateway") or str(ip_network(subnet["Subnet"])[1])
        self.ports = {f"{name}_PORT": free_port(self.address) for name in SERVICES_WITH_PORTS}
        self.repository = Repository(folder / "lib")
        self.times = dict.fromkeys(CASES, 10)
        self.git = ThreadingHTTPServer((self.address, 0), partial(GitServer, directory=folder))
        login = base64.b64encode(f"bot:{self.secrets['GIT_TOKEN']}".encode()).decode()
        self.git.login = f"Basic {login}"
        threading.Thread(target=self.git.serve_forever, daemon=True).start()

    def configure(self, cron=NEVER, retries=8):
        self.project.mkdir(mode=0o755, exist_ok=True)
        text = CONFIG.format(
            git=f"{self.address}:{self.git.server_port}",
            base=BASE_IMAGE,
            cases=json.dumps(CASES),
            workers="".join(map(WORKER.format, self.workers)),
            cron=cron,
            retries=retries,
        )
        (self.project / "draft").write_text(text)
        (self.project / "draft").replace(self.project / "nightbench.toml")

    def reconfigure(self, **settings):
        """Has Airflow parse the new config now, and not at its next interval."""
        self.configure(**settings)
        # As a project's first schedule, it starts a night that has only just become due.
        self.compose(
            "hub", "exec", "-T", "keeper", "rm", "/var/lib/nightbench/state/schedule-lib.json"
        )
        dag = self.api("GET", "/nightbench_lib")
        url = f"{self.api_url}/api/v2/parseDagFile/{dag['file_token']}"
        requests.put(url, headers={"Authorization": f"Bearer {self.token}"}).raise_for_status()
        parsed = dag["last_parsed_time"]
        wait_until(
            lambda: self.api("GET", "/nightbench_lib")["last_parsed_time"] != parsed, pause=1
        )

    def up(self):
        build = ["--network=host", f"--build-arg=BASE_IMAGE={BASE_IMAGE}", f"-t={AIRFLOW_IMAGE}"]
        built = docker("build", *build, "-f", ROOT / "docker/airflow.Dockerfile", ROOT)
        assert built.returncode == 0, built.stdout + built.stderr
        self.configure()
        shutil.copytree(ROOT / "docker", self.folder / "docker", ignore=lambda *_: [".env"])
        script = self.folder / "docker/new-fleet.sh"
        subprocess.run([script, self.project, self.address], check=True)
        self.settings = dict(
            line.split("=", 1)
            for line in (self.folder / "docker/hub/.env").read_text().splitlines()
        )
        self.endpoint = f"http://{self.address}:{self.ports['STORAGE_PORT']}"
        images = {
            f"{name}_IMAGE": image
            for name in ("POSTGRES", "REDIS", "STORAGE", "MAIL")
            if (image := os.environ.get(f"NIGHTBENCH_TEST_{name}_IMAGE"))
        }
        both = self.secrets | self.ports | IMPATIENT | images | {"AIRFLOW_IMAGE": AIRFLOW_IMAGE}
        hosts = {"WORKER_NETWORK": "bridge", "AWS_ENDPOINT_URL": self.endpoint}
        for part, more in (("hub", both), ("gpu-host", both | hosts)):
            with (self.folder / "docker" / part / ".env").open("a") as file:
                file.writelines(f"{key}={value}\n" for key, value in more.items())
        start = ("up", "--no-build", "--wait", "--wait-timeout=600")
        self.compose("hub", *start)
        with ThreadPoolExecutor() as pool:
            list(pool.map(lambda worker: self.compose(worker, *start), self.workers))
        login = {"username": "admin", "password": self.settings["ADMIN_PASSWORD"]}
        self.api_url = f"http://{self.address}:{self.ports['API_PORT']}"
        self.token = requests.post(f"{self.api_url}/auth/token", json=login).json()["access_token"]
        wait_until(lambda: self.api("GET", "")["total_entries"] == 4, pause=1)

    def down(self):
        self.git.shutdown()
        for part in (*self.workers, "hub"):
            logs = self.compose(part, "logs", "--no-color", check=False)
            (self.folder / f"{part}.log").write_text(logs)
            self.compose(part, "down", "--volumes", "--timeout=1", check=False)

    def compose(self, part, *arguments, check=True):
        """`part` is "hub" or a worker."""
        env = {"PATH": os.environ["PATH"], "HOME": os.environ.get("HOME", "/")}
        if part != "hub":
            env["NIGHTBENCH_HOST"] = f"rack-{part}"
            env["WORKER_HOME"] = str(self.home_of(part))
            env["NIGHTBENCH_LOCKS"] = str(self.folder / part / "locks")
            # A copy of its own, as another host would have.
            env["PROJECT_FOLDER"] = str(self.folder / part / "project")
            if arguments[0] == "up":
                shutil.copytree(self.project, env["PROJECT_FOLDER"], dirs_exist_ok=True)
        command = [*compose_command(), f"--project-name={self.name}-{part}", *arguments]
        folder = self.folder / "docker" / ("hub" if part == "hub" else "gpu-host")
        done = subprocess.run(command, cwd=folder, env=env, capture_output=True, text=True)
        assert not (check and done.returncode), done.stdout + done.stderr
        return done.stdout

    def container(self, part, service="worker"):
        return f"{self.name}-{part}-{service}-1"

    def home_of(self, worker):
        return self.folder / worker / "home"

    def keeper(self, *arguments):
        return self.compose("hub", "exec", "-T", "keeper", "nightbench", *arguments)

    def sql(self, query):
        rows = json.loads(self.keeper("sql", query, "--format=json"))
        return [tuple(row.values()) for row in rows]

    def commit(self, pause=False, **times):
        self.times |= times
        text = json.dumps(self.times)
        files = {"bench.py": BENCH, "times.json": text, "pause": text * pause}
        sha = self.repository.commit(files | {"notes": secrets.token_hex(8)})
        self.repository.git("update-server-info")
        return sha

    def import_history(self, nights=8):
        lines = ["case,commit,timestamp,value,unit,project,suite,device"]
        device = json.dumps(describe("cpu").device)
        for night in range(1, nights + 1):
            sha, value = self.commit(), 10 + night % 3 / 100
            lines += [
                f"{case},{sha},2025-01-{night:02},{value},us,lib,ops,{device}" for case in CASES
            ]
        (self.project / "history.csv").write_text("\n".join(lines))
        self.keeper("import", "/project/history.csv")

    def api(self, method, path, **body):
        answer = requests.request(
            method,
            f"{self.api_url}/api/v2/dags{path}",
            json=body or None,
            headers={"Authorization": f"Bearer {self.token}"},
            timeout=120,
        )
        assert answer.ok, answer.text
        return answer.json()

    def trigger(self, dag="nightbench_lib", **conf):
        run = self.api("POST", f"/{dag}/dagRuns", logical_date=None, conf=conf)
        return f"/{dag}/dagRuns/{run['dag_run_id']}"

    def tasks(self, run):
        found = self.api("GET", f"{run}/taskInstances")["task_instances"]
        return {each["task_id"]: each for each in found}

    def wait_for(self, run, task, *states):
        wait_until(lambda: self.tasks(run).get(task, {}).get("state") in states, 600, pause=1)

    def has_failed_once(self, run, task):
        found = self.tasks(run).get(task, {})
        return found.get("state") == "up_for_retry" or found.get("try_number", 0) > 1

    def finish(self, run):
        """The state in which the DAG run ends."""
        wait_until(lambda: self.api("GET", run)["state"] in ("success", "failed"), 900, pause=1)
        return self.api("GET", run)["state"]

    def clear(self, run, task, downstream=False):
        dag, _, run_id = run.partition("/dagRuns/")
        options = {"dry_run": False, "only_failed": False, "include_downstream": downstream}
        self.api("POST", f"{dag}/clearTaskInstances", dag_run_id=run_id, task_ids=[task], **options)

    def paused(self, worker):
        """Waits until the worker is in mid-suite. Returns what lets it go on."""

        def waiting():
            marks = self.home_of(worker).glob("cache/builds/*/trees/main/paused")
            return [mark for mark in marks if not mark.with_name("resumed").exists()]

        return wait_until(waiting, 600)[0].with_name("resumed").touch

    def emails(self):
        mail = f"http://127.0.0.1:{self.ports['MAIL_PORT']}/api/v1"
        found = requests.get(f"{mail}/messages").json()["messages"]
        raws = (requests.get(f"{mail}/message/{each['ID']}/raw") for each in reversed(found))
        return [parse_email(raw.content) for raw in raws]

    def bucket(self):
        return fsspec.filesystem(
            "s3",
            key=self.settings["AWS_ACCESS_KEY_ID"],
            secret=self.settings["AWS_SECRET_ACCESS_KEY"],
            endpoint_url=self.endpoint,
            use_listings_cache=False,
        )
