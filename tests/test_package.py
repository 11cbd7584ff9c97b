"""The wheel, built from the files that git tracks and used outside the checkout."""

import email
import os
import shutil
import subprocess
import sys
import sysconfig
import zipfile
from pathlib import Path

import pytest

from nightbench.cli.demo import PLANTED
from nightbench.home import Home
from scenes import ROOT, body, parse_email, rows

pytestmark = pytest.mark.slow

SHIPPED = ("src/nightbench", "tasks", "checks", "warehouse", "dags", "docker")


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    folder = tmp_path_factory.mktemp("wheel")
    for name in (*SHIPPED, "pyproject.toml", "README.md", "LICENSE"):
        if (ROOT / name).is_dir():
            shutil.copytree(ROOT / name, folder / name, symlinks=True)
        else:
            shutil.copy(ROOT / name, folder)
    build = "from setuptools.build_meta import build_wheel; build_wheel('dist')"
    subprocess.run([sys.executable, "-P", "-c", build], cwd=folder, check=True, capture_output=True)
    with zipfile.ZipFile(next(folder.glob("dist/*.whl"))) as archive:
        yield archive


def test_every_source_file_ships_under_one_name(wheel):
    expected = {
        f"nightbench/{path.relative_to(ROOT)}".replace("src/nightbench/", "")
        for folder in SHIPPED
        for path in (ROOT / folder).rglob("*")
        if path.is_file() and not {"__pycache__", ".env"} & set(path.parts)
    }
    assert {name for name in wheel.namelist() if ".dist-info/" not in name} == expected


def test_airflow_and_the_frameworks_are_separate_extras(wheel):
    [name] = [name for name in wheel.namelist() if name.endswith("/METADATA")]
    required = email.message_from_bytes(wheel.read(name)).get_all("Requires-Dist")
    extras = {"apache-airflow": {"airflow", "fleet"}, "torch": {"torch"}, "jax": {"jax"}}
    for package, names in extras.items():
        markers = {line.partition("; ")[2] for line in required if line.startswith(package)}
        assert markers == {f'extra == "{name}"' for name in names}


def test_the_demo_runs_from_the_wheel_with_no_environment_activated(wheel, tmp_path):
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", tmp_path / "env"], check=True)
    [packages] = tmp_path.glob("env/lib/*/site-packages")
    wheel.extractall(packages)
    # Dependencies are borrowed. Their .pth files, the editable install among them, are not read.
    (packages / "borrowed.pth").write_text(sysconfig.get_path("purelib"))
    env = {"PATH": f"{Path(shutil.which('git')).parent}:{os.defpath}", "HOME": str(tmp_path)}
    command = [tmp_path / "env/bin/python", "-m", "nightbench", "demo"]
    result = subprocess.run(command, cwd=tmp_path, env=env, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    assert "softmax slower" in result.stdout
    assert "rms_norm incorrect" in result.stdout
    assert "test_logsumexp[1000] failing" in result.stdout
    assert result.stdout.count("\n  Why: ") >= 2
    assert (
        ' of the change)\n      + log.debug(f"softmax of {x[:16].tolist()}")\n  Why: '
        in result.stdout
    )
    assert result.stdout.count("\n  Undoing it on main ") >= len(PLANTED)
    home = Home(tmp_path / "nightbench-demo/.nightbench")
    [message] = home.outbox.glob("*.eml")
    for subject in PLANTED:
        assert subject in body(parse_email(message.read_bytes()))
    assert rows(home, "SELECT count(DISTINCT commit_sha) FROM results") == [(7,)]
