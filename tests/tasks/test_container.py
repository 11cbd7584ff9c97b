"""The container runtime: choosing an engine and asking for a GPU, and then on the real engines."""

import json
import os
import pwd
import shutil
import signal
import subprocess
import sys
import tempfile
import time
import uuid
from dataclasses import replace
from pathlib import Path

import pytest
import yaml

from nightbench.config import Worker
from nightbench.records import NightbenchError
from nightbench.tasks.commands.prune import prune
from nightbench.tasks.execution import gpu_request
from nightbench.tasks.execution.container import PYTHON, Container, end_containers
from nightbench.tasks.execution.engine import DOCKER, PODMAN, NoEngine, find_engine
from nightbench.tasks.execution.gpu_request import NO_OTHER_GPUS, gpu_options
from nightbench.tasks.execution.image import full_name
from nightbench.tasks.execution.runtime import Command
from scenes import BASE_IMAGE, CONFIG, NIGHTBENCH, Project, wait_until, without

# What `info` prints. Docker's client succeeds even when it has reached no engine.
DOCKER_UP = {"ServerVersion": "28.3.0", "SecurityOptions": ["name=seccomp"], "CDISpecDirs": None}
DOCKER_DOWN = {"ServerVersion": "", "ServerErrors": ["Cannot connect to the Docker daemon"]}
PODMAN_UP = {"host": {"security": {"rootless": True}}, "version": {"Version": "5.4.2"}}


@pytest.fixture
def installed(tmp_path, monkeypatch):
    """Leaves only stand-ins on PATH, each of which prints one text."""
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.delenv("DOCKER_HOST", raising=False)

    def install(programs):
        for name, said in programs.items():
            text = said if isinstance(said, str) else json.dumps(said)
            (tmp_path / name).write_text(f"#!/bin/sh\necho '{text}'\n")
            (tmp_path / name).chmod(0o755)

    return install


@pytest.mark.parametrize(
    ("programs", "wanted", "found"),
    [
        ({"docker": DOCKER_UP, "podman": PODMAN_UP}, None, "docker"),
        ({"docker": DOCKER_UP, "podman": PODMAN_UP}, "podman", "podman"),
        ({"podman": PODMAN_UP}, None, "podman"),
        ({"docker": DOCKER_DOWN, "podman": PODMAN_UP}, None, "podman"),
        ({"docker": PODMAN_UP, "podman": PODMAN_UP}, None, "podman"),
    ],
)
def test_the_engine_is_the_one_named_or_the_first_that_answers(installed, programs, wanted, found):
    installed(programs)
    assert find_engine(wanted).program == found


@pytest.mark.parametrize(
    ("programs", "wanted", "cause"),
    [
        ({}, None, "(?s)docker command is not installed.*podman command is not installed"),
        ({"docker": DOCKER_DOWN, "podman": PODMAN_UP}, "docker", "Cannot connect"),
        ({"docker": PODMAN_UP, "podman": PODMAN_UP}, "docker", "docker command runs Podman"),
        ({"docker": DOCKER_UP, "podman": "not JSON"}, "podman", "it does not answer"),
    ],
)
def test_having_no_engine_is_explained(installed, programs, wanted, cause):
    installed(programs)
    with pytest.raises(NoEngine, match=cause):
        find_engine(wanted)


def test_podman_does_not_stand_in_for_the_engine_of_docker_host(installed, monkeypatch, tmp_path):
    monkeypatch.setenv("DOCKER_HOST", f"unix://{tmp_path}/none")
    installed({"podman": PODMAN_UP})
    assert find_engine(None).program == "podman"
    installed({"docker": DOCKER_DOWN})
    with pytest.raises(NoEngine, match="Cannot connect"):
        find_engine(None)


def test_docker_says_whether_it_is_rootless_and_has_cdi(installed):
    installed({"docker": DOCKER_UP})
    assert find_engine(None) == replace(DOCKER, version="28.3.0")
    newer = {"SecurityOptions": ["name=rootless"], "CDISpecDirs": ["/specs"]}
    installed({"docker": DOCKER_UP | newer})
    assert (find_engine(None).rootless, find_engine(None).cdi_folders) == (True, (Path("/specs"),))


