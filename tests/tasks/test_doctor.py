import json

import pytest

from nightbench.harness.environment.toolchain import lacking
from scenes import CONFIG, shell


def examined(project):
    result = project.cli("doctor", "--format=json")
    return result.exit_code, {each.pop("check"): each for each in json.loads(result.stdout)}


def having(state, checks):
    return {name for name, each in checks.items() if each["state"] == state}


def test_a_sound_machine_passes_and_nothing_is_sent_or_left(project, mailbox):
    mailbox.start()
    project.configure("[storage]\nurl = 'bucket'\n" + mailbox.settings())
    status, checks = examined(project)
    assert status == 0
    assert having("ok", checks) >= {"git", "repository main", "worker local", "storage", "mail"}
    assert mailbox.messages == []
    assert not [path for path in (project.path / "bucket").rglob("*") if path.is_file()]


def test_every_problem_is_found_in_one_pass_with_its_mend(project, mailbox, monkeypatch):
    (project.path / "bucket").touch()
    faults = "[storage]\nurl = 'bucket'\n[workers.gpu]\ngpu = 99\n" + mailbox.settings()
    project.configure(faults, CONFIG.replace('url = "lib"', 'url = "gone"'))
    monkeypatch.setenv("AIRFLOW__API__BASE_URL", f"http://127.0.0.1:{mailbox.port}")
    status, checks = examined(project)
    assert status == 1
    problems = {"repository main", "worker gpu", "storage", "mail", "airflow"}
    assert having("problem", checks) - {"disk"} == problems
    for name in problems:
        assert checks[name]["mend"]
        assert "Traceback" not in checks[name]["detail"]


@pytest.mark.parametrize("address", ["nightbench@localhost", "team@example.com"])
def test_a_refused_sender_or_recipient_is_named(project, mailbox, address):
    mailbox.start()
    mailbox.refusals[address] = "550 not here"
    project.configure(mailbox.settings())
    mail = examined(project)[1]["mail"]
    assert mail["state"] == "problem"
    assert f"{address} (550 not here)" in mail["detail"]
    assert mailbox.messages == []


def test_no_engine_is_a_problem_only_for_containers(project, monkeypatch, tmp_path):
    monkeypatch.setenv("DOCKER_HOST", f"unix://{tmp_path}/none")
    assert examined(project)[1]["engine"]["state"] == "skipped"
    project.configure("[runtime]\nkind = 'container'\nengine = 'docker'")
    checks = examined(project)[1]
    assert checks["engine"]["state"] == "problem"
    assert having("skipped", checks) >= {"worker local", "toolchain of local"}


def test_a_gpu_that_podman_cannot_be_asked_for_is_named_before_any_build(
    project, monkeypatch, tmp_path
):
    info = {"host": {"security": {"rootless": True}}, "version": {"Version": "5.4.2"}}
    (tmp_path / "podman").write_text(f"#!/bin/sh\necho '{json.dumps(info)}'\n")
    (tmp_path / "podman").chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path), prepend=":")
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    on_gpu = CONFIG.replace('device = "cpu"', "gpu = 99")
    project.configure("[runtime]\nkind = 'container'\nengine = 'podman'", on_gpu)
    checks = examined(project)[1]
    assert checks["engine"]["detail"] == "Podman 5.4.2, rootless"
    assert checks["worker local"]["state"] == "problem"
    assert "names GPU 99" in checks["worker local"]["detail"]
    assert "nvidia-ctk cdi generate" in checks["worker local"]["detail"]
    assert checks["toolchain of local"]["state"] == "skipped"
    assert not (project.home.cache / "images").exists()


def test_with_no_config_it_still_looks_at_the_machine(tmp_path):
    printed = shell("doctor", cwd=tmp_path).stdout
    assert "nightbench init" in printed
    assert "git version" in printed


def test_a_kernelbench_suite_without_a_compiler_is_a_problem(monkeypatch, tmp_path):
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.delenv("CXX", raising=False)
    assert lacking("cpu", kernelbench=False) == []
    assert "a C++ compiler" in {each.split(",")[0] for each in lacking("cpu", True)}


@pytest.mark.slow
def test_a_framework_that_is_too_old_is_named_with_its_environment(project, environment):
    environment.wheel("torch", "2.5.1")
    environment.configure("[environments.old]\npip = 'torch'\n[suites.nn]\nkind = 'nn'")
    check = examined(project)[1]["toolchain of local"]
    assert (check["state"], check["detail"]) == (
        "problem",
        "in the environment old: torch 2.5.1 is too old: the least version is 2.6",
    )
