"""What a night of a project's scripts costs, beside the time that they take on their own.

python benchmarks/overlap.py CHECKOUT FOLDER [SCRIPT...]

The default scripts are six of linkedin/Liger-Kernel's. It runs a night from empty caches and one
from warm caches, then each script by itself from empty caches, and a night that overlaps nothing.
The scripts' own time from warm caches comes last. A step that would end after LIMIT_S is left out,
and a second call with the same FOLDER goes on from there.
"""

import json
import os
import shlex
import statistics
import subprocess
import sys
import time
from collections import Counter
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

from nightbench.harness.devices import gpu_present
from nightbench.harness.environment.machine import cores
from nightbench.records.job import COMPILE_CACHES

LIGER = ("cpo_loss", "attn_res", "cross_entropy", "fused_add_rms_norm", "layer_norm", "rms_norm")
LIMIT_S = 570
CONFIG = """project = "scripts"
[repository]
url = {url}
ref = "{ref}"
[workers.local]
device = "{device}"
[detection]
confirm_budget_s = 0
"""
SUITE = '[suites.{name}]\nkind = "script"\ncommand = {command}\n'
LAST_NIGHT = """SELECT suite, case_name, clock, status, tainted, value
FROM results WHERE run_id IN (
    SELECT run_id FROM runs WHERE night_id = (SELECT arg_max(night_id, measured_at) FROM runs)
)"""

Step = dict[str, Any]


def night(folder: Path, checkout: Path, scripts: list[Path], settings: str = "") -> Step:
    ref = subprocess.check_output(["git", "rev-parse", "HEAD"], cwd=checkout, text=True).strip()
    device = "cuda" if gpu_present() else "cpu"
    config = CONFIG.format(url=json.dumps(str(checkout)), ref=ref, device=device)
    for script in scripts:
        command = json.dumps(shlex.join(["python", str(script)]))
        config += SUITE.format(name=script.stem, command=command) + settings
    (folder / "nightbench.toml").write_text(config)
    nightbench, start = [sys.executable, "-m", "nightbench"], time.monotonic()
    with (folder / "nights.log").open("a") as log:
        subprocess.run([*nightbench, "run", "--no-report"], cwd=folder, stdout=log, stderr=log)
    seconds = time.monotonic() - start
    rows = subprocess.check_output([*nightbench, "sql", "--format=json", LAST_NIGHT], cwd=folder)
    return {"seconds": seconds, "rows": json.loads(rows)}


def on_their_own(folder: Path, checkout: Path, scripts: list[Path]) -> Step:
    """In a clone, since scripts write their results into the tree."""
    if not (tree := folder / "tree").exists():
        subprocess.run(["git", "clone", "--quiet", checkout, tree], check=True)
    env = os.environ | {name: str(folder / name.lower()) for name in COMPILE_CACHES}
    env["PYTHONPATH"] = os.pathsep.join([str(tree / "src"), str(tree)])
    start = time.monotonic()
    with (folder / "scripts.log").open("a") as log:
        for script in scripts:
            command = [sys.executable, str(script)]
            if subprocess.run(command, cwd=tree, env=env, stdout=log, stderr=log).returncode:
                print(f"{script} failed on its own: see {log.name}")
    return {"seconds": time.monotonic() - start}


def differences(a: Step, b: Step) -> str:
    """By clock, how far the values of one night lie from those of another."""
    first, second = (
        {(row["suite"], row["case_name"], row["clock"]): row["value"] for row in each["rows"]}
        for each in (a, b)
    )
    parts = [f"{len(first.keys() ^ second.keys())} cells in only one"]
    for clock in ("wall", "device"):
        cells = [key for key in first if key[2] == clock and first[key] and second.get(key)]
        if changes := [first[key] / second[key] - 1 for key in cells]:
            sizes = sorted(map(abs, changes))
            half, most = (sizes[int(share * len(sizes))] for share in (0.5, 0.9))
            parts.append(
                f"{clock}: median {statistics.median(changes):+.2%}, half within"
                f" {half:.2%}, nine in ten within {most:.2%}"
            )
    return "; ".join(parts)


def main(folder: Path, checkout: Path, scripts: list[Path]) -> None:
    ours, theirs = (partial(each, folder, checkout, scripts) for each in (night, on_their_own))
    # Each with an earlier step that takes about as long.
    steps: dict[str, tuple[Callable[[], Step], str]] = {
        "night, empty caches": (ours, ""),
        "night, warm caches": (ours, ""),
        "scripts, empty caches": (theirs, ""),
        "night without overlap": (partial(ours, "parallel_setup = 1\n"), "night, empty caches"),
        "scripts, warm caches": (theirs, "scripts, empty caches"),
    }
    stored, start = folder / "steps.json", time.monotonic()
    done: dict[str, Step] = json.loads(stored.read_text()) if stored.exists() else {}
    print(f"{len(scripts)} scripts on {cores()} cores, in {folder}")
    for name, (run, like) in steps.items():
        if name not in done:
            if like and time.monotonic() - start + done[like]["seconds"] > LIMIT_S:
                print(f"{name}: left for another call")
                continue
            done[name] = run()
            stored.write_text(json.dumps(done))
        rows = done[name].get("rows", [])
        statuses = Counter("tainted" if row["tainted"] else row["status"] for row in rows)
        print(f"{name}: {done[name]['seconds']:.1f} s", dict(statuses) or "")
    for caches, target in (("empty", "a third"), ("warm", "half")):
        if own := done.get(f"scripts, {caches} caches"):
            share = done[f"night, {caches} caches"]["seconds"] / own["seconds"]
            print(f"From {caches} caches: {share:.0%} of their own time. The target is {target}.")
    warm = done["night, warm caches"]
    print("Two nights with overlap:", differences(warm, done["night, empty caches"]))
    if alone := done.get("night without overlap"):
        print("With overlap and without:", differences(warm, alone))


if __name__ == "__main__":
    if len(sys.argv) < 3:
        sys.exit(__doc__)
    sys.stdout.reconfigure(line_buffering=True)
    given = sys.argv[3:] or [f"benchmark/scripts/benchmark_{name}.py" for name in LIGER]
    kept = Path(sys.argv[2]).resolve()
    kept.mkdir(parents=True, exist_ok=True)
    main(kept, Path(sys.argv[1]).resolve(), list(map(Path, given)))
