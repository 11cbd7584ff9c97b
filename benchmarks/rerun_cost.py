"""What it costs to confirm an obvious slowdown, beside another release of nightbench.

python benchmarks/rerun_cost.py OTHER_PYTHON [cuda|cpu]

OTHER_PYTHON has the other release installed, with the same torch. Each release gets a few quiet
nights, and then one with four new commits, of which the third does half as much work again.
`compare` is timed as a whole, and also up to its verdict, after which it may explain the change.
"""

import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from measuring import git

QUIET_NIGHTS, COMMITS, CULPRIT = 2, 4, 3
LIBRARY = """import torch

def softmax(x):
    {extra}
    return torch.softmax(x, -1)  # Commit {number}
"""
EXTRA_WORK = "torch.softmax(x[: len(x) // 2], -1)"
CASES = """import scipy.special
import mylib
from nightbench import case

@case(
    inputs=lambda rng: [rng.standard_normal(({rows}, 32_000), dtype="float32")],
    reference=lambda x: scipy.special.softmax(x, -1),
)
def softmax(x):
    return mylib.softmax(x)
"""
ROWS = {"cuda": 1024, "cpu": 32}
CONFIG = """project = "cost"
[repository]
url = "../library"
[workers.local]
device = "{device}"
[suites.ops]
kind = "python"
path = "cases.py"
"""
# The command line, which also writes how long some of its stages took.
WITH_STAGE_TIMES = """
import importlib.util, json, runpy, time

def timed(stage, module, name):
    module = importlib.import_module(f"nightbench.tasks.{module}")
    function = getattr(module, name)
    def call(*arguments):
        start = time.monotonic()
        result = function(*arguments)
        with open(f"{stage}.json", "w") as file:
            json.dump(time.monotonic() - start, file)
        return result
    setattr(module, name, call)

timed("confirm", "confirm", "confirm_night")
timed("bisect", "bisect", "bisect_night")
if importlib.util.find_spec("nightbench.tasks.explain"):
    timed("explain", "commands.compare", "_with_explanations")
runpy.run_module("nightbench", run_name="__main__")
"""


def make_library(folder: Path) -> list[str]:
    """Returns the commits, oldest first."""

    folder.mkdir()
    git(folder, "init", "--quiet", "--initial-branch=main")
    for number in range(COMMITS + 1):
        extra = EXTRA_WORK if number >= CULPRIT else ""
        (folder / "mylib.py").write_text(LIBRARY.format(extra=extra, number=number))
        git(folder, "add", ".")
        git(folder, "commit", "--quiet", "--message", f"Commit {number}")
    return git(folder, "rev-list", "--reverse", "HEAD").split()


def seconds(python: str, folder: Path, device: str, commits: list[str]) -> dict[str, float]:
    folder.mkdir()
    (folder / "nightbench.toml").write_text(CONFIG.format(device=device))
    (folder / "cases.py").write_text(CASES.format(rows=ROWS[device]))

    def nightbench(*arguments: str, status: int, says: str) -> None:
        command = [python, "-c", WITH_STAGE_TIMES, *arguments]
        done = subprocess.run(command, cwd=folder, capture_output=True, text=True)
        if done.returncode != status or says not in done.stdout:
            sys.exit(f"{python} gave another verdict:\n{done.stdout}{done.stderr}")

    for _ in range(QUIET_NIGHTS):
        nightbench("run", "--no-report", "--ref", commits[0], status=0, says="Results:")
    nightbench("run", "--no-report", status=1, says=f"caused by {commits[CULPRIT][:10]}")
    found = {s: json.loads((folder / f"{s}.json").read_text()) for s in ("confirm", "bisect")}
    start = time.monotonic()
    nightbench("compare", commits[0], commits[-1], status=1, says="slower")
    found["compare"] = time.monotonic() - start
    explained = folder / "explain.json"
    explaining = json.loads(explained.read_text()) if explained.exists() else 0
    return found | {"compare's verdict": found["compare"] - explaining}


def main(folder: Path, other_python: str, device: str = "cuda") -> None:
    commits = make_library(folder / "library")
    ours = seconds(sys.executable, folder / "ours", device, commits)
    other = seconds(str(Path(other_python).absolute()), folder / "other", device, commits)
    for name, took in ours.items():
        print(
            f"{name}: {took:.1f} s against {other[name]:.1f} s, {other[name] / took:.1f}x as fast"
        )


if __name__ == "__main__":
    if len(sys.argv) not in (2, 3):
        sys.exit(__doc__)
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch), *sys.argv[1:])