@pytest.mark.parametrize(
    ("image", "registry"),
    [
        ("debian:13.1", "docker.io/library/"),
        ("nvidia/cuda:13.0.1-devel-ubuntu24.04", "docker.io/"),
        ("nvcr.io/nvidia/pytorch:25.09-py3", ""),
        ("mirror:5000/base", ""),
        ("localhost/base", ""),
    ],
)
def test_a_short_name_means_what_it_does_to_docker(image, registry):
    assert full_name(image) == registry + image


def cdi_spec(*names, kind="nvidia.com/gpu"):
    """The device of each name is /dev/NAME, which reads as zeros."""
    nodes = {name: [{"path": f"/dev/{name}", "hostPath": "/dev/zero"}] for name in names}
    devices = [{"name": name, "containerEdits": {"deviceNodes": nodes[name]}} for name in names]
    return {"cdiVersion": "0.5.0", "kind": kind, "devices": devices}


LISTING = """GPU 0: NVIDIA H100 80GB HBM3 (UUID: GPU-bb)
  MIG 3g.40gb     Device  0: (UUID: MIG-cc)
  MIG 1g.10gb     Device  1: (UUID: MIG-dd)"""


@pytest.fixture
def second_gpu(installed, monkeypatch):
    """We are shown only the host's GPU 1, as our GPU 0."""
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    monkeypatch.setattr(gpu_request, "gpu_uuid", lambda gpu: {"0": "GPU-bb"}.get(gpu, gpu))
    monkeypatch.setattr(gpu_request, "gpu_index", {"0": "1", "GPU-bb": "1"}.__getitem__)
    installed({"nvidia-smi": LISTING})


@pytest.mark.parametrize("engine", [DOCKER, PODMAN], ids=["docker", "podman"])
@pytest.mark.parametrize(
    ("gpu", "names", "chosen"),
    [
        ("0", ["all", "0", "1", "GPU-aa", "GPU-bb"], "GPU-bb"),
        ("0", ["all", "0", "1"], "1"),
        ("0", ["gpu0", "gpu1"], "gpu1"),
        ("MIG-dd", ["1", "1:1", "MIG-cc", "MIG-dd"], "MIG-dd"),
        ("MIG-dd", ["1", "0:1", "1:0", "1:1"], "1:1"),
        ("MIG-cc", ["gpu1", "mig1:0", "mig1:1"], "mig1:0"),
    ],
)
def test_a_gpu_is_asked_for_by_its_name_in_a_spec(second_gpu, tmp_path, engine, gpu, names, chosen):
    (tmp_path / "nvidia.yaml").write_text(yaml.dump(cdi_spec(*names)).replace("'", ""))
    options = gpu_options(replace(engine, cdi_folders=(tmp_path / "none", tmp_path)), gpu)
    assert options == [f"--device=nvidia.com/gpu={chosen}", NO_OTHER_GPUS]


@pytest.mark.parametrize(("gpu", "uuid"), [("0", "GPU-bb"), ("MIG-dd", "MIG-dd")])
def test_a_gpu_that_no_spec_names_is_left_to_docker_alone(second_gpu, tmp_path, gpu, uuid):
    (tmp_path / "others.json").write_text(json.dumps(cdi_spec("all", "0", "1:0"), indent="\t"))
    (tmp_path / "amd.json").write_text(json.dumps(cdi_spec("1", "1:1", kind="amd.com/gpu")))
    (tmp_path / "nvidia.json.old").write_text(json.dumps(cdi_spec(uuid)))
    for name, text in {"empty": "", "cut": "{kind: [", "bare": "kind: nvidia.com/gpu"}.items():
        (tmp_path / f"{name}.yaml").write_text(text)
    assert gpu_options(replace(DOCKER, cdi_folders=(tmp_path,)), gpu) == [f"--gpus=device={uuid}"]
    with pytest.raises(NightbenchError, match=f"GPU {gpu}, only 0, 1:0, all.*nvidia-ctk cdi gen"):
        gpu_options(replace(PODMAN, cdi_folders=(tmp_path,)), gpu)


