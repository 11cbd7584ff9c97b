"""A backfill of a project's own benchmarks, beside the tool that they were written for.

python benchmarks/existing.py CHECKOUT A..B

The checkout has one pytest or asv suite, and this Python has its dependencies and its tool. Both
sides measure every commit of the range with the benchmarks of the checkout's HEAD. The tool is
spared its builds, and is not asked to find or confirm a regression.
"""

import os
import subprocess
import sys
import tempfile
import time
import tomllib
from pathlib import Path

from measuring import git


def ours(clone: Path, span: str) -> float:
    start = time.monotonic()
    for command in (["init"], ["backfill", span]):
        subprocess.run([sys.executable, "-m", "nightbench", *command], cwd=clone)
    return time.monotonic() - start


def theirs(clone: Path, span: str) -> float:
    [suite] = tomllib.loads((clone / "nightbench.toml").read_text())["suites"].values()
    head, first = git(clone, "rev-parse", "HEAD", span.partition("..")[0]).split()
    commits = [first, *git(clone, "rev-list", "--first-parent", "--reverse", span).split()]
    path = f"{clone}{os.pathsep}{clone / 'src'}"
    env = os.environ | {"PYTHONPATH": path, "ASV_PYTHONPATH": path, "HOME": str(clone)}

    def run(*arguments: str) -> None:
        subprocess.run([sys.executable, "-m", *arguments], cwd=clone, env=env, check=True, stdout=2)

    is_asv = suite["kind"] == "asv"
    if is_asv:
        git(clone, "checkout", "--quiet", "-B", "master")  # asv's default branch must exist
        run("asv", "machine", "--yes")
    start = time.monotonic()
    for commit in commits:
        git(clone, "checkout", "--quiet", "--force", commit)
        git(clone, "checkout", head, "--", suite["path"], *(["asv.conf.json"] if is_asv else []))
        if is_asv:
            run("asv", "run", "--python=same", f"--set-commit-hash={commit}")
        else:
            run("pytest", "--quiet", "--benchmark-only", "--benchmark-quiet", suite["path"])
    return time.monotonic() - start


if __name__ == "__main__":
    checkout, span = sys.argv[1:]
    with tempfile.TemporaryDirectory() as folder:
        clone = Path(folder, Path(checkout).name)
        git(Path.cwd(), "clone", "--quiet", checkout, str(clone))
        own_s = ours(clone, span)
        print(f"nightbench: {own_s:.0f} s", flush=True)
        their_s = theirs(clone, span)
    print(f"Their own tool: {their_s:.0f} s. nightbench took {own_s / their_s:.0%} of that.")
