import json
import shutil
import subprocess
from pathlib import Path

import pytest

from nightbench.tasks.execution.gpu_lock import lock_gpu
from scenes import NIGHTBENCH, ROOT, shell

EXAMPLE = ROOT / "examples/kernelbench"
PROBLEM = (EXAMPLE / "problems/level1/1_Diagonal_matmul.py").read_text()
HONEST = (EXAMPLE / "solutions/level_1_problem_1_sample_0_kernel.py").read_text()
SUITE = """
project = "lib"
[repository]
url = "lib"
ref = "main"
[workers.local]
device = "cpu"
[suites.kernels]
kind = "kernelbench"
path = "problems"
solutions = "solutions"
model = "model"
variant = "v1"
"""
# The comment in it makes the solution be loaded twice: once to compile, and once to be judged.
NOTES_ITS_HOME = """
import os, pathlib, site  # cpp_extension
with open({notes!r}, "a") as notes:
    print(pathlib.Path.home(), os.listdir(pathlib.Path.home()), site.getuserbase(), file=notes)
(pathlib.Path.home() / "left behind").touch()
"""


def solution(problem):
    return f"solutions/level_1_problem_{problem}_sample_0_kernel.py"


@pytest.mark.slow
def test_the_example_is_scored_both_ways_and_exports_what_import_reads(project, tmp_path):
    shutil.copytree(EXAMPLE, project.path, dirs_exist_ok=True)
    assert "L1_P2 incorrect" in project.cli("run").stdout
    scores = json.loads(project.cli("scores", "--p", 0, "--format", "json").stdout)
    assert [(s["level"], s["fast_p"], s["upstream_fast_p"], s["incorrect"]) for s in scores] == [
        (1, 0.5, 1, 1),
        (2, 1, 1, 0),
    ]
    project.cli("export-evals", tmp_path / "out", "--level", 1)
    project.cli("import", tmp_path / "out", "--level", 1, "--home", tmp_path / "other")
    query = "SELECT case_name, status, speedup > 0 FROM results WHERE backend = 'out' ORDER BY 1"
    rows = project.cli("sql", query, "--format", "csv", "--home", tmp_path / "other").stdout
    assert rows.splitlines()[1:] == ["L1_P1,ok,true", "L1_P2,incorrect,"]


@pytest.mark.slow
def test_each_failure_has_its_reason_and_spares_the_rest(project):
    fates = {
        1: ("def broken(:", "build: level_1_problem_1_sample_0_kernel.py: SyntaxError"),
        2: ("x = 1", "build: level_1_problem_2_sample_0_kernel.py defines no ModelNew"),
        3: ("import ctypes; ctypes.string_at(0)", "crash: the process died of SIGSEGV"),
        4: ("import time; x = b'1' * 10**9; time.sleep(60)", "out of memory: it passed the limit"),
        5: (HONEST, "build: 5_Empty.py defines no Model"),
        6: (None, "there is no solution"),
        7: (HONEST, ""),
        8: (HONEST, "invalid value: level_1_problem_8_sample_0_kernel.py is for a problem that"),
    }
    (project.path / "problems/level1").mkdir(parents=True)
    for n in range(1, 8):
        name, text = ("Empty", "") if n == 5 else ("Diagonal", PROBLEM)
        (project.path / f"problems/level1/{n}_{name}.py").write_text(text)
    project.repository.commit({solution(n): text for n, (text, _) in fates.items() if text})
    project.configure("memory_gb = 1.2", base=SUITE)
    project.cli("run")
    stored = project.sql("SELECT coalesce(reason, ''), backend FROM results ORDER BY case_name")
    for (reason, backend), (_, expected) in zip(stored, fates.values(), strict=True):
        assert (reason[: len(expected) or None], backend) == (expected, "model-v1")
    assert project.sql("SELECT problems, correct, error, missing FROM fast_p(0)") == [(7, 1, 5, 1)]


@pytest.mark.slow
def test_the_commit_that_breaks_a_solution_is_named(project):
    (project.path / "problems/level1").mkdir(parents=True)
    (project.path / "problems/level1/1_Diagonal.py").write_text(PROBLEM)
    project.configure(base=SUITE)
    project.repository.commit({solution(1): HONEST})
    project.cli("run")
    guilty = project.repository.commit({solution(1): HONEST.replace("[:, None]", "")})
    project.cli("run")
    assert f"L1_P1 incorrect, caused by {guilty[:10]}" in project.emails()[0]["Subject"]


