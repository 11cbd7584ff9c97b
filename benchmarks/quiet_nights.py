"""The emails that unchanged code gets: python benchmarks/quiet_nights.py HISTORY.csv [SEED...]

The file has the columns series, value and commit, with the runs in order. Each series loses its
running median, and what remains is its noise. Nights draw that noise in blocks of three runs, and
each process of a rerun draws one run. Everything else is the real pipeline, with a commit a night.
"""

import json
import os
import subprocess
import sys
import tempfile
from email import message_from_bytes
from email.policy import default
from pathlib import Path

import numpy as np
from real_noise import noise_of
from typer.testing import CliRunner

from nightbench.cli import app

NIGHTS, BLOCK, MAX_SERIES = 60, 3, 150
RERUN_PROCESSES = 20_000
CONFIG = """
project = "quiet"
[repository]
url = "lib"
[suites.noise]
kind = "command"
command = "sh {folder}/draw.sh"
[workers.local]
device = "cpu"
"""
# The first process of a night is the night's own.
DRAW = """
cd {folder}
if [ -e tonight ]; then mv tonight "$NIGHTBENCH_RESULTS"; exit; fi
echo >> drawn
cp "runs/$(sed -n "$(wc -l < drawn){{p;q}}" draws)" "$NIGHTBENCH_RESULTS"
"""


def git(folder: Path, *arguments: str) -> None:
    identity = ["-c", "user.name=nightbench", "-c", "user.email=bench@example.com"]
    subprocess.run(["git", "-C", folder, *identity, *arguments], check=True, capture_output=True)


def emails(noise: np.ndarray, seed: int, folder: Path) -> list[str]:
    """The subject of each one."""
    rng = np.random.default_rng(seed)
    noise = noise[:, rng.permutation(noise.shape[1])[:MAX_SERIES]]
    blocks = len(noise) // BLOCK
    chosen = rng.choice(blocks, NIGHTS // BLOCK, replace=blocks < NIGHTS // BLOCK)
    for name in ("runs", "lib"):
        (folder / name).mkdir()
    for run, times in enumerate(100 * np.exp(noise)):
        lines = (json.dumps({"case": f"case{n:03}", "median_us": t}) for n, t in enumerate(times))
        (folder / "runs" / str(run)).write_text("\n".join(lines))
    np.savetxt(folder / "draws", rng.integers(len(noise), size=RERUN_PROCESSES), "%d")
    (folder / "draw.sh").write_text(DRAW.format(folder=folder))
    (folder / "nightbench.toml").write_text(CONFIG.format(folder=folder))
    git(folder / "lib", "init")
    places = [f"--config={folder}/nightbench.toml", f"--home={folder}/home"]
    for night, run in enumerate((chosen[:, None] * BLOCK + np.arange(BLOCK)).ravel()):
        (folder / "lib" / "README").write_text(str(night))
        git(folder / "lib", "add", ".")
        git(folder / "lib", "commit", "--message", f"Night {night}")
        (folder / "tonight").write_bytes((folder / "runs" / str(run)).read_bytes())
        CliRunner().invoke(app, ["run", "--no-report", *places], catch_exceptions=False)
    messages = sorted((folder / "home" / "outbox").rglob("*.eml"))
    return [str(message_from_bytes(m.read_bytes(), policy=default)["Subject"]) for m in messages]


def main(path: str, *seeds: str) -> None:
    noise = noise_of(path)
    for seed in seeds or ("0",):
        with tempfile.TemporaryDirectory() as scratch:
            os.environ["NIGHTBENCH_LOCKS"] = scratch  # nothing here is timed
            subjects = emails(noise, int(seed), Path(scratch))
            processes = (
                len(Path(scratch, "drawn").read_text()) if Path(scratch, "drawn").exists() else 0
            )
        print(
            f"seed {seed}: {len(subjects)} emails in {NIGHTS} nights, {processes} rerun processes"
        )
        for subject in subjects:
            print(f"  {subject}", flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
