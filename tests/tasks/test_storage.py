"""A hub and a GPU host with a home folder each, and a folder as the storage between them."""

import json
import shutil
from contextlib import suppress

import fsspec
import pytest
import requests

from nightbench.home import Home
from nightbench.records import NightbenchError
from nightbench.tasks.execution.process import running
from nightbench.tasks.load import load_night
from nightbench.tasks.measure import run_suite
from nightbench.tasks.pin import new_night_id, pin
from nightbench.tasks.transfer.storage import Storage
from nightbench.tasks.transfer.sync import receive_night, send_night
from scenes import free_port, wait_until, without

STORAGE = "[storage]\nurl = 'bucket'\n"
OLD_NIGHTS = ("20200101T020000-aaaaaa", "20200102T020000-aaaaaa")
CASES = """
from nightbench import case

@case(inputs=lambda rng: [rng.standard_normal(8)], reference=abs, backends=["numpy"])
def size(x):
    return abs(x)
"""


class Pair:
    def __init__(self, project):
        self.project, self.host = project, Home(project.path / "host")
        self.bucket = project.path / "bucket"
        project.configure(STORAGE)

    def begin(self):
        night = pin(self.project.config, self.project.home, new_night_id())
        send_night(self.project.config, self.project.home, night)
        return night

    def measure(self, night, suite="ops"):
        return run_suite(
            receive_night(self.project.config, self.host, night.night_id, "local"), suite
        )

    def send(self):
        Storage(self.project.config, self.host).send_runs()

    def load(self, night):
        load_night(self.project.config, self.project.home, night)
        return dict(self.project.sql("SELECT status, count(*) FROM results GROUP BY 1"))


@pytest.fixture
def pair(project):
    return Pair(project)


def test_cases_go_out_and_runs_come_back_once(pair, project):
    (project.path / "cases.py").write_text(CASES)
    project.configure(STORAGE + "[suites.own]\nkind = 'python'\npath = 'cases.py'")
    night = pair.begin()
    (project.path / "cases.py").unlink()
    pair.measure(night)
    pair.measure(night, "own")
    for _ in range(2):
        pair.send()
        assert pair.load(night) == {"ok": 3}
    assert len(list(pair.bucket.glob("lib/runs/*"))) == 2
    assert not pair.host.warehouse.exists()


def test_a_run_that_an_outage_held_back_comes_with_the_next_night(pair):
    first = pair.begin()
    pair.measure(first)
    shutil.rmtree(pair.bucket)
    pair.bucket.touch()
    with pytest.raises(NightbenchError, match="cannot use the storage bucket"):
        pair.send()
    pair.bucket.unlink()
    assert pair.load(first) == {"missing": 1}
    second = pair.begin()
    pair.measure(second)
    pair.send()
    assert pair.load(second)["ok"] == 4


def test_a_damaged_or_half_sent_run_does_not_count_and_is_sent_again(pair, project):
    night = pair.begin()
    pair.measure(night)
    pair.send()
    [parcel] = pair.bucket.glob("lib/runs/*")
    shutil.copy(parcel, pair.bucket / "lib/incoming/cut-off")
    parcel.write_bytes(parcel.read_bytes()[:-1])
    assert pair.load(night) == {"missing": 1}
    assert "checksum" in project.sql("SELECT reason FROM results")[0][0]
    pair.send()
    assert pair.load(night)["ok"] == 2


def test_a_link_that_measured_code_leaves_carries_nothing_out(pair, project):
    (secret := project.path / "key").write_text("s3cr3t")
    night = pair.begin()
    run = pair.measure(night)
    (pair.host.runs / run.run_id / "output.log").symlink_to(secret)
    pair.send()
    assert pair.load(night) == {"ok": 2}
    assert not (project.home.runs / run.run_id / "output.log").exists()


def test_a_host_with_another_config_refuses_the_night(pair, project):
    night = pair.begin()
    project.configure(STORAGE + "[build]\ncommand = 'true'")
    with pytest.raises(NightbenchError, match="differs from the one that began the night"):
        pair.measure(night)


def test_a_host_with_no_storage_says_what_it_lacks(pair, project):
    project.configure()
    with pytest.raises(NightbenchError, match=r"needs the hub's home folder or \[storage\]"):
        pair.measure(pair.begin())


