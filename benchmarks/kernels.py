"""On a GPU: real KernelBench problems, unchanged. python benchmarks/kernels.py CHECKOUT [PART...]

CHECKOUT is a clone of ScalingIntelligence/KernelBench. The parts are `own` (the solutions beside
this file), `references` (each problem as its own solution) and `upstream` (both evaluators on a
6 GB input, which needs upstream's package installed).
"""

import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from nightbench.harness.supervisor import measure
from nightbench.records.job import Job, Kernels
from nightbench.records.results import Header, Result

PROBLEMS = {
    1: [1, 2, 3, 6, 16, 17, 50, 54, 57, 67, 82, 87, 33, 35, 36, 40, 47, 49, 51, 94, 95, 98, 100],
    2: [1, 9, 12, 14, 40, 66, 80, 83],
}
CACHE = Path(tempfile.gettempdir(), "nightbench-benchmark-kernels")
UPSTREAM = """
import sys
from kernelbench.eval import eval_kernel_against_ref as evaluate
found = evaluate(*(open(path).read() for path in sys.argv[1:]), num_correct_trials=5,
                 num_perf_trials=100, measure_performance=True)
print("correct:", found.correctness, "ms:", found.runtime)
"""


def as_solution(checkout: Path, level: int, number: int, folder: Path) -> tuple[Path, Path]:
    [problem] = checkout.glob(f"KernelBench/level{level}/{number}_*.py")
    solution = folder / f"level_{level}_problem_{number}_sample_0_kernel.py"
    solution.write_text(problem.read_text() + "\nModelNew = Model\n")
    return problem, solution


def show(record: Header | Result) -> None:
    if isinstance(record, Result):
        facts = [f"{record.speedup or 0:.3f}", record.details.get("flags", ""), record.reason]
        print(record.case, record.status, *facts, "upstream:", record.details["upstream_correct"])


def run_suite(checkout: Path, folder: Path, cases: tuple[str, ...]) -> None:
    kernels = Kernels(solutions=str(folder), cache=str(CACHE))
    source = str(checkout / "KernelBench")
    job = Job(suite="kernels", source=source, device="cuda", cases=cases, kernels=kernels)
    measure(job, folder / "results.jsonl", show)


def own(checkout: Path, folder: Path) -> None:
    shutil.copytree(Path(__file__).with_name("solutions"), folder, dirs_exist_ok=True)
    run_suite(checkout, folder, ("*_S*",))


def references(checkout: Path, folder: Path) -> None:
    chosen = [(level, number) for level, numbers in PROBLEMS.items() for number in numbers]
    for level, number in chosen:
        as_solution(checkout, level, number, folder)
    run_suite(checkout, folder, tuple(f"L{level}_P{number}" for level, number in chosen))


def upstream(checkout: Path, folder: Path) -> None:
    files = as_solution(checkout, 1, 19, folder)
    for name, command in {
        "nightbench": ["-m", "nightbench", "kernelbench"],
        "upstream": ["-c", UPSTREAM],
    }.items():
        start = time.perf_counter()
        subprocess.run([sys.executable, *command, *files], check=True)
        print(f"{name}: {time.perf_counter() - start:.1f} s")


if __name__ == "__main__":
    parts = {part.__name__: part for part in (own, references, upstream)}
    for name in sys.argv[2:] or parts:
        with tempfile.TemporaryDirectory() as scratch:
            parts[name](Path(sys.argv[1]).resolve(), Path(scratch))
