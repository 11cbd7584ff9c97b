"""The container runtime, on a real engine."""

import os
import signal
import subprocess
from dataclasses import replace

import pytest

from nightbench.config import Worker
from nightbench.tasks.commands.prune import prune
from nightbench.tasks.execution.container import Container
from nightbench.tasks.execution.runtime import Command
from scenes import BASE_IMAGE, CONFIG, NIGHTBENCH, docker, require_base_image, wait_until

pytestmark = pytest.mark.docker

RUNTIME = f"""
[runtime]
kind = "container"
base_image = "{BASE_IMAGE}"
apt = []
cuda = ""
pip = []
build_network = "host"
"""
CASES = """
import os, socket
from nightbench import case
import built

@case(inputs=lambda rng: [rng.standard_normal(64)], reference=lambda x: 2 * x, backends=["numpy"])
def double(x):
    assert os.path.exists("/.dockerenv") and "SECRET" not in os.environ
    assert not {name for _, name in socket.if_nameindex() if name.startswith(("eth", "docker"))}
    assert os.getuid() != 0 and not os.path.exists("/var/run/docker.sock")
    assert "CapBnd:\\t0000000000000000" in open("/proc/self/status").read()
    assert not os.access(__file__, os.W_OK)
    return built.FACTOR * x
"""


@pytest.fixture(autouse=True)
def base_image():
    require_base_image()


def test_a_commit_is_built_and_measured_inside_the_image(project, monkeypatch):
    monkeypatch.setenv("SECRET", "s3cr3t")
    (project.path / "cases.py").write_text(CASES)
    build = "[build]\ncommand = 'test -e /.dockerenv; echo FACTOR = 2 > built.py'\n"
    project.configure(RUNTIME + build + "[suites.own]\nkind = 'python'\npath = 'cases.py'")
    assert project.shell("run").returncode == 0
    again = project.shell("run")
    assert "Building" not in again.stderr
    assert project.sql("SELECT status, count(*) FROM results GROUP BY 1") == [("ok", 6)]
    [(image,)] = project.sql("SELECT DISTINCT environment ->> 'image' FROM runs")
    assert docker("image", "inspect", image).returncode == 0


@pytest.mark.parametrize("end", ["ctrl-c", "timeout"])
def test_no_container_outlives_its_night(project, end):
    stubborn = (
        f"trap '' TERM; touch started; sleep 600\"\ntimeout_s = {600 if end == 'ctrl-c' else 8}"
    )
    project.configure(RUNTIME, base=CONFIG.replace('python3 -S bench.py"', stubborn))
    night = subprocess.Popen([NIGHTBENCH, "run"], cwd=project.path)
    wait_until(lambda: list(project.home.cache.glob("builds/*/trees/main/started")), 600)
    [tree] = project.home.cache.glob("builds/*")
    ours = ("ps", "--all", "--quiet", "--filter", f"volume={tree}")
    assert docker(*ours).stdout
    if end == "ctrl-c":
        night.send_signal(signal.SIGINT)
    assert night.wait(120) == (130 if end == "ctrl-c" else 1)
    assert not docker(*ours).stdout


def test_a_build_changes_nothing_in_the_mirror_and_the_engine_keeps_no_log(project):
    spoil = "find .git/objects -type f -exec chmod 600 {} + -exec truncate -s 0 {} +"
    project.configure(RUNTIME + f"[build]\ncommand = '{spoil}'")
    assert project.cli("run", "--no-report").exit_code == 0
    objects = [p.stat() for p in project.home.cache.glob("mirrors/*/objects/*/*")]
    assert {(each.st_uid, each.st_size > 0) for each in objects} == {(os.getuid(), True)}
    step = Command(command=(), cwd=project.path, env={}, folders=(), log=project.path, timeout_s=1)
    assert "--log-driver=none" in Container(project.config, project.home).options(step)


def test_a_failed_image_build_shows_its_log(project):
    project.configure(RUNTIME.replace("pip = []", "pip = ['./no-such-folder']"))
    result = project.shell("run")
    assert result.returncode == 2
    assert "building the harness image exited" in result.stderr
    assert "no-such-folder" in result.stderr


def test_a_measurement_is_given_only_its_own_gpu_and_a_build_none(project):
    project.configure(RUNTIME)
    container = Container(project.config, project.home)
    step = Command(command=(), cwd=project.path, env={}, folders=(), log=project.path, timeout_s=1)
    measuring = container.options(replace(step, worker=Worker(gpu="3")))
    assert [option for option in measuring if "gpus" in option] == ["--gpus=device=3"]
    assert not [option for option in container.options(step) if "gpus" in option]
    assert "--env=NVIDIA_VISIBLE_DEVICES=void" in container.options(step)


def test_an_image_that_no_night_has_used_for_long_is_pruned(project):
    project.configure(RUNTIME.replace("pip = []", "pip = ['numpy']"))
    Container(project.config, project.home)
    [stamp] = project.home.cache.glob("images/*.log")
    prune(project.config.retention, project.home)
    assert docker("image", "inspect", f"nightbench-harness:{stamp.stem}").returncode == 0
    os.utime(stamp, (0, 0))
    prune(project.config.retention, project.home)
    assert docker("image", "inspect", f"nightbench-harness:{stamp.stem}").returncode != 0