def test_a_program_among_the_cases_can_still_be_run(pair, project):
    (project.path / "cases").mkdir()
    (project.path / "cases/helper").touch(0o755)
    project.configure(STORAGE + "[suites.own]\nkind = 'python'\npath = 'cases'")
    receive_night(project.config, pair.host, pair.begin().night_id, "local")
    [helper] = pair.host.root.rglob("helper")
    assert helper.stat().st_mode & 0o111


@pytest.mark.parametrize("login", ["KEY:s3cr3t", "KEY:s3/cr3t", "KEY:s3cr3t\\n"])
def test_a_login_in_the_url_is_refused_and_not_shown(project, login):
    project.configure(f'[storage]\nurl = "s3://{login}@bucket"')
    with pytest.raises(NightbenchError, match="keep the login in the environment") as raised:
        project.cli("run")
    assert "cr3t" not in str(raised.value)


@pytest.fixture
def s3(tmp_path, monkeypatch):
    """SeaweedFS on loopback. Gives a function that logs in as "admin" or as "team"."""
    if not shutil.which("weed"):
        without("S3", "SeaweedFS is not installed")
    rights = {
        "admin": ["Admin", "Read", "Write", "List"],
        "team": [f"{action}:shared/team/*" for action in ("Read", "Write", "List")],
    }
    identities = [
        {"name": name, "credentials": [{"accessKey": name, "secretKey": name}], "actions": actions}
        for name, actions in rights.items()
    ]
    (logins := tmp_path / "logins.json").write_text(json.dumps({"identities": identities}))
    parts = ("master", "volume", "filer", "s3")
    ports = {f"{part}.port{kind}": free_port() for part in parts for kind in ("", ".grpc")}
    command = ["weed", "server", f"-dir={tmp_path}", "-ip=127.0.0.1", "-ip.bind=127.0.0.1", "-s3"]
    command += [f"-s3.config={logins}", "-s3.port.iceberg=0", "-master.volumeSizeLimitMB=16"]
    command += ["-volume.max=32", *(f"-{name}={port}" for name, port in ports.items())]
    address = f"http://127.0.0.1:{ports['s3.port']}"
    monkeypatch.setenv("AWS_ENDPOINT_URL", address)
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")

    def log_in(name):
        monkeypatch.setenv("AWS_ACCESS_KEY_ID", name)
        monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", name)
        return fsspec.filesystem("s3", skip_instance_cache=True)

    def is_up():
        with suppress(requests.ConnectionError):
            return requests.get(f"{address}/healthz", timeout=30).ok

    with running(command, tmp_path / "weed.log", tmp_path, None) as server:
        wait_until(is_up)
        yield log_in
        server.kill()


@pytest.mark.slow
def test_an_s3_login_may_be_limited_to_a_prefix(pair, project, s3):
    s3("admin")
    project.configure("[storage]\nurl = 's3://shared'")
    Storage(project.config, project.home).check_access()  # which makes the bucket
    with pytest.raises(PermissionError):
        s3("team").pipe_file("shared/another-team/file", b"")
    project.configure("[storage]\nurl = 's3://shared/team'")
    Storage(project.config, project.home).check_access()
    night = pair.begin()
    pair.measure(night)
    pair.send()
    assert pair.load(night) == {"ok": 2}


def test_old_archives_are_pruned_once_the_hub_has_them_and_are_not_sent_again(project):
    pair = Pair(project)
    nights = [pin(project.config, project.home, each) for each in (*OLD_NIGHTS, new_night_id())]
    for night in nights:
        send_night(project.config, project.home, night)
        pair.measure(night)
    pair.send()
    Storage(project.config, project.home).fetch_runs()
    shutil.rmtree(project.home.runs / nights[1].run_id("local", "ops"))
    assert Storage(project.config, project.home).prune() == 0

    project.configure(f"{STORAGE}[retention]\nstorage_days = 30")
    Storage(project.config, project.home).prune()
    pair.send()
    left = sorted(each.name.partition(".")[0] for each in pair.bucket.glob("lib/runs/*"))
    assert left == [night.night_id for night in nights[1:]]
    assert [each.parent.name for each in pair.bucket.glob("lib/nights/*/*")] == left[1:]
