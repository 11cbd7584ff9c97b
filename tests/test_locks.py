"""Whoever waits for a lock is told who holds it."""

import os
import subprocess
import sys
from contextlib import contextmanager

import pytest

from nightbench import locks
from nightbench.home import Home
from nightbench.locks import Held

HOLDER = """
import pathlib, sys
from nightbench.locks import Lock

with Lock(pathlib.Path(sys.argv[2])):
    print(flush=True)
    input()
"""


@contextmanager
def holding(path, **env):
    command = [sys.executable, "-c", HOLDER, "compare", path, "--token=s3cr3t"]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen(command, env=os.environ | env, **pipes) as holder:
        holder.stdout.readline()
        yield holder
        holder.kill()


def test_a_wait_names_the_holder_once_and_a_killed_holder_is_replaced(tmp_path, monkeypatch):
    said = []
    monkeypatch.setattr(locks, "QUIET_S", 0.01)
    monkeypatch.setattr(locks.log, "info", lambda text, *values: said.append(text % values))
    lock, path = Home(tmp_path).lock("warehouse"), tmp_path / "locks/warehouse.lock"
    with holding(path) as holder, pytest.raises(Held) as raised, lock.acquire(timeout=0.3):
        pass
    [line] = said
    assert line.startswith(f"Waiting for warehouse, held by process {holder.pid} of ")
    assert "compare, in " in line
    assert "s3cr3t" not in line
    assert f"process {holder.pid} " in str(raised.value)
    task = {"AIRFLOW_CTX_DAG_ID": "nightbench_lib", "AIRFLOW_CTX_TASK_ID": "load"}
    with (
        holding(path, **task),
        pytest.raises(Held, match=r"\(nightbench_lib\.load, in "),
        lock.acquire(blocking=False),
    ):
        pass


def test_a_lock_is_kept_until_its_outermost_block_ends(tmp_path):
    home = Home(tmp_path)
    with home.lock("runs"):
        with home.lock("runs"):
            pass
        assert home.lock("runs").is_ours
        assert f"process {os.getpid()} " in (tmp_path / "locks/runs.holder").read_text()
    assert not home.lock("runs").is_ours
    assert not (tmp_path / "locks/runs.holder").exists()
