"""Nights on the compose deployment, with and without faults. Each has a bad commit to find."""

import io
import json
import re
import zipfile

import pytest
import requests

from deployment import CASES, Fleet
from nightbench.records.job import Shard
from scenes import body, cron_just_due, docker, require_base_image, wait_until

pytestmark = [pytest.mark.docker, pytest.mark.fleet, pytest.mark.xdist_group("fleet")]

OWNED = {w: list(filter(Shard(worker=w, among="ab").owns, CASES)) for w in "ab"}


@pytest.fixture(scope="module")
def fleet(tmp_path_factory):
    require_base_image()
    fleet = Fleet(tmp_path_factory.mktemp("fleet"))
    try:
        fleet.up()
        fleet.import_history()
        yield fleet
    finally:
        fleet.down()


class Scene:
    def __init__(self, fleet):
        self.fleet, self.earlier = fleet, len(fleet.emails())

    def plant(self, worker, fault="incorrect", pause=False):
        """In a case of that worker's that has had none yet."""
        self.case = next(case for case in OWNED[worker] if self.fleet.times[case] == 10)
        self.sha = self.fleet.commit(pause, **{self.case: fault})

    def stored(self):
        query = f"""SELECT case_name, worker FROM results JOIN runs USING (run_id)
                    WHERE runs.commit_sha = '{self.sha}' AND case_name <> '*'"""
        return sorted(self.fleet.sql(query))

    def email(self):
        [message] = self.fleet.emails()[self.earlier :]
        return message

    def check(self, nights=1):
        """No result is lost or doubled, and one email names the commit."""
        whole = [(case, worker) for worker, cases in OWNED.items() for case in cases]
        assert self.stored() == sorted(whole * nights)
        assert f"{self.case} " in self.email()["Subject"]
        assert f"caused by {self.sha[:10]}" in self.email()["Subject"]
        query = f"SELECT count(*) FROM incidents WHERE culprit_commit = '{self.sha}'"
        assert self.fleet.sql(query) == [(1,)]


@pytest.fixture
def scene(fleet):
    return Scene(fleet)


def test_a_scheduled_night_finds_a_slowdown_and_sends_one_email(fleet, scene):
    fleet.commit()
    scene.plant("b", 13)
    guilty, scene.sha = scene.sha, fleet.commit()
    fleet.reconfigure(cron=cron_just_due())
    [run] = wait_until(lambda: fleet.api("GET", "/nightbench_lib/dagRuns")["dag_runs"], 300, 2)
    assert run["run_type"] == "scheduled"
    run = f"/nightbench_lib/dagRuns/{run['dag_run_id']}"
    assert fleet.finish(run) == "success"
    assert [case for case, _ in scene.stored()] == sorted(CASES)
    assert f"{scene.case} slower" in scene.email()["Subject"]
    assert f"caused by {guilty[:10]}" in scene.email()["Subject"]
    tasks = fleet.tasks(run)
    assert (tasks["a.confirm"]["state"], tasks["b.confirm"]["state"]) == ("skipped", "success")
    assert tasks["b.confirm"]["queue"] == "epyc-rack-b"
    [link] = re.findall(rf"{fleet.api_url}/nightbench/lib/incidents/\S+", body(scene.email()))
    assert requests.get(link).status_code == 401
    assert guilty[:10] in requests.get(link, cookies={"_token": fleet.token}).text
    assert fleet.sql("SELECT worker FROM stages WHERE stage = 'bisect' AND gpu_seconds > 0") == [
        ("b",)
    ]


def test_hosts_share_no_volume_and_only_the_hub_has_a_warehouse(fleet):
    def mounts(*container):
        [found] = json.loads(docker("inspect", fleet.container(*container)).stdout)
        of_the_engine = ("docker.sock", "/cdi")
        return {m["Source"] for m in found["Mounts"] if not m["Source"].endswith(of_the_engine)}

    a, b, hub = mounts("a"), mounts("b"), mounts("hub", "keeper")
    assert len(a | b | hub) == len(a) + len(b) + len(hub)
    assert not list(fleet.folder.glob("?/home/*.duckdb"))


def test_doctor_finds_nothing_on_the_hub_or_on_a_host(fleet):
    checks = {
        "hub": fleet.keeper("doctor", "--format=json"),
        "a": fleet.compose("a", "exec", "-T", "worker", "nightbench", "doctor", "--format=json"),
    }
    ok = {k: {c["check"] for c in json.loads(v) if c["state"] == "ok"} for k, v in checks.items()}
    assert ok["hub"] >= {"repository main", "storage", "mail", "airflow", "pools"}
    assert ok["a"] >= {"repository main", "storage", "engine", "worker a", "airflow"}


def test_one_worker_killed_in_mid_suite_and_the_other_cut_off(fleet, scene):
    scene.plant("a", pause=True)
    run = fleet.trigger()
    resume_a, resume_b = map(fleet.paused, "ab")
    measuring = ("ps", "--quiet", "--filter=label=nightbench.gpu")
    on_a, running = str(fleet.home_of("a")), docker(*measuring).stdout.split()
    [orphan] = (each for each in running if on_a in docker("inspect", each).stdout)
    # Before the other leaves the network, or Docker would give this one the other's address.
    fleet.compose("a", "kill")
    fleet.compose("a", "start")
    docker("network", "disconnect", "bridge", fleet.container("b"))
    try:
        resume_b()
        wait_until(lambda: fleet.tasks(run)["b.measure"]["try_number"] > 1, 600, pause=1)
    finally:
        docker("network", "connect", "bridge", fleet.container("b"))
    wait_until(lambda: orphan not in docker(*measuring).stdout, 600, pause=1)
    resume_a()
    assert fleet.finish(run) == "success"
    assert fleet.tasks(run)["a.measure"]["try_number"] > 1
    scene.check()