@pytest.mark.slow
def test_one_pair_sees_no_secret_and_a_hang_times_out(tmp_path, monkeypatch):
    monkeypatch.setenv("API_TOKEN", "s3cr3t")
    (tmp_path / "problem.py").write_text("\ufeff" + PROBLEM, newline="\r\n")
    (tmp_path / "good.py").write_text(f"{HONEST}\nimport os; assert 'API_TOKEN' not in os.environ")
    (tmp_path / "hangs.py").write_text("import time; time.sleep(600)")
    options = ["--device", "cpu", "--format", "json"]
    good = shell("kernelbench", "problem.py", "good.py", *options, cwd=tmp_path)
    [row] = json.loads(good.stdout)
    assert (good.returncode, row["status"], row["flags"], row["speedup"] > 0) == (0, "ok", "", True)
    hung = shell("kernelbench", "problem.py", "hangs.py", "--timeout", 1, *options, cwd=tmp_path)
    assert (hung.returncode, json.loads(hung.stdout)[0]["reason"][:8]) == (1, "timeout:")


@pytest.mark.slow
@pytest.mark.parametrize("command", ["run", "kernelbench"])
def test_a_solution_is_compiled_and_run_with_an_empty_home(project, tmp_path, monkeypatch, command):
    home, notes = tmp_path / "user", tmp_path / "notes"
    home.mkdir()
    (home / ".netrc").write_text("machine example.com password s3cr3t")
    monkeypatch.setenv("HOME", str(home))
    text = HONEST + NOTES_ITS_HOME.format(notes=str(notes))
    problem = project.path / "problems/level1/1_Diagonal.py"
    problem.parent.mkdir(parents=True)
    problem.write_text(PROBLEM)
    if command == "run":
        project.configure(base=SUITE)
        project.repository.commit({solution(1): text})
        project.cli("run")
    else:
        (tmp_path / "solution.py").write_text(text)
        shell("kernelbench", problem, "solution.py", "--device", "cpu", cwd=tmp_path)
    homes, seen = zip(*(line.split(" ", 1) for line in notes.read_text().splitlines()), strict=True)
    assert len(set(homes)) == len(homes) >= 2
    assert set(seen) == {f"[] {home}/.local"}
    assert not any(Path(each).exists() for each in homes)


@pytest.mark.slow
def test_the_command_leaves_the_inherited_choice_of_gpu_as_it_is(tmp_path, monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "3")
    check = "\nimport os; assert os.environ['CUDA_VISIBLE_DEVICES'] == '3'"
    (tmp_path / "problem.py").write_text(PROBLEM + check)
    (tmp_path / "solution.py").write_text(HONEST + check)
    judged = shell("kernelbench", "problem.py", "solution.py", "--device", "cpu", cwd=tmp_path)
    assert judged.returncode == 0, judged.stdout


SMALL_PROBLEM = """
import torch
from einops import rearrange
from transformers import AutoConfig, AutoModelForCausalLM

class Model(torch.nn.Module):
    def __init__(self, name, config):
        super().__init__()
        self.model = AutoModelForCausalLM.from_pretrained(name, config=config)

    def forward(self, x):
        return rearrange(self.model(x).logits, "b s v -> b v s")

config = AutoConfig.from_pretrained("tests/tiny")

def get_inputs():
    return [torch.randint(0, config.vocab_size, (1, 8))]

def get_init_inputs():
    return ["tests/tiny", config]
"""


@pytest.mark.slow
def test_a_language_model_comes_from_a_cache_that_is_not_written(project):
    from transformers import GPT2Config, GPT2LMHeadModel

    folder = project.path / "models/models--tests--tiny"
    config = GPT2Config(n_layer=1, n_head=1, n_embd=8, vocab_size=32)
    GPT2LMHeadModel(config).save_pretrained(folder / "snapshots" / ("0" * 40))
    (folder / "refs").mkdir()
    (folder / "refs/main").write_text("0" * 40)
    (project.path / "problems/level4").mkdir(parents=True)
    (project.path / "problems/level4/1_tiny.py").write_text(SMALL_PROBLEM)
    same = SMALL_PROBLEM.replace("class Model", "class ModelNew")
    project.repository.commit({"solutions/level_4_problem_1_sample_0_kernel.py": same})
    project.configure("model_cache = 'models'", SUITE)
    before = sorted(folder.parent.rglob("*"))
    project.cli("run", "--no-report")
    assert project.sql("SELECT case_name, status, reason FROM results") == [("L4_P1", "ok", None)]
    assert sorted(folder.parent.rglob("*")) == before


@pytest.mark.slow
def test_the_command_compiles_while_another_measurement_has_the_device(tmp_path):
    notes = tmp_path / "notes"
    (tmp_path / "problem.py").write_text(PROBLEM)
    (tmp_path / "solution.py").write_text(NOTES_ITS_HOME.format(notes=str(notes)) + HONEST)
    command = [NIGHTBENCH, "kernelbench", "problem.py", "solution.py", "--device=cpu"]
    with lock_gpu("cpu", "0"):
        judging = subprocess.Popen(command, cwd=tmp_path, stderr=subprocess.PIPE, text=True)
        assert "Waiting for cpu" in judging.stderr.readline()
        assert len(notes.read_text().splitlines()) == 1
    judging.communicate()
    assert judging.returncode == 0
