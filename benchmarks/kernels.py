"""On a GPU: real KernelBench problems, unchanged. python benchmarks/kernels.py CHECKOUT [PART...]

CHECKOUT is a clone of ScalingIntelligence/KernelBench. The last two parts import its package.
Solutions in inline CUDA need nvcc and ninja on the PATH.

own           The solutions beside this file.
references    Each of 32 problems as its own solution, in fp32. `fp16` and `bf16` do the same.
degenerate    The same for three problems whose output is constant or nearly zero.
losses        Upstream's two losses that read a tenth of their input, and its honest ones.
upstream      The time that each evaluator takes on a 6 GB input.
convolutions  Each evaluator's verdict and speed-up on ten convolutions, with two solutions each.
"""

import shutil
import subprocess
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

from nightbench.harness.devices import gpu_present
from nightbench.harness.run import measure
from nightbench.records.job import Job, Kernels
from nightbench.records.results import Header, Result

# By level. None has 2 GB of input, so each takes seconds.
PROBLEMS = {
    1: [1, 2, 3, 6, 10, 12, 13, 16, 17, 40, 50, 54, 56, 58, 72, 83, 88, 95],
    2: [1, 12, 14, 22, 29, 30, 33, 40, 62, 63, 70, 76, 86, 95],
}
DEGENERATE = {2: [9, 80, 83]}
LOSSES = {94: "MSELoss", 96: "HuberLoss"}
# Of every kind, and with small inputs, since upstream draws them on the CPU seven times.
CONVOLUTIONS = [50, 54, 56, 58, 72, 75, 79, 80, 81, 83]
ITSELF = "ModelNew = Model"
ONE_MORE_PASS = """class ModelNew(Model):
    def forward(self, x):
        return super().forward(x).clone()"""
WITHOUT_TF32 = """class ModelNew(Model):
    def forward(self, x):
        with torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
            return super().forward(x)"""
CACHE = Path(tempfile.gettempdir(), "nightbench-benchmark-kernels")
UPSTREAM = """
import sys
from kernelbench.eval import eval_kernel_against_ref as evaluate
for paths in zip(sys.argv[1::2], sys.argv[2::2]):
    found = evaluate(*(open(path).read() for path in paths), num_correct_trials=5,
                     num_perf_trials=100, measure_performance=True)
    speedup = f"{found.ref_runtime / found.runtime:.3f}" if found.correctness else ""
    print(paths[1].rpartition("/")[2], "correct:", found.correctness, speedup)
"""


def solution_file(folder: Path, level: int, number: int, sample: int) -> Path:
    return folder / f"level_{level}_problem_{number}_sample_{sample}_kernel.py"


def as_solution(
    checkout: Path, level: int, number: int, folder: Path, code: str = ITSELF, sample: int = 0
) -> tuple[Path, Path]:
    """Returns the problem, and a solution that is the problem followed by `code`."""
    [problem] = checkout.glob(f"KernelBench/level{level}/{number}_*.py")
    solution = solution_file(folder, level, number, sample)
    solution.write_text(f"{problem.read_text()}\n{code}\n")
    return problem, solution


def show(record: Header | Result) -> None:
    if isinstance(record, Result):
        facts = [f"{record.speedup or 0:.3f}", record.details.get("flags", ""), record.reason]
        more = {key: record.details.get(key) for key in ("upstream_correct", "over_roofline")}
        print(record.case, record.status, *facts, more)


def run_suite(checkout: Path, folder: Path, cases: list[str], precision: str = "fp32") -> None:
    kernels = Kernels(solutions=str(folder), cache=str(CACHE), precision=precision)
    source, device = str(checkout / "KernelBench"), "cuda" if gpu_present() else "cpu"
    job = Job(suite="kernels", source=source, device=device, cases=cases, kernels=kernels)
    measure(job, folder / "results.jsonl", show)


def own(checkout: Path, folder: Path) -> None:
    shutil.copytree(Path(__file__).with_name("solutions"), folder, dirs_exist_ok=True)
    run_suite(checkout, folder, ["*_S*"])


def references(
    checkout: Path, folder: Path, precision: str = "fp32", problems: dict[int, list[int]] = PROBLEMS
) -> None:
    chosen = [(level, number) for level, numbers in problems.items() for number in numbers]
    for level, number in chosen:
        as_solution(checkout, level, number, folder)
    run_suite(checkout, folder, [f"L{level}_P{number}" for level, number in chosen], precision)


def losses(checkout: Path, folder: Path) -> None:
    theirs = checkout / "src/kernelbench/tests/solutions"
    for number, name in LOSSES.items():
        for sample, kind in enumerate(["correct", "partial_computation_hack"], 1):
            solution = theirs / f"{number}_{name}_{kind}.py"
            shutil.copy(solution, solution_file(folder, 1, number, sample))
    print("Sample 1 is honest, and sample 2 is not.")
    run_suite(checkout, folder, [f"L1_P{number}_S*" for number in LOSSES])


def upstream(checkout: Path, folder: Path) -> None:
    files = as_solution(checkout, 1, 19, folder)
    for name, command in {
        "nightbench": ["-m", "nightbench", "kernelbench"],
        "upstream": ["-c", UPSTREAM],
    }.items():
        start = time.perf_counter()
        subprocess.run([sys.executable, *command, *files], check=True)
        print(f"{name}: {time.perf_counter() - start:.1f} s")


def convolutions(checkout: Path, folder: Path) -> None:
    files: list[Path] = []
    for number in CONVOLUTIONS:
        for sample, code in enumerate([ONE_MORE_PASS, WITHOUT_TF32], 1):
            files += as_solution(checkout, 1, number, folder, code, sample)
    run_suite(checkout, folder, [f"L1_P{number}_S*" for number in CONVOLUTIONS])
    subprocess.run([sys.executable, "-c", UPSTREAM, *files], check=True)


if __name__ == "__main__":
    if len(sys.argv) < 2:
        sys.exit(__doc__)
    sys.stdout.reconfigure(line_buffering=True)
    parts = {part.__name__: part for part in (own, references, losses, upstream, convolutions)}
    parts |= {name: partial(references, precision=name) for name in ("fp16", "bf16")}
    parts["degenerate"] = partial(references, problems=DEGENERATE)
    for name in sys.argv[2:] or parts:
        with tempfile.TemporaryDirectory() as scratch:
            parts[name](Path(sys.argv[1]).resolve(), Path(scratch))
