"""On a GPU: quiet nights, then a small slowdown among 16 commits.

python benchmarks/alerting.py NIGHTS PERCENT

It tracks examples/cuda through `nightbench run`, and needs nvcc. How much extra work that takes
depends on the GPU, so it first tries several amounts.
"""

import json
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from measuring import git

EXAMPLE = Path(__file__).parent.parent / "examples/cuda"
COMMITS, CULPRIT = 16, 11
ANCHOR = "  largest = warp_max(largest);\n"
EXTRA = "  for (int i = threadIdx.x; i < {}; i += WARP) largest = fmaxf(largest, {}(in + i));\n"
AMOUNTS = [
    EXTRA.format(n, load) for n in (32, 64, 128, 256, 512, 1024) for load in ("__ldcg", "__ldca")
]


def build(folder: Path, extra: str) -> Path:
    kernel = shutil.copytree(EXAMPLE, folder) / "kernel.cu"
    kernel.write_text(kernel.read_text().replace(ANCHOR, extra + ANCHOR))
    subprocess.run(["make", "-s"], cwd=folder, check=True)
    return folder / "bench"


def softmax_us(program: Path) -> float:
    env = os.environ | {"NIGHTBENCH_CASES": "softmax"}
    output = subprocess.check_output([program], env=env, text=True)
    rows = map(json.loads, output.splitlines())
    return next(statistics.median(r["samples_us"]) for r in rows if r.get("clock") == "device")


def extra_work(folder: Path, ratio: float) -> str:
    extras = ["", *AMOUNTS]
    with ThreadPoolExecutor() as pool:
        programs = list(pool.map(build, [folder / str(n) for n in range(len(extras))], extras))
    base, *times = map(softmax_us, programs)
    print("Slowdowns tried:", *(f"{each / base - 1:+.1%}" for each in times))
    return min(zip(times, AMOUNTS, strict=True), key=lambda pair: abs(pair[0] / base - ratio))[1]


def main(folder: Path, quiet_nights: int, percent: float) -> None:
    extra = extra_work(folder / "trials", 1 + percent / 100)
    repository = shutil.copytree(EXAMPLE, folder / "kernels")
    shutil.copy(EXAMPLE / "nightbench.toml", folder)

    def commit(subject: str, code: str = "") -> str:
        kernel = repository / "kernel.cu"
        kernel.write_text(kernel.read_text().replace(ANCHOR, code + ANCHOR) + f"// {subject}\n")
        git(repository, "add", ".")
        git(repository, "commit", "--quiet", "--message", subject)
        return git(repository, "rev-parse", "HEAD")

    def night() -> None:
        start = time.perf_counter()
        command = [sys.executable, "-m", "nightbench", "run"]
        done = subprocess.run(command, cwd=folder, capture_output=True, text=True)
        emails = len(list(folder.glob(".nightbench/outbox/*.eml")))
        if done.returncode not in (0, 1) or "Results:" not in done.stdout:  # a crash exits 1 too
            sys.exit(f"A night did not run:\n{done.stderr}")
        print(done.stdout.strip())
        print(f"-> exit {done.returncode}, {emails} emails, {time.perf_counter() - start:.0f} s")

    git(repository, "init", "--quiet", "--initial-branch=main")
    for n in range(quiet_nights):
        if n % 5 == 0:
            commit(f"Add comment {n}")
        night()
    shas = [commit(f"Change {n}", extra if n == CULPRIT else "") for n in range(1, COMMITS + 1)]
    print("The culprit is", shas[CULPRIT - 1])
    night()


if __name__ == "__main__":
    if len(sys.argv) != 3:
        sys.exit(__doc__)
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch), int(sys.argv[1]), float(sys.argv[2]))
