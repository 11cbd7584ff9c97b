"""The container runtime, on a real engine."""

import os
import signal
import subprocess

import pytest

from scenes import CONFIG, NIGHTBENCH, wait_until, without_docker

pytestmark = pytest.mark.docker

BASE_IMAGE = os.environ.get("NIGHTBENCH_TEST_BASE_IMAGE", "debian:bookworm-slim")
RUNTIME = f"""
[runtime]
kind = "container"
base_image = "{BASE_IMAGE}"
apt = []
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
    return built.FACTOR * x
"""


def docker(*arguments):
    return subprocess.run(["docker", *arguments], capture_output=True, text=True)


@pytest.fixture(autouse=True)
def base_image():
    if docker("image", "inspect", BASE_IMAGE).returncode and docker("pull", BASE_IMAGE).returncode:
        without_docker(
            f"{BASE_IMAGE} cannot be pulled: make one with docker/base-image.sh, "
            "and name it in NIGHTBENCH_TEST_BASE_IMAGE"
        )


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
    project.configure(RUNTIME, base=CONFIG.replace('python3 bench.py"', stubborn))
    night = subprocess.Popen([NIGHTBENCH, "run"], cwd=project.path)
    wait_until(lambda: list(project.home.cache.glob("builds/*/trees/main/started")), 600)
    [tree] = project.home.cache.glob("builds/*")
    ours = ("ps", "--all", "--quiet", "--filter", f"volume={tree}")
    assert docker(*ours).stdout
    if end == "ctrl-c":
        night.send_signal(signal.SIGINT)
    assert night.wait(120) == (130 if end == "ctrl-c" else 1)
    assert not docker(*ours).stdout


def test_a_failed_image_build_shows_its_log(project):
    project.configure(RUNTIME.replace("pip = []", "pip = ['./no-such-folder']"))
    result = project.shell("run")
    assert result.returncode == 2
    assert "building the harness image exited" in result.stderr
    assert "no-such-folder" in result.stderr
