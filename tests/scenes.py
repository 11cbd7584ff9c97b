"""Real repositories and projects for tests to play scenarios on."""

import contextlib
import copy
import csv
import email
import email.policy
import hashlib
import io
import json
import logging
import os
import shlex
import shutil
import signal
import socket
import subprocess
import sys
import textwrap
import time
from datetime import UTC, date, datetime, timedelta
from pathlib import Path

import psutil
import pytest
from typer.testing import CliRunner

from nightbench.cli import app, main
from nightbench.config import load_config
from nightbench.home import Home
from nightbench.warehouse.queries.user_sql import ask

ROOT = Path(__file__).parent.parent
NIGHTBENCH = str(Path(sys.executable).with_name("nightbench"))
BASE_IMAGE = os.environ.get("NIGHTBENCH_TEST_BASE_IMAGE", "debian:trixie-slim")
CLAIMED_PORTS = []

# The suite of a Project reports the times that its commit declares, so no test is timed.
CONFIG = """
project = "lib"
[repository]
url = "lib"
ref = "main"
[suites.ops]
kind = "command"
command = "python3 -S bench.py"
[workers.local]
device = "cpu"
"""

PYTHON_SUITE = CONFIG.replace('kind = "command"', 'kind = "python"').replace(
    'command = "python3 -S bench.py"', 'path = "cases.py"'
)

# It runs thousands of times, and importing site (hence -S), json and random would triple its cost.
BENCH = """
import os
from _json import encode_basestring as quoted

def read(path):
    return eval(open(path).read(), dict(true=True, false=False, null=None, NaN=float("nan")))

wanted = os.environ.get("NIGHTBENCH_CASES", "").splitlines()
with open(os.environ["NIGHTBENCH_RESULTS"], "w") as out:
    for case, time in read("times.json").items():
        if wanted and case not in wanted:
            continue
        # Weather is what no commit holds: a list of factors or statuses, one for each process.
        forecast = read(WEATHER) if os.path.exists(WEATHER) else {}
        here = forecast and os.path.exists("notes") and forecast.get(case + open("notes").read())
        if ahead := here or forecast.get(case):
            now = ahead.pop(0)
            open(WEATHER, "w").write(repr(forecast))
            time = now if isinstance(now, (str, dict)) else time * now
        if isinstance(time, str):
            time = {"status": time, "reason": f"{case} is {time}"}
        if isinstance(time, dict):
            import json
            print(json.dumps({"case": case, **time}), file=out)
        else:
            # The extremes are fixed, so that equal times give equal frames to validate.
            noise = [-1, 1, *(byte / 127.5 - 1 for byte in os.urandom(3))]
            samples = [time * (1 + 0.001 * each) for each in noise]
            print(f'{{"case": {quoted(case)}, "samples_us": {samples}}}', file=out)
"""


class Repository:
    def __init__(self, path):
        self.path = path
        path.mkdir(parents=True)
        self.git("init", "--quiet", "--initial-branch=main")

    @classmethod
    def at(cls, path):
        """One that exists already."""
        repository = cls.__new__(cls)
        repository.path = path
        return repository

    def git(self, *arguments):
        identity = ["-c", "user.name=Test Author", "-c", "user.email=author@example.com"]
        settings = ["-c", "protocol.file.allow=always", "-c", "maintenance.auto=false"]
        command = ["git", *identity, *settings, *arguments]
        return subprocess.check_output(command, cwd=self.path, text=True).strip()

    def commit(self, files=None, message="A change"):
        for name, content in (files or {"notes": os.urandom(8).hex()}).items():
            (self.path / name).parent.mkdir(parents=True, exist_ok=True)
            (self.path / name).write_text(textwrap.dedent(content))
        self.git("add", ".")
        self.git("commit", "--quiet", "--allow-empty", "--message", message)
        return self.git("rev-parse", "HEAD")


class Project:
    def __init__(self, path):
        self.path = path
        self.prepared = None
        self.home = Home(path / ".nightbench")
        self.config_path = path / "nightbench.toml"
        self.repository = Repository(path / "lib")
        self.times = {"add": 10, "mul": 20}
        self.first = self.repository.commit(
            {
                "bench.py": f"WEATHER = {str(path / 'weather')!r}" + BENCH,
                "times.json": json.dumps(self.times),
            }
        )
        self.configure()

    @property
    def config(self):
        return load_config(self.config_path)

    def configure(self, more="", base=CONFIG):
        self.config_path.write_text(textwrap.dedent(base) + textwrap.dedent(more))

    def commit(self, message="A change", **times):
        """A time of None removes the case, a string is its status, and a dict its whole result."""
        self.times = {k: v for k, v in (self.times | times).items() if v is not None}
        files = {"times.json": json.dumps(self.times), "notes": os.urandom(8).hex()}
        return self.repository.commit(files, message)

    def weather(self, **forecast):
        (self.path / "weather").write_text(json.dumps(forecast))

    def weather_since(self, start, **forecast):
        """For the first process at each commit from `start` on, in whichever order they run."""
        commits = self.repository.git("rev-list", "--reverse", f"{start}~..main").split()
        notes = [self.repository.git("show", f"{sha}:notes") for sha in commits]
        each = ((case, zip(notes, times, strict=False)) for case, times in forecast.items())
        self.weather(**{case + note: [time] for case, pairs in each for note, time in pairs})

    def cli(self, *arguments):
        """In this process, which is quick. A NightbenchError is raised, not printed."""
        env = {"NIGHTBENCH_HOME": str(self.home.root), "NIGHTBENCH_CONFIG": str(self.config_path)}
        return CliRunner().invoke(app, list(map(str, arguments)), env=env, catch_exceptions=False)

    def shell(self, *arguments, **options):
        return shell(*arguments, cwd=self.path, **options)

    def nights(self, count):
        """Commit and run `count` times, with nothing to report. A new project gets a copy."""
        if self.prepared and self.prepared.is_untouched():
            self.prepared.restore(count)
            return
        for _ in range(count):
            self.commit()
            assert self.cli("run", "--no-report").exit_code == 0

    def sql(self, query):
        return rows(self.home, query)

    def emails(self):
        paths = sorted(self.home.outbox.rglob("*.eml"), key=lambda path: path.stat().st_mtime_ns)
        return [parse_email(path.read_bytes()) for path in paths]


