"""Airflow's long-running parts: all of them on one machine, or one Celery worker of a fleet."""

import logging
import secrets
import socket
import subprocess
import time
from collections import Counter
from collections.abc import Callable, Mapping
from contextlib import ExitStack, suppress
from importlib.util import find_spec
from pathlib import Path

import requests
from filelock import Timeout

from nightbench.config import HUB_QUEUE, load_config
from nightbench.deploy.embedded import AIRFLOW, EmbeddedAirflow
from nightbench.home import save, write_whole
from nightbench.records import NightbenchError
from nightbench.tasks.delivery.last_config import default_home, recall
from nightbench.tasks.execution.container import end_containers
from nightbench.tasks.execution.gpu_lock import require_one_machine
from nightbench.tasks.execution.process import ending, running, tail

logger = logging.getLogger(__name__)

LOOPBACK = "127.0.0.1"
START_TIMEOUT_S = 300
# To connect, and to answer. A busy API server is slow, and still works.
HEALTH_TIMEOUT_S = (10, 60)
PARTS = ("metadatabase", "scheduler", "dag_processor")
# The hub's own tasks: a night, a backfill and the watchdog may coincide.
HUB_SLOTS = 3
# A GPU may be measuring while both a night and a backfill build for it.
SLOTS_PER_GPU = 3


def unhealthy(address: str) -> list[str]:
    """The parts of the Airflow at `address` that a night needs, and that do not work."""
    try:
        url = f"{address}/api/v2/monitor/health"
        health = requests.get(url, timeout=HEALTH_TIMEOUT_S, proxies={"all": ""}).json()
        return [part for part in PARTS if health[part]["status"] != "healthy"]
    except (requests.RequestException, KeyError, TypeError):
        return ["api_server"]


def serve(airflow: EmbeddedAirflow, port: int, ready: Callable[[str, Path], None]) -> None:
    """Run Airflow until interrupted. `ready` is called with its address and its password file."""
    configs = [load_config(path) for path, _ in airflow.projects]
    names = Counter(config.project for config in configs)
    if twice := [name for name, count in names.items() if count > 1]:
        raise NightbenchError(f"two configs have project = {twice[0]!r}: rename one")
    for config in configs:
        require_one_machine(config)
    homes = list(dict.fromkeys(home for _, home in airflow.projects))
    with ExitStack() as stack:
        for home in homes:
            try:
                stack.enter_context(home.lock("up").acquire(blocking=False))
            except Timeout:
                raise NightbenchError(f"an Airflow is already up for {home.root}") from None
        try:
            socket.create_server((LOOPBACK, port)).close()
        except OSError as error:
            raise NightbenchError(f"cannot listen on port {port} ({error}): try --port") from None
        airflow.prepare()
        address, passwords = f"http://{LOOPBACK}:{port}", airflow.folder / "passwords.json"
        if not passwords.exists():
            save(passwords, {"admin": secrets.token_urlsafe(18)})
        slots = HUB_SLOTS + SLOTS_PER_GPU * sum(len(config.workers) for config in configs)
        env = airflow.env() | {
            "AIRFLOW__API__BASE_URL": address,
            "AIRFLOW__CORE__EXECUTION_API_SERVER_URL": f"{address}/execution/",
            "AIRFLOW__CORE__PARALLELISM": str(slots),
            "AIRFLOW__CORE__SIMPLE_AUTH_MANAGER_PASSWORDS_FILE": str(passwords),
        }
        parts: dict[Path, subprocess.Popen[bytes]] = {}

        def start(name: str, *options: str) -> subprocess.Popen[bytes]:
            (log := airflow.folder / f"{name}.log").unlink(missing_ok=True)
            parts[log] = stack.enter_context(running([*AIRFLOW, name, *options], log, None, env))
            return parts[log]

        def wait_for(*wanted: str) -> None:
            deadline = time.monotonic() + START_TIMEOUT_S
            while waiting := [part for part in unhealthy(address) if part in wanted]:
                if time.monotonic() > deadline:
                    cause = f"Airflow's {waiting[0]} did not start: see {airflow.folder}"
                    raise NightbenchError(cause)
                _watch(parts)

        # Not `standalone`, whose log servers listen on every interface.
        start("api-server", "--host", LOOPBACK, "--port", str(port))
        start("dag-processor")
        wait_for("api_server")  # A task that starts before it answers fails.
        for config, (_, home) in zip(configs, airflow.projects, strict=True):
            stack.callback(end_containers, config, home)
        stack.callback(_kill_with_tasks, start("scheduler", "--skip-serve-logs"))
        wait_for("api_server", *PARTS)
        for home in homes:
            address_file = EmbeddedAirflow(airflow.config_path, home).address_file
            write_whole(address_file, address.encode())
            stack.callback(address_file.unlink, missing_ok=True)
        ready(address, passwords)
        while True:
            _watch(parts)


def _kill_with_tasks(scheduler: subprocess.Popen[bytes]) -> None:
    """A task outlives SIGTERM. Parents go first, or one would store its suite's end as a crash."""
    import psutil  # which comes with Airflow

    with suppress(psutil.NoSuchProcess):
        parent = psutil.Process(scheduler.pid)
        for process in (parent, *parent.children(recursive=True)):
            with suppress(psutil.NoSuchProcess):
                process.kill()


def _watch(parts: Mapping[Path, subprocess.Popen[bytes]]) -> None:
    time.sleep(1)
    for log, process in parts.items():
        if (status := process.poll()) is not None:
            raise NightbenchError(f"Airflow's {log.stem} {ending(status, 0)}:\n{tail(log)}")


def celery_worker(path: Path, host: str | None) -> list[str]:
    """The command that serves a host's GPUs or, with no host, the hub's own tasks."""
    if not (find_spec("airflow") and find_spec("celery")):
        raise NightbenchError("this needs Airflow and Celery: pip install 'nightbench[fleet]'")
    try:
        config = load_config(path)
    except NightbenchError as error:
        if host or not recall(path, default_home(path)):
            raise
        logger.warning("Starting so that the watchdog can send this error: %s", error)
        return _celery("hub", {HUB_QUEUE}, HUB_SLOTS)
    gpus = [name for name, worker in config.workers.items() if worker.host == host]
    if host and not gpus:
        known = ", ".join(config.hosts) or "none"
        raise NightbenchError(f"no worker has host = {host!r} (the config's hosts: {known})")
    queues = {config.queue_of(name) for name in gpus} if host else {HUB_QUEUE}
    return _celery(host or "hub", queues, SLOTS_PER_GPU * len(gpus) + (0 if host else HUB_SLOTS))


def _celery(name: str, queues: set[str], slots: int) -> list[str]:
    options = [f"--queues={','.join(sorted(queues))}", f"--concurrency={slots}"]
    options += [f"--celery-hostname=celery@{name}", "--skip-serve-logs"]
    return [*AIRFLOW, "celery", "worker", *options]
