"""What a long history costs: python benchmarks/long_history.py [PAST_RUNS...]

It times `rebuild` beside an import of the same results, and then the stages of one more night.
Each past run has 100 cases and a commit of its own, and every fourth commit is off the branch.
"""

import json
import subprocess
import sys
import tempfile
from datetime import UTC, datetime, timedelta
from pathlib import Path

import numpy as np
from measuring import NIGHTBENCH, cost

from nightbench.artifacts import outcome_path, plan_path
from nightbench.harness.environment.machine import describe
from nightbench.home import Home, save
from nightbench.records.incidents import Outcome
from nightbench.records.runs import Night, Run
from nightbench.warehouse.queries.user_sql import ask

CASES = 100
CONFIG = """
project = "lib"
[repository]
url = "lib"
ref = "main"
[suites.ops]
kind = "command"
command = "cp ../../../../../../results.jsonl $NIGHTBENCH_RESULTS"
[workers.local]
device = "cpu"
"""


def results(rng: np.random.Generator) -> str:
    samples = (rng.normal(100, 0.2, (CASES, 15))).round(3).tolist()
    lines = ({"case": f"op{n}", "samples_us": each} for n, each in enumerate(samples))
    return "".join(f"{json.dumps(line)}\n" for line in lines)


def commits(repository: Path, count: int) -> list[str]:
    subprocess.run(["git", "init", "--quiet", "--initial-branch=main", repository], check=True)
    script, parent = "", ""
    for n in range(1, count + 1):
        branch = f"topic{n}" if n % 4 == 2 else "main"
        script += f"commit refs/heads/{branch}\nmark :{n}\n"
        script += f"committer n <n@example.com> {n} +0000\ndata 0\n{parent}\n"
        parent = f"from :{n}\n" if branch == "main" else parent
    marks = repository / ".git/marks"
    command = ["git", "-C", repository, "fast-import", "--quiet", f"--export-marks={marks}"]
    subprocess.run(command, input=script, text=True, check=True)
    return marks.read_text().split()[1::2]


def measure(count: int, folder: Path) -> None:
    home, rng, machine = Home(folder / ".nightbench"), np.random.default_rng(0), describe("cpu")
    (folder / "nightbench.toml").write_text(CONFIG)
    (folder / "results.jsonl").write_text(results(rng))
    for n, sha in enumerate(commits(folder / "lib", count)):
        when, pins = datetime.now(UTC) - timedelta(days=count - n), {"main": sha}
        name = f"{when:%Y%m%dT%H%M%S}-000000"
        same = {"night_id": name, "project": "lib", "pins": pins}
        plan = {"ref": "main", "branch_tip": sha, "case_pins": {}, "cases_of": name}
        night = Night(**same, **plan, started_at=when, assignments=(("local", "ops"),))
        save(plan_path(home, name), night)
        save(outcome_path(home, name), Outcome(counts={}, failed_suites=(), incidents=()))
        where = {"worker": "local", "device": machine.device, "environment": machine.environment}
        run_id = night.run_id("local", "ops")
        run = Run(**same, **where, run_id=run_id, suite="ops", commit_sha=sha, measured_at=when)
        save(home.runs / run_id / "manifest.json", run)
        (home.runs / run_id / "results.jsonl").write_text(results(rng))
    options = ["--home", home.root]
    print(f"{count:,} runs\n  rebuild: {cost(NIGHTBENCH, 'rebuild', *options)}")
    cost(NIGHTBENCH, "export", folder / "all.csv", *options)
    print(f"  import: {cost(NIGHTBENCH, 'import', folder / 'all.csv', '--home', folder / 'other')}")
    night = cost(NIGHTBENCH, "run", "--config", folder / "nightbench.toml", *options)
    stages = ask(home, "SELECT stage, seconds FROM stages ORDER BY started_at").to_pylist()
    print(f"  a night: {night};", ", ".join("{stage} {seconds:.2f}".format(**s) for s in stages))


if __name__ == "__main__":
    for size in map(int, sys.argv[1:] or (10, 365, 1460)):
        with tempfile.TemporaryDirectory() as scratch:
            measure(size, Path(scratch))
