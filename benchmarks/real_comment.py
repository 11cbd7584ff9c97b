"""`compare` across a commit that only adds a comment, from empty caches.

python benchmarks/real_comment.py CHECKOUT FILE SCRIPT [CASE...]

The comment goes at the top of FILE, in a clone. That moves each Triton kernel in it, which then
compiles and tunes again. It should exit 0, with every series of the device clock unchanged. In
fla-org/flash-linear-attention, for example, take the file of `l2norm_fwd_kernel`, the script
benchmarks/modules/benchmark_l2norm.py, and the cases '*[D=128,fused*]' and '*[D=256,fused*]'.
"""

import json
import os
import shlex
import subprocess
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

from real_scripts import CONFIG, SUITE

from nightbench.harness.devices import gpu_present
from nightbench.records.job import COMPILE_CACHES

BUDGET_S = 480


def main(folder: Path, checkout: str, file: str, script: str, *cases: str) -> int:
    clone = folder / "clone"
    subprocess.run(["git", "clone", "--quiet", checkout, clone], check=True)
    (clone / file).write_text("# A comment.\n" + (clone / file).read_text())
    author = ["-c", "user.name=nightbench", "-c", "user.email=nightbench@example.com"]
    subprocess.run(["git", *author, "commit", "-qam", "Add a comment"], cwd=clone, check=True)
    config = CONFIG.format(url='"clone"', ref="HEAD", device="cuda" if gpu_present() else "cpu")
    config += SUITE.format(name="script", command=json.dumps(shlex.join(["python", script])))
    (folder / "nightbench.toml").write_text(config)

    arguments = ["HEAD~", "HEAD", "--format=json", f"--budget={BUDGET_S}"]
    arguments += [f"--case={each}" for each in cases]
    env = os.environ | {name: str(folder / name) for name in COMPILE_CACHES}
    start, command = time.monotonic(), [sys.executable, "-m", "nightbench", "compare", *arguments]
    done = subprocess.run(command, cwd=folder, env=env, stdout=subprocess.PIPE, text=True)
    print(f"Exit status {done.returncode}, in {time.monotonic() - start:.1f} s")
    rows = json.loads(done.stdout or "[]")
    found = Counter((row["clock"], row["verdict"], row["pairs"], row["reason"]) for row in rows)
    for (clock, verdict, pairs, reason), count in found.most_common():
        print(f"  {clock}: {count} {verdict} after {pairs} pairs. {reason}")
    return done.returncode


if __name__ == "__main__":
    if len(sys.argv) < 4:
        sys.exit(__doc__)
    with tempfile.TemporaryDirectory() as scratch:
        sys.exit(main(Path(scratch), *sys.argv[1:]))
