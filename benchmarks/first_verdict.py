"""What a newcomer waits for: python benchmarks/first_verdict.py CHECKOUT

In a new clone of the checkout's HEAD, it runs `init` and the command that that prints. The active
environment has the project's dependencies. Each line of output gets the seconds since the start.
"""

import os
import re
import shlex
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from measuring import git

NIGHTBENCH = [sys.executable, "-m", "nightbench"]
MOMENTS = {
    "first result": r"Measured .*\d ok|.* spent.*, [1-9][\d,]*( of [\d,]+)? cases?$",
    "first judgement": "Judged ",
    "first culprit": "Culprit of ",
}

if __name__ == "__main__":
    [checkout] = sys.argv[1:]
    with tempfile.TemporaryDirectory() as folder:
        clone = Path(folder, Path(checkout).resolve().name)
        git(Path.cwd(), "clone", "--quiet", checkout, str(clone))
        start, seen = time.monotonic(), {}
        printed = subprocess.check_output([*NIGHTBENCH, "init"], cwd=clone, text=True)
        print(printed, end="", flush=True)
        with subprocess.Popen(
            [*NIGHTBENCH, *shlex.split(printed.rpartition(": nightbench ")[2])],
            cwd=clone,
            env=os.environ | {"PYTHONUNBUFFERED": "1"},
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        ) as command:
            for line in command.stdout or ():
                print(f"{(at := time.monotonic() - start):4.0f} {line}", end="", flush=True)
                seen = {
                    name: at for name, form in MOMENTS.items() if re.match(form, line.strip())
                } | seen
        seen["end"] = time.monotonic() - start
    moments = sorted(seen.items(), key=lambda each: each[1])
    print(", ".join(f"{name} {at:.0f} s" for name, at in moments), f"(status {command.returncode})")
