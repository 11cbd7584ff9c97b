import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

HISTORY = Path(__file__).parents[2] / "examples" / "cuda" / "history.py"


@pytest.fixture
def commits(tmp_path):
    printed = subprocess.check_output([sys.executable, HISTORY, tmp_path / "repo"], text=True)
    return printed.splitlines()


def test_history_prints_the_commits_it_made_and_will_not_overwrite_them(tmp_path, commits):
    again = subprocess.run([sys.executable, HISTORY, tmp_path / "repo"], capture_output=True)
    assert again.returncode == 2
    log = ["git", "-C", tmp_path / "repo", "log", "--reverse", "--format=%H %s"]
    assert subprocess.check_output(log, text=True).splitlines() == commits
    assert len(commits) == 8


@pytest.mark.gpu
@pytest.mark.skipif(not shutil.which("nvcc"), reason="needs nvcc")
def test_the_last_commit_has_a_broken_softmax(tmp_path, commits):
    subprocess.run(["make"], cwd=tmp_path / "repo", check=True)
    out = tmp_path / "out.jsonl"

    def bench(**variables):
        environment = os.environ | {"NIGHTBENCH_RESULTS": str(out)} | variables
        subprocess.run([tmp_path / "repo" / "bench"], env=environment, check=True)
        return [(r["case"], r["status"]) for r in map(json.loads, out.read_text().splitlines())]

    assert bench() == [("transpose", "ok")] * 2 + [("softmax", "incorrect")] * 2
    assert bench(NIGHTBENCH_CASES="transpose\nsoft") == [("transpose", "ok")] * 2