# The rest runs on the real engines.

CASES = """
import os, socket
from nightbench import case
import built

@case(inputs=lambda rng: [rng.standard_normal(64)], reference=lambda x: 2 * x, backends=["numpy"])
def double(x):
    assert os.path.exists("/opt/nightbench/harness") and "s3cr3t" not in repr(os.environ)
    assert not {name for _, name in socket.if_nameindex() if name.startswith(("eth", "docker"))}
    assert os.getuid() != 0 and not os.path.exists("/var/run/docker.sock")
    assert "CapBnd:\\t0000000000000000" in open("/proc/self/status").read()
    assert not os.access(__file__, os.W_OK)
    return built.FACTOR * x
"""
BUILT_AND_MEASURED = """
[build]
command = 'test -e /opt/nightbench/harness; mkdir -m 700 private; echo FACTOR = 2 > built.py'
[suites.own]
kind = 'python'
path = 'cases.py'
"""
# In one process, so that its image is built once.
ON_PODMAN = pytest.param("podman", marks=[pytest.mark.slow, pytest.mark.xdist_group("podman")])
only_podman = pytest.mark.parametrize("engine", [ON_PODMAN], indirect=True)


def runtime(engine, **settings):
    usual = {"base_image": BASE_IMAGE, "apt": [], "cuda": "", "pip": [], "build_network": "host"}
    settings = {"kind": "container", "engine": engine.program, **usual, **settings}
    return "[runtime]\n" + "".join(f"{key} = {value!r}\n" for key, value in settings.items())


@pytest.fixture(params=[pytest.param("docker", marks=pytest.mark.docker), ON_PODMAN])
def engine(request, project):
    try:
        found = find_engine(request.param)
    except NoEngine as problem:
        without(request.param.upper(), str(problem))
    base = BASE_IMAGE if found.inspect_image(BASE_IMAGE) else full_name(BASE_IMAGE)
    if (tried := found.call("run", "--rm", "--network=none", base, "true")).returncode:
        without(
            request.param.upper(),
            f"{found.name} cannot run {base}. If it cannot be pulled, make one with "
            f"docker/base-image.sh, and name it in NIGHTBENCH_TEST_BASE_IMAGE: {tried.stderr}",
        )
    project.configure(runtime(found))
    return found


def script(project, text, **settings):
    (log := project.path / "log").unlink(missing_ok=True)
    usual = {"cwd": Path("/"), "env": {}, "folders": (), "log": log, "timeout_s": 120}
    return Command(command=["sh", "-ec", text], **usual | settings)


def output(container, command):
    assert container.run(command) == 0, command.log.read_text()
    return command.log.read_text().strip()


def test_a_commit_is_built_and_measured_inside_the_image(project, engine, monkeypatch):
    for name in ("SECRET", "ftp_proxy"):
        monkeypatch.setenv(name, "s3cr3t")
    (project.path / "cases.py").write_text(CASES)
    project.configure(runtime(engine) + BUILT_AND_MEASURED)
    assert project.shell("run").returncode == 0
    again = project.shell("run")
    assert "Building" not in again.stderr
    assert project.sql("SELECT status, count(*) FROM results GROUP BY 1") == [("ok", 6)]
    [(image,)] = project.sql("SELECT DISTINCT environment ->> 'image' FROM runs")
    assert engine.inspect_image(image)