def test_the_scheduler_storage_and_mail_go_down_and_then_each_task_is_run_again(fleet, scene):
    scene.plant("b", pause=True)
    run = fleet.trigger()
    resumes = [fleet.paused(worker) for worker in "ab"]
    fleet.compose("hub", "kill", "scheduler")
    fleet.compose("hub", "stop", "--timeout=1", "storage", "mail")
    for resume in resumes:
        resume()
    docker("start", fleet.container("hub", "scheduler"))
    for task, service in (("b.measure", "storage"), ("notify", "mail")):
        wait_until(lambda task=task: fleet.has_failed_once(run, task), 600, pause=1)
        docker("start", fleet.container("hub", service))
    assert fleet.finish(run) == "success"
    scene.check()

    ran = {name: each for name, each in fleet.tasks(run).items() if each["state"] == "success"}
    assert ran.keys() >= {"pin", "b.measure", "load", "b.confirm", "b.bisect", "notify"}
    # From the last to the first, since a new judgement has nothing left to confirm.
    for name in sorted(ran, key=lambda name: ran[name]["start_date"], reverse=True):
        fleet.clear(run, name)
        assert fleet.finish(run) == "success", name
        assert fleet.tasks(run)[name]["try_number"] > ran[name]["try_number"]
    fleet.clear(run, "pin", downstream=True)
    assert fleet.finish(run) == "success"
    scene.check()


def test_a_corrupt_upload_is_told_and_then_sent_again(fleet, scene):
    scene.sha = fleet.commit(pause=True)
    run = fleet.trigger()
    fleet.paused("a")()
    resume = fleet.paused("b")
    fleet.wait_for(run, "a.measure", "success")
    bucket = fleet.bucket()
    parcel = max(bucket.glob("nightbench/lib/runs/*.a.ops.*"))
    bucket.pipe(parcel, bucket.cat(parcel)[:-40])
    resume()
    assert fleet.finish(run) == "failed"
    assert "suite ops missing" in scene.email()["Subject"]
    assert "checksum" in body(scene.email())
    assert [case for case, _ in scene.stored()] == sorted(OWNED["b"])

    fleet.clear(run, "a.measure", downstream=True)
    assert fleet.finish(run) == "success"
    assert [case for case, _ in scene.stored()] == sorted(CASES)
    assert fleet.sql("SELECT state FROM incidents WHERE kind = 'missing'") == [("resolved",)]
    scene.email()


def test_a_worker_that_never_comes(fleet, scene):
    scene.plant("a")
    fleet.compose("b", "stop")
    try:
        assert fleet.finish(fleet.trigger()) == "failed"
    finally:
        fleet.compose("b", "up", "--no-build", "--wait")
    assert [case for case, _ in scene.stored()] == sorted(OWNED["a"])
    subject = scene.email()["Subject"]
    assert f"caused by {scene.sha[:10]}" in subject
    assert "suite ops missing" in subject
    assert "never took it from the queue" in body(scene.email())
    assert "no longer in the suite" not in body(scene.email())


def test_two_nights_and_a_backfill_at_once(fleet, scene):
    start, middle = fleet.commit(), fleet.commit()
    scene.plant("a")
    runs = [fleet.trigger(), fleet.trigger()]
    runs.append(fleet.trigger("nightbench_lib_backfill", range=f"{start}..{middle}"))
    assert list(map(fleet.finish, runs)) == ["success"] * 3
    scene.check(nights=2)
    assert fleet.sql(f"SELECT count(*) FROM results WHERE commit_sha = '{middle}'") == [(16,)]


def test_no_secret_is_in_a_log_a_result_an_email_or_the_report(fleet, tmp_path):
    assert fleet.finish(fleet.trigger(ref="no-such-ref")) == "failed"
    assert "no-such-ref" in body(fleet.emails()[-1])
    docker("cp", f"{fleet.container('hub', 'keeper')}:/var/lib/nightbench", tmp_path / "hub")
    texts = {
        str(path): path.read_bytes()
        for home in (tmp_path / "hub", *map(fleet.home_of, "ab"))
        for path in home.rglob("*")
        if path.is_file()
    }
    texts |= {part: fleet.compose(part, "logs").encode() for part in ("hub", "a", "b")}
    texts |= {m["Message-ID"]: (body(m) + body(m, "html")).encode() for m in fleet.emails()}
    for key, content in fleet.bucket().cat("nightbench", recursive=True, on_error="omit").items():
        if key.endswith(".zip") and "/damaged/" not in key:
            with zipfile.ZipFile(io.BytesIO(content)) as parcel:
                texts[key] = b"".join(map(parcel.read, parcel.namelist()))
    assert any(name.endswith("suite.log") and b"PATH" in text for name, text in texts.items())
    assert any("attempt=1.log" in name for name in texts)
    kinds = ("PASSWORD", "SECRET", "FERNET")
    generated = {k: v for k, v in fleet.settings.items() if any(kind in k for kind in kinds)}
    for name, secret in (fleet.secrets | generated).items():
        assert not [place for place, text in texts.items() if secret.encode() in text], name
