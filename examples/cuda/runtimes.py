"""On a GPU: this example and a Triton kernel, tracked on the host and in a container.

The two runtimes take turns at quiet nights, and their times are printed side by side. Then one
more night in the container meets commits that slow one kernel of each kind, and break another.
"""

import argparse
import csv
import statistics
import subprocess
import sys
import time
from collections import defaultdict
from pathlib import Path

from history import commit, git

HERE = Path(__file__).parent
TRITON = """\
import torch
import triton
import triton.language as tl

BLOCK = 1024


@triton.jit
def silu_kernel(x, out, size, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    value = tl.load(x + at, at < size)
    tl.store(out + at, value * tl.sigmoid(value), at < size)


def silu(x):
    out = torch.empty_like(x)
    silu_kernel[(triton.cdiv(x.numel(), BLOCK),)](x, out, x.numel(), BLOCK)
    return out
"""
CASES = """\
import scipy.special

import activations
from nightbench import case


@case(
    inputs=lambda rng: [rng.standard_normal(2**23, dtype="float32")],
    reference=lambda x: x * scipy.special.expit(x),
)
def silu(x):
    return activations.silu(x)
"""
SUITE = '[suites.triton]\nkind = "python"\npath = "cases.py"\n'
TIMES = "SELECT case_name, clock, median_us FROM results WHERE status = 'ok' AND median_us > 0"


def make_repository(folder: Path) -> None:
    """Its branch main has the Triton kernel, and the branch later has the changes."""
    subprocess.run([sys.executable, HERE / "history.py", folder], check=True, capture_output=True)
    first, *changes = git(folder, "rev-list", "--reverse", "main").split()
    git(folder, "reset", "--hard", first)
    (kernel := folder / "activations.py").write_text(TRITON)
    git(folder, "add", kernel.name)
    commit(folder, "Add a Triton kernel", days_ago=len(changes))
    git(folder, "switch", "--quiet", "--create", "later")
    git(folder, "cherry-pick", *changes[:2])
    kernel.write_text(TRITON.replace("BLOCK = 1024", "BLOCK = 128"))
    git(folder, "commit", "--all", "--message", "Give the Triton kernel smaller blocks")
    git(folder, "cherry-pick", *changes[2:])
    print(git(folder, "log", "--reverse", "--format=%h %s", "main..later"))


def nightbench(project: Path, *arguments: str) -> str:
    command = [sys.executable, "-m", "nightbench", *arguments]
    done = subprocess.run(command, cwd=project, stdout=subprocess.PIPE, text=True)
    if done.returncode not in (0, 1):
        sys.exit(f"nightbench {arguments[0]} exited with status {done.returncode}")
    return done.stdout


def night(project: Path) -> None:
    start = time.perf_counter()
    print(nightbench(project, "run"), end="")
    emails = len(list(project.glob(".nightbench/outbox/**/*.eml")))
    print(f"-> {project.name}: {time.perf_counter() - start:.0f} s, {emails} emails so far")


def print_times(projects: list[Path]) -> None:
    times: dict[tuple[str, str, str], list[float]] = defaultdict(list)
    for project in projects:
        _, *rows = csv.reader(nightbench(project, "sql", "--format=csv", TIMES).splitlines())
        for case, clock, median_us in rows:
            times[case, clock, project.name].append(float(median_us))
    for key, values in sorted(times.items()):
        spread = f"{min(values):.3f} to {max(values):.3f} in {len(values)} nights"
        print(*key, f"{statistics.median(values):.3f} µs ({spread})")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", metavar="DIR", type=Path, help="a new folder")
    parser.add_argument("settings", nargs="*", help="lines for the container's [runtime]")
    parser.add_argument("--nights", type=int, default=5, help="quiet nights of each runtime")
    arguments = parser.parse_args()
    folder: Path = arguments.folder.resolve()
    if folder.exists():
        parser.error(f"{folder} exists")

    make_repository(repository := folder / "kernels")
    config = (HERE / "nightbench.toml").read_text().replace('url = "kernels"', 'url = "../kernels"')
    projects = [folder / "container", folder / "host"]
    for project, settings in zip(projects, (arguments.settings, []), strict=True):
        project.mkdir()
        (project / "cases.py").write_text(CASES)
        runtime = ["[runtime]", f'kind = "{project.name}"', *settings]
        (project / "nightbench.toml").write_text("\n".join([config, SUITE, *runtime, ""]))
    for project in projects * arguments.nights:
        night(project)
    print_times(projects)
    git(repository, "branch", "--force", "main", "later")
    night(projects[0])


if __name__ == "__main__":
    main()