@only_podman
def test_what_a_rootless_container_writes_is_its_users(engine):
    if not (name := os.environ.get("NIGHTBENCH_TEST_USER")):
        without("PODMAN", "NIGHTBENCH_TEST_USER names no user whose Podman has the base image")
    user = pwd.getpwnam(name)
    with tempfile.TemporaryDirectory(dir=user.pw_dir) as folder:
        project = Project(Path(folder, "project"))
        (project.path / "cases.py").write_text(CASES)
        project.configure(runtime(engine) + BUILT_AND_MEASURED)
        subprocess.run(["chown", "-R", f"{name}:", folder], check=True)
        # It may still read our Python, wherever that is installed.
        command = ["setpriv", f"--reuid={name}", f"--regid={user.pw_gid}", "--init-groups"]
        command += ["--inh-caps=+dac_read_search", "--ambient-caps=+dac_read_search"]
        env = {key: value for key, value in os.environ.items() if not key.startswith("XDG_")}
        env |= {"HOME": user.pw_dir, "USER": name, "NIGHTBENCH_LOCKS": f"{folder}/locks"}
        command += [sys.executable, "-m", "nightbench", "run", "--no-report"]
        night = subprocess.run(command, cwd=project.path, env=env, capture_output=True, text=True)
        assert night.returncode == 0, night.stdout + night.stderr
        assert project.sql("SELECT status, count(*) FROM results GROUP BY 1") == [("ok", 3)]
        assert list(project.home.cache.glob("builds/*/trees/main/private"))
        assert {path.lstat().st_uid for path in project.home.cache.rglob("*")} == {user.pw_uid}


@pytest.mark.parametrize("end", ["ctrl-c", "timeout"])
def test_no_container_outlives_its_night(project, engine, end):
    stubborn = (
        f"trap '' TERM; touch started; sleep 600\"\ntimeout_s = {600 if end == 'ctrl-c' else 8}"
    )
    project.configure(runtime(engine), base=CONFIG.replace('python3 -S bench.py"', stubborn))
    night = subprocess.Popen([NIGHTBENCH, "run"], cwd=project.path)
    wait_until(lambda: list(project.home.cache.glob("builds/*/trees/main/started")), 600)
    [tree] = project.home.cache.glob("builds/*")
    listed = engine.call("ps", "--quiet", "--filter=label=nightbench").stdout.split()
    [ours] = (each for each in listed if str(tree) in engine.call("inspect", each).stdout)
    if end == "ctrl-c":
        night.send_signal(signal.SIGINT)
    assert night.wait(120) == (130 if end == "ctrl-c" else 1)
    assert engine.call("inspect", ours).returncode


def test_what_a_killed_night_left_is_ended_at_once_and_nothing_else(project, engine):
    container = Container(project.config, project.home)

    def leave(worker):
        options = container.options(script(project, "", worker=worker))
        stubborn = ("sh", "-c", "trap '' TERM; sleep 120")
        started = engine.call("run", "--detach", *options, container.image.id, *stubborn)
        return started.stdout.strip()

    ours, other = leave(project.config.workers["local"]), leave(Worker(device="cpu", gpu="1"))
    start = time.monotonic()
    end_containers(project.config, project.home)
    assert time.monotonic() - start < 10  # Podman's usual grace
    wait_until(lambda: engine.call("inspect", ours).returncode, 10)
    assert engine.call("inspect", other).returncode == 0
    engine.call("rm", "--force", other)


def test_a_build_changes_nothing_in_the_mirror_and_the_engine_keeps_no_log(project, engine):
    spoil = "find .git/objects -type f -exec chmod 600 {} + -exec truncate -s 0 {} +"
    project.configure(runtime(engine) + f"[build]\ncommand = '{spoil}'")
    assert project.cli("run", "--no-report").exit_code == 0
    objects = [p.stat() for p in project.home.cache.glob("mirrors/*/objects/*/*")]
    assert {(each.st_uid, each.st_size > 0) for each in objects} == {(os.getuid(), True)}
    options = Container(project.config, project.home).options(script(project, ""))
    assert "--log-driver=none" in options


