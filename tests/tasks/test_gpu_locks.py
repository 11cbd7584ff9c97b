"""The lock on a GPU, between real processes."""

import os
import signal
import subprocess
import sys

import psutil
import pynvml
import pytest

from nightbench.harness.devices.cuda import lookup
from nightbench.records import NightbenchError
from nightbench.tasks.execution.gpu_lock import lock_gpu
from scenes import CONFIG, NIGHTBENCH, Project, alive, wait_until

# It fails if another measurement is under way.
ALONE = "mkdir '{0}'; sleep 1; python3 -S bench.py; rmdir '{0}'"


def start(project, *arguments):
    command = [NIGHTBENCH, *arguments]
    return subprocess.Popen(command, cwd=project.path, stderr=subprocess.PIPE, text=True)


@pytest.mark.slow
def test_a_night_builds_and_then_waits_for_a_gpu_that_is_held(project):
    project.configure("[build]\ncommand = 'touch built'")
    with lock_gpu("cpu", "0"):
        night = start(project, "run", "--no-report")
        assert any("Waiting for cpu" in line for line in night.stderr)
        assert list(project.home.cache.glob("builds/*/trees/main/built"))
        assert not project.home.runs.exists()
    night.communicate(timeout=120)
    assert (night.returncode, project.sql("SELECT count(*) FROM results")) == (0, [(2,)])


@pytest.mark.slow
def test_two_runs_and_another_project_take_turns_and_tell_once(project, tmp_path):
    other = Project(tmp_path / "other")
    for each in (project, other):
        each.configure(base=CONFIG.replace("python3 -S bench.py", ALONE.format(tmp_path / "busy")))
    project.nights(1)
    guilty = project.commit(mul="incorrect")
    nights = [start(each, "run") for each in (project, project, other)]
    for night in nights:
        night.communicate(timeout=300)
    assert [night.returncode for night in nights] == [1, 1, 0]
    assert project.sql("SELECT count(*) FROM results") == [(6,)]
    assert project.sql("SELECT kind, culprit_commit FROM incidents") == [("incorrect", guilty)]
    assert len(project.emails()) == 1


WAITER = """
import logging, pathlib, sys
from nightbench.tasks.execution.gpu_lock import lock_gpu

logging.basicConfig(level="INFO")
with lock_gpu("cpu", "0"):
    pathlib.Path(sys.argv[1]).touch()
"""


@pytest.mark.parametrize("suspended", [False, True])
def test_a_command_that_waits_goes_next_unless_it_is_suspended(tmp_path, suspended):
    measured = tmp_path / "measured"
    with lock_gpu("cpu", "0"):
        command = [sys.executable, "-c", WAITER, measured]
        waiter = subprocess.Popen(command, stderr=subprocess.PIPE, text=True)
        assert f"Waiting for cpu, held by process {os.getpid()} of " in waiter.stderr.readline()
        with lock_gpu("cpu", "0") as newly_locked:
            assert not newly_locked
        if suspended:
            waiter.send_signal(signal.SIGSTOP)
            wait_until(lambda: psutil.Process(waiter.pid).status() == psutil.STATUS_STOPPED)
    with lock_gpu("cpu", "0"):
        went_first = measured.exists()
    waiter.send_signal(signal.SIGCONT)
    waiter.communicate(timeout=60)
    assert (went_first, measured.exists()) == (not suspended, True)


def test_a_killed_night_leaves_the_gpu_free_and_nothing_on_it(project):
    project.configure(base=CONFIG.replace("python3 -S bench.py", "touch started; sleep 600"))
    night = start(project, "run")
    wait_until(lambda: list(project.home.cache.glob("builds/*/trees/main/started")))
    children = psutil.Process(night.pid).children(recursive=True)
    assert children
    night.kill()
    night.communicate()
    wait_until(lambda: not any(map(alive, children)))
    project.configure()
    assert project.cli("run").exit_code == 0


@pytest.mark.parametrize("command", [["run"], ["up"], ["compare", "main", "main"]])
def test_a_gpu_on_another_host_is_not_taken_for_this_one(project, command):
    project.configure("host = 'rack1'")
    with pytest.raises(NightbenchError, match="rack1"):
        project.cli(*command)


@pytest.mark.parametrize("gpu", ["1", "GPU-bb-11", "GPU-bb"])
def test_a_gpu_has_one_lock_in_a_container_without_nvml(gpu, tmp_path, monkeypatch):
    def no_library():
        raise pynvml.NVMLError(pynvml.NVML_ERROR_LIBRARY_NOT_FOUND)

    for address, uuid, minor in [("0000:c1:00.0", "GPU-bb-11", 0), ("0000:1a:00.0", "GPU-aa", 1)]:
        (tmp_path / address).mkdir()
        lines = f"Model: \t\t NVIDIA H100\nGPU UUID: \t {uuid}\nDevice Minor: \t {minor}\n"
        (tmp_path / address / "information").write_text(lines)
    monkeypatch.setattr(pynvml, "nvmlInit", no_library)
    monkeypatch.setattr(lookup, "DRIVER_GPUS", tmp_path)
    monkeypatch.setenv("NIGHTBENCH_LOCKS", str(tmp_path / "locks"))
    with lock_gpu("cuda", gpu):
        assert [path.name for path in tmp_path.glob("locks/*.lock")] == ["gpu-1.lock"]
