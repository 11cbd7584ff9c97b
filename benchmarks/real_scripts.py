"""A project's own benchmark scripts, unchanged, on two of its commits.

python benchmarks/real_scripts.py CHECKOUT FASTER SLOWER SCRIPT...

It tracks each script at both commits, and lists the cases whose name or status differs between
them. If a time rose by a tenth, it compares the commits on the case that rose most. In
linkedin/Liger-Kernel, for example, 2bf7117b is slower than b7025a70 in
benchmark/scripts/benchmark_fused_add_rms_norm.py.
"""

import json
import shlex
import subprocess
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

from nightbench.harness.devices import gpu_present

CONFIG = """project = "scripts"
[repository]
url = {url}
ref = "{ref}"
[workers.local]
device = "{device}"
"""
CLOCKS = {"cuda": "device", "cpu": "wall"}
NO_RERUNS = "[detection]\nconfirm_budget_s = 0\n"
SUITE = '[suites.{name}]\nkind = "script"\ncommand = {command}\n'
RESULTS = "SELECT suite, case_name, clock, status FROM results WHERE commit_sha = '{sha}'"
RISES = """SELECT suite, case_name, a.value AS faster_us, b.value AS slower_us
FROM results a JOIN results b USING (suite, case_name, backend, clock)
WHERE a.commit_sha = '{faster}' AND b.commit_sha = '{slower}' AND clock = '{clock}'
    AND b.value > 1.1 * a.value
ORDER BY b.value / a.value DESC"""


def main(folder: Path, checkout: Path, faster: str, slower: str, scripts: list[Path]) -> None:
    shas = subprocess.check_output(["git", "rev-parse", faster, slower], cwd=checkout, text=True)
    faster, slower = shas.split()

    device = "cuda" if gpu_present() else "cpu"
    config = CONFIG.format(url=json.dumps(str(checkout)), ref=slower, device=device)
    for script in scripts:
        command = json.dumps(shlex.join(["python", str(script)]))
        config += SUITE.format(name=script.stem, command=command)

    def nightbench(*arguments: str, settings: str = "") -> str:
        (folder / "nightbench.toml").write_text(config + settings)
        start, command = time.monotonic(), [sys.executable, "-m", "nightbench", *arguments]
        done = subprocess.run(command, cwd=folder, capture_output=True, text=True)
        if not done.stdout:
            sys.exit(done.stderr)
        print(f"nightbench {arguments[0]}: {time.monotonic() - start:.1f} s")
        return done.stdout

    cells = []
    for sha in (faster, slower):
        nightbench("run", "--no-report", "--ref", sha, settings=NO_RERUNS)
        rows = json.loads(nightbench("sql", "--format=json", RESULTS.format(sha=sha)))
        print(sha[:10], dict(Counter(f"{row['suite']} {row['status']}" for row in rows)))
        cells.append({tuple(row.values()) for row in rows})
    print("At only one of the commits:", sorted(cells[0] ^ cells[1]) or "nothing")
    query = RISES.format(faster=faster, slower=slower, clock=CLOCKS[device])
    rises = json.loads(nightbench("sql", "--format=json", query))
    print("Slower by a tenth:", *(rises or ["nothing"]), sep="\n  ")
    for rise in rises[:1]:
        only = ["--suite", rise["suite"], "--case", rise["case_name"]]
        print(nightbench("compare", faster, slower, *only))


if __name__ == "__main__":
    if len(sys.argv) < 5:
        sys.exit(__doc__)
    sys.stdout.reconfigure(line_buffering=True)
    with tempfile.TemporaryDirectory() as scratch:
        checkout, faster, slower, *scripts = sys.argv[1:]
        main(Path(scratch), Path(checkout).resolve(), faster, slower, list(map(Path, scripts)))
