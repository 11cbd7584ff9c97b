"""What this machine lacks for a night, and how to fix it. No check measures or sends anything."""

import json
import os
import shutil
import subprocess
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from importlib.util import find_spec
from pathlib import Path

from nightbench.config import Config
from nightbench.deploy.embedded import AIRFLOW, EmbeddedAirflow, pools
from nightbench.deploy.serving import unhealthy
from nightbench.home import Home
from nightbench.records import NightbenchError
from nightbench.records.environments import DEFAULT, split_suite
from nightbench.records.least_versions import require
from nightbench.tasks.delivery.smtp import MailServer, describe
from nightbench.tasks.execution.engine import Engine, NoEngine, find_engine
from nightbench.tasks.execution.gpu_request import gpu_options
from nightbench.tasks.execution.mirror import Mirror, git
from nightbench.tasks.execution.packages.environment import Environment
from nightbench.tasks.execution.process import tail
from nightbench.tasks.execution.runtime import Command
from nightbench.tasks.execution.suite_runner import draft_folder
from nightbench.tasks.execution.suites import kind_of
from nightbench.tasks.transfer.storage import Storage

TIMEOUT_S = 120
LEAST_FREE_GB = 2
WITHOUT_CONFIG = {"project": "any", "suites": {"nn": {"kind": "nn"}}, "workers": {"gpu0": {}}}


@dataclass(frozen=True)
class Diagnosis:
    check: str
    state: str  # ok, problem or skipped
    detail: str
    mend: str = ""  # how to fix it. Scripts read the output column by this name


class Skipped(Exception):
    """The check does not apply here."""


def examine(config: Config | None, home: Home, host: str | None) -> Iterator[Diagnosis]:
    checks: list[tuple[str, Callable[[], str], str]] = [
        ("git", lambda: git(Path("/"), "--version"), "Install git."),
        ("disk", partial(_disk, home), "Free some space, or choose another folder with --home."),
    ]
    if config is None:
        yield Diagnosis("config", "skipped", "there is none: `nightbench init` writes one")
        config = Config.model_validate(WITHOUT_CONFIG)
    if host and host not in config.hosts:
        raise NightbenchError(f"no worker has host = {host!r}")
    ours = [name for name, worker in config.workers.items() if worker.host == host]
    for name in config.all_repositories:
        fix = "Check its url, and that this user has its token or SSH key."
        checks.append((f"repository {name}", partial(_repository, config, home, name), fix))
    fix = 'Start Docker and join the group docker, install Podman, or set runtime.kind = "host".'
    checks.append(("engine", partial(_engine, config, bool(ours)), fix))
    for name in ours:
        fix = (
            "Install NVIDIA's driver and, for containers, its Container Toolkit, whose CDI spec "
            "must be written again after a driver's upgrade. Check `gpu` against `nvidia-smi -L`, "
            'or set device = "cpu".'
        )
        checks.append((f"worker {name}", partial(_device, config, home, name), fix))
        fix = (
            "Mend that environment's Python, packages or index. Headers and a compiler come with "
            "python3-dev and build-essential."
        )
        checks.append((f"toolchain of {name}", partial(_toolchain, config, home, name), fix))
    checks += [
        (
            "storage",
            partial(_storage, config, home),
            "Check storage.url and, for S3, AWS_ENDPOINT_URL, AWS_ACCESS_KEY_ID, "
            "AWS_SECRET_ACCESS_KEY and that s3fs is installed.",
        ),
        (
            "mail",
            partial(_mail, config, host),
            "Check to, sender, smtp_host, smtp_port, smtp_security, NIGHTBENCH_SMTP_USER and "
            "NIGHTBENCH_SMTP_PASSWORD.",
        ),
        (
            "airflow",
            partial(_airflow, home),
            "Start it with `nightbench up` or Compose. Its logs say why a part has stopped.",
        ),
        (
            "pools",
            partial(_pools, config, host),
            "nightbench pools > pools.json && airflow pools import pools.json",
        ),
    ]
    for name, check, fix in checks:
        try:
            yield Diagnosis(name, "ok", check())
        except Skipped as reason:
            yield Diagnosis(name, "skipped", str(reason))
        except (NightbenchError, OSError, UnicodeError, subprocess.SubprocessError) as error:
            yield Diagnosis(name, "problem", str(error), fix)


def _disk(home: Home) -> str:
    folder = next(each for each in (home.root, *home.root.parents) if each.exists())
    if not (folder.is_dir() and os.access(folder, os.W_OK)):
        raise NightbenchError(f"{folder} is not a folder that this user can write")
    free = f"{shutil.disk_usage(folder).free / 1e9:.0f} GB free for {home.root}"
    if shutil.disk_usage(folder).free < LEAST_FREE_GB * 1e9:
        raise NightbenchError(f"only {free}")
    return free


def _repository(config: Config, home: Home, name: str) -> str:
    mirror = Mirror.of(config, home, name)
    mirror.reach()
    return mirror.url


def _engine(config: Config, has_workers: bool) -> str:
    if config.runtime.kind == "host" or not has_workers:
        raise Skipped("nothing is measured in a container here")
    engine = find_engine(config.runtime.engine)
    return f"{engine.name} {engine.version}{', rootless' if engine.rootless else ''}"