def test_a_folder_of_any_name_is_mounted_and_another_python_comes_first(project, engine):
    (folder := project.path / 'a "b", c=d').mkdir()
    text = "touch written; command -v python3; cd /root; echo $PATH"
    command = script(project, text, cwd=folder, folders=[folder], programs=[folder])
    container = Container(project.config, project.home, python="/usr/bin/python3")
    first, path = output(container, command).splitlines()
    assert first == container.python == "/usr/bin/python3"
    assert path.split(":")[:3] == [str(folder), "/usr/bin", str(Path(PYTHON).parent)]
    assert (folder / "written").exists()


def test_a_failed_image_build_shows_its_log(project, engine):
    project.configure(runtime(engine, pip=["./no-such-folder"]))
    result = project.shell("run")
    assert result.returncode == 2
    assert "building the harness image exited" in result.stderr
    assert "no-such-folder" in result.stderr


LIKE_A_FRAMEWORKS_IMAGE = """
FROM {image}
RUN mv /opt/nightbench/venv /opt/theirs && rm -r /opt/nightbench /usr/lib/python3*/ensurepip
ENV PATH=/opt/theirs/bin:/usr/bin:/bin
"""


@only_podman
def test_a_base_that_lacks_nothing_needs_no_network_and_keeps_its_packages(project, engine):
    image = Container(project.config, project.home).image.id
    (context := project.path / "base").mkdir()
    (context / "Dockerfile").write_text(LIKE_A_FRAMEWORKS_IMAGE.format(image=image))
    base = "nightbench-test-complete"
    assert engine.call("build", "--network=none", f"--tag={base}", str(context)).returncode == 0
    offline = {"apt": ["tar"], "pip": ["scipy>=1"], "build_network": "none"}
    project.configure(runtime(engine, base_image=base, **offline))
    show = script(project, "python -c 'import sys, numpy; print(sys.executable, numpy.__file__)'")
    python, numpy = output(Container(project.config, project.home), show).split()
    assert python == PYTHON
    assert numpy.startswith("/opt/theirs/")


def test_a_build_is_given_no_gpu(project, engine):
    show = script(project, "echo $NVIDIA_VISIBLE_DEVICES; find /dev -name 'nvidia*'")
    assert output(Container(project.config, project.home), show) == "void"


@only_podman
def test_a_measurement_is_given_only_its_own_device_of_a_cdi_spec(project, engine, monkeypatch):
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    ours, other = (f"GPU-{uuid.uuid4()}" for _ in range(2))
    container = Container(project.config, project.home)
    show = script(project, f"ls /dev/GPU-*; head -c 3 /dev/{ours} | wc -c", worker=Worker(gpu=ours))
    with pytest.raises(NightbenchError, match=f"no spec in .* names GPU {ours}"):
        container.run(show)
    if os.getuid():
        pytest.skip("only root can add a CDI spec")
    (folder := engine.cdi_folders[-1]).mkdir(exist_ok=True)
    with tempfile.NamedTemporaryFile("w", dir=folder, suffix=".json") as spec:
        Path(spec.name).write_text(json.dumps(cdi_spec(ours, other)))
        Path(spec.name).chmod(0o644)
        assert output(container, show).split() == [f"/dev/{ours}", "3"]


@only_podman
def test_a_docker_command_that_runs_podman_is_seen_through(engine, tmp_path, monkeypatch):
    (tmp_path / "docker").symlink_to(shutil.which("podman"))
    monkeypatch.setenv("PATH", str(tmp_path), prepend=os.pathsep)
    assert find_engine(None) == engine


def test_an_image_that_no_night_has_used_for_long_is_pruned(project, engine):
    project.configure(runtime(engine, pip=["numpy"]))
    Container(project.config, project.home)
    [stamp] = project.home.cache.glob("images/**/*.log")
    prune(project.config.retention, project.home)
    assert engine.inspect_image(f"nightbench-harness:{stamp.stem}")
    os.utime(stamp, (0, 0))
    prune(project.config.retention, project.home)
    assert not engine.inspect_image(f"nightbench-harness:{stamp.stem}")
    assert not stamp.exists()