class PreparedProject:
    """A new project, and its state after each of its first quiet nights, made once and copied.

    A home folder holds absolute paths, so every copy is used at the same path, one at a time.
    """

    def __init__(self, folder):
        self.path = folder / "a project"
        self.original = Project(self.path)
        self.new_files = self._files()
        self.states = [self.path.rename(folder / "0")]

    def _files(self):
        return {path: path.is_file() and path.read_bytes() for path in self.path.rglob("*")}

    def is_untouched(self):
        return not self.original.home.root.exists() and self._files() == self.new_files

    def new(self):
        self.restore(0)
        project = copy.deepcopy(self.original)
        project.prepared = self
        return project

    def restore(self, nights):
        shutil.rmtree(self.path, ignore_errors=True)
        shutil.copytree(self.states[: nights + 1][-1], self.path, symlinks=True)
        for number in range(len(self.states), nights + 1):
            self.original.nights(1)
            state = self.path.with_name(str(number))
            self.states.append(shutil.copytree(self.path, state, symlinks=True))


def files_of(folder):
    """All that would show that something wrote there."""
    paths = [folder, *folder.rglob("*")]
    return {p: (p.lstat().st_mtime_ns, p.is_file() and p.read_bytes()) for p in paths}


def sha(night):
    return hashlib.sha1(b"%d" % night).hexdigest()


def history_csv(path, series, first=0, **columns):
    """`series` gives each case its values, one a night. None is a gap."""
    with path.open("w", newline="") as file:
        writer = csv.writer(file)
        writer.writerow(["case", "commit", "timestamp", "value", "unit", *columns])
        for case, values in series.items():
            for night, value in enumerate(values, first):
                when = date(2026, 1, 1) + timedelta(night)
                if value is not None:
                    writer.writerow([case, sha(night), when, value, "us", *columns.values()])
    return path


def shell(*arguments, **options):
    command = [NIGHTBENCH, *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, timeout=600, **options)


def call_main(*arguments, cwd):
    """As `shell`, but in this process, which saves importing the libraries again."""
    logger, stdout, stderr = logging.getLogger("nightbench"), io.StringIO(), io.StringIO()
    with pytest.MonkeyPatch.context() as patch, pytest.raises(SystemExit) as ended:
        patch.chdir(cwd)
        patch.setattr(sys, "argv", [NIGHTBENCH, *map(str, arguments)])
        patch.setattr(sys, "stdout", stdout)
        patch.setattr(sys, "stderr", stderr)
        patch.setattr(signal, "signal", lambda *_: None)
        for name in ("handlers", "propagate"):
            patch.setattr(logger, name, getattr(logger, name))
        level = logger.level
        try:
            main()
        finally:
            logger.setLevel(level)
    status = ended.value.code or 0
    return subprocess.CompletedProcess(arguments, status, stdout.getvalue(), stderr.getvalue())


def rows(home, query):
    return [tuple(row.values()) for row in ask(home, query).to_pylist()]


def parse_email(content):
    return email.message_from_bytes(content, policy=email.policy.default)


def body(message, kind="plain"):
    return message.get_body((kind,)).get_content()


def reproduce(project):
    """Run the command that the latest email gives."""
    line = body(project.emails()[-1]).partition("To reproduce: nightbench ")[2].splitlines()[0]
    return project.cli(*shlex.split(line))


def cron_just_due():
    """Airflow starts a new schedule's night at once if its time has only just passed."""
    now = datetime.now(UTC)
    return f"{now.minute} {now.hour} * * *"


def wait_until(condition, seconds=120, pause=0.1):
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, "gave up waiting"
        time.sleep(pause)
    return value


def free_port(address="127.0.0.1"):
    """A port that nothing else in the test run will be given, even before its server listens.

    It lies below the ports that the kernel hands out, and a lock holds it until this process ends.
    """
    for port in range(20_000, 32_768):
        with contextlib.ExitStack() as stack, contextlib.suppress(OSError):
            claim = stack.enter_context(socket.socket(socket.AF_UNIX))
            claim.bind(f"\0nightbench-test-port-{port}")
            socket.create_server((address, port)).close()
            CLAIMED_PORTS.append(stack.pop_all())
            return port
    raise OSError(f"no port is free on {address}")


def alive(process):
    try:
        return process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def without(tool, reason):
    """Skips the test, unless this machine is meant to have the tool."""
    required = os.environ.get(f"NIGHTBENCH_TEST_{tool}") == "required"
    (pytest.fail if required else pytest.skip)(reason)


def docker(*arguments):
    return subprocess.run(["docker", *map(str, arguments)], capture_output=True, text=True)


def require_base_image():
    if docker("image", "inspect", BASE_IMAGE).returncode and docker("pull", BASE_IMAGE).returncode:
        without(
            "DOCKER",
            f"{BASE_IMAGE} cannot be pulled: make one with docker/base-image.sh, "
            "and name it in NIGHTBENCH_TEST_BASE_IMAGE",
        )