def _needed_engine(config: Config) -> Engine:
    try:
        return find_engine(config.runtime.engine)
    except NoEngine:
        raise Skipped("it needs the engine") from None


def _gpu_request(config: Config, name: str) -> str:
    """The option with which a container asks for the worker's GPU, if it does."""
    if config.runtime.kind == "host":
        return ""
    engine, worker = _needed_engine(config), config.workers[name]
    return gpu_options(engine, worker.gpu)[0] if worker.device == "cuda" else ""


def _device(config: Config, home: Home, name: str) -> str:
    """The device's name as a measurement sees it. For a container, this builds the image."""
    request = _gpu_request(config, name)  # It may fail, which is better before a long build.
    how = f" (asked for with {request})" if request else ""
    try:
        said = _ask_harness(Environment(config, home, DEFAULT), name, (), "machine")
    except NightbenchError as error:
        raise NightbenchError(f"{error}{how}") from None
    return f"{json.loads(said.splitlines()[-1])['device']}{how}"


def _toolchain(config: Config, home: Home, name: str) -> str:
    try:
        _gpu_request(config, name)
    except NightbenchError:
        raise Skipped("it needs the worker's GPU") from None
    by_environment, problems = defaultdict(list), []
    for suite in config.suites_of(name):
        by_environment[split_suite(suite)[1]].append(config.suites[suite])
    for place, suites in by_environment.items():
        environment = Environment(config, home, place)
        needs = sorted({each for suite in suites for each in kind_of(suite).needs})
        try:
            require(environment.at({}).inventory.versions if needs else {})
            _ask_harness(environment, name, needs, "toolchain", *(each.kind for each in suites))
        except NightbenchError as error:
            cause = str(error).removeprefix(f"environments.{place}: ")
            problems.append(f"in the environment {place}: {cause}")
    if problems:
        raise NightbenchError("\n".join(problems))
    return "nothing is missing for its frameworks and suites"


def _ask_harness(
    environment: Environment, name: str, needs: Sequence[str], module: str, *arguments: str
) -> bytes:
    """What a module of harness/environment prints, in the runtime, about a worker's device."""
    worker, runtime, home = environment.config.workers[name], environment.runtime, environment.home
    layers = environment.for_device({}, needs, worker.device).layers
    with draft_folder(home) as folder:
        command = Command(
            command=[
                runtime.python,
                "-P",
                "-m",
                f"nightbench.harness.environment.{module}",
                worker.device,
                *arguments,
            ],
            cwd=folder,
            env={"PYTHONPATH": os.pathsep.join(map(str, [runtime.harness_path, *layers]))},
            folders=[folder],
            read_only=layers,
            log=folder / "machine.log",
            timeout_s=TIMEOUT_S,
            worker=worker,
        )
        status = runtime.run(command)
        if status != 0:
            raise NightbenchError(tail(command.log) or "it does not answer")
        return command.log.read_bytes()


def _storage(config: Config, home: Home) -> str:
    if config.storage:
        Storage(config, home).check_access()
        return f"wrote, read and deleted a file in {config.storage.url}"
    if config.hosts:
        raise Skipped("none is set, so every host must see the same home folder")
    raise Skipped("one machine needs none")


def _mail(config: Config, host: str | None) -> str:
    if host:
        raise Skipped("the hub sends the email")
    if not (server := MailServer.of(config.alerts)):
        raise Skipped("no smtp_host is set, so emails stay in outbox/")
    if refusals := server.check_envelope():
        raise NightbenchError(f"{server.host} refuses {describe(refusals)}")
    login = f"{server.user}'s login, " if server.user else ""
    return f"{server.host} accepts {login}the sender and every recipient"


def _airflow(home: Home) -> str:
    own = EmbeddedAirflow(Path(), home).address_file
    address = (
        os.environ.get("AIRFLOW__CORE__EXECUTION_API_SERVER_URL", "").partition("/execution")[0]
        or os.environ.get("AIRFLOW__API__BASE_URL")
        or (own.exists() and own.read_text())
    )
    if not address:
        start = "`nightbench up`" if find_spec("airflow") else "the airflow extra"
        raise Skipped(f"none is up, so nothing is scheduled: see {start}")
    if down := unhealthy(address.rstrip("/")):
        raise NightbenchError(f"not working at {address}: {', '.join(down)}")
    return f"healthy at {address}"


def _pools(config: Config, host: str | None) -> str:
    if host or not ("AIRFLOW_HOME" in os.environ and find_spec("airflow")):
        raise Skipped("AIRFLOW_HOME does not point to an Airflow database on this machine")
    command = [*AIRFLOW, "pools", "list", "--output=json"]
    listed = subprocess.run(command, capture_output=True, text=True, timeout=TIMEOUT_S)
    if listed.returncode:
        raise NightbenchError(listed.stderr.strip().rpartition("\n")[2])
    slots = {
        pool["pool"]: int(pool["slots"]) for pool in json.loads(listed.stdout.splitlines()[-1])
    }
    if wrong := [name for name, pool in pools(config).items() if slots.get(name) != pool["slots"]]:
        raise NightbenchError(
            f"these pools are missing, or do not have one slot for each GPU: {', '.join(wrong)}"
        )
    return "one slot for each GPU"
