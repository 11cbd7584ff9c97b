"""On a GPU: nightbench on the history of linkedin/Liger-Kernel.

python benchmarks/real_operations.py CHECKOUT [changes] [traces] [spread] [itself] [backfill]

changes   `compare` on five real changes, with its explanations.
traces    The same changes in a trace of torch's profiler.
spread    The device clock's spread between processes, beside Triton's `do_bench`. It is given for
          processes that run one at a time, as a night's do, and for those that set up together.
itself    `compare` of a commit with itself, on 20 cases, five times.
backfill  A backfill of 26 commits, which hold a precision bug, a slowdown and two speed-ups.
"""

import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
from collections import Counter, defaultdict
from pathlib import Path
from statistics import fmean, median, stdev

HERE = Path(__file__).parent
CASES, EXAMPLES = HERE / "liger_cases.py", HERE.parent / "examples/training"
CROSS_ENTROPY = "cross_entropy[lead=0,pass=full]"
CHANGES = [
    ("37c91c0e", "7401db04", CROSS_ENTROPY),
    ("e44a5fe8", "d02ee203", CROSS_ENTROPY),
    ("9ac26bb8", "91ae44ae", "rms_norm"),
    ("19654059", "6a2c4913", "layer_norm[pass=backward]"),
    ("b7025a70", "2bf7117b", "fused_add_rms_norm[pass=backward]"),
]
FIRST, LAST = "2461e907", "91ae44ae"
PROCESSES, TRACED_PROCESSES, TRACED_CALLS = 6, 4, 20
CONFIG = """
project = "liger"
[repository]
url = {url}
ref = "{last}"
[workers.local]
device = "cuda"
[suites.ops]
{suite}
"""
TWENTY_CASES = """kind = "nn"
backends = "pytorch"
clocks = "device"
dtypes = "f32"
cases = ["s*", "gelu*", "log_softmax_*", "layer_norm_f*", "layer_norm_bias*", "rms_norm_f*"]"""


def liger_suite(*cases: str) -> str:
    return f'kind = "python"\npath = "cases.py"\ncases = {json.dumps(cases)}'


def in_one_process(pattern: str, *sources: str) -> None:
    """Sets up, waits for a line, and prints each case's time by the three timers."""
    from triton.testing import do_bench

    from nightbench.harness.cases import loading
    from nightbench.harness.cases.prepared_case import PreparedCase
    from nightbench.harness.frameworks import open_backend
    from nightbench.records.job import Job
    from nightbench.records.names import matches

    backend, workloads = open_backend("pytorch", "cuda"), {}
    for source in sources:
        for name, case in loading.load(Job(suite="", source=source, device="cuda")).items():
            if matches(name, [pattern]):
                prepared = PreparedCase(case, backend, seed=0, checked=False)
                prepared.start()
                workloads[name] = prepared.workload
    print("ready", flush=True)
    input()
    for name, work in workloads.items():
        times = {"nightbench": median(backend.sample_device(work, False).samples.values_us)}
        if pattern != "*":
            times["trace"] = traced_us(work)
        else:
            # It cannot leave set-up out, so it times a forward pass or a reset along with the call.
            times["do_bench"] = do_bench(lambda w=work: w.ready()(), return_mode="median") * 1e3
        print(json.dumps([name, times]))


def traced_us(work) -> float:
    """A call's summed durations in a trace. A marker kernel on each side leaves its set-up out."""
    import torch

    def trace_calls() -> list:
        with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as trace:
            time.sleep(0.01)  # The profiler can lose the kernels at the start of its window.
            for _ in range(TRACED_CALLS):
                call = work.ready()
                torch.cuda._sleep(1)
                call()
                torch.cuda._sleep(1)
                torch.cuda.synchronize()
        on_gpu = (e for e in trace.events() if e.device_type == torch.autograd.DeviceType.CUDA)
        return sorted(on_gpu, key=lambda event: event.time_range.start)

    trace_calls()  # The first trace starts the profiler.
    events = trace_calls()
    markers = [n for n, event in enumerate(events) if "spin_kernel" in event.name]
    if len(markers) != 2 * TRACED_CALLS:
        sys.exit(f"The trace has {len(markers)} of its {2 * TRACED_CALLS} markers.")
    calls = (events[a + 1 : b] for a, b in zip(markers[::2], markers[1::2], strict=True))
    return fmean(sum(event.time_range.elapsed_us() for event in call) for call in calls)


def print_spreads(title: str, runs: list[dict[str, dict[str, float]]]) -> None:
    print(title)
    operations = tuple(name.partition("[")[0] for *_, name in CHANGES)
    groups = defaultdict(list)
    for name, timers in runs[0].items():
        for timer in timers:
            times = [run[name][timer] for run in runs]
            spread = stdev(times) / fmean(times)
            groups["Liger" if name.startswith(operations) else "examples", timer].append(spread)
            print(f"  {name}, {timer}: {median(times):.2f} µs ± {spread:.2%}")
    for (group, timer), spreads in groups.items():
        print(f"  The median of {len(spreads)} cases, {group}, {timer}: {median(spreads):.2%}")


class Liger:
    def __init__(self, checkout: Path, folder: Path) -> None:
        self.checkout, self.folder = checkout.resolve(), folder
        shutil.copy(CASES, folder / "cases.py")

    def nightbench(self, suite: str, *arguments: str) -> str:
        config = CONFIG.format(url=json.dumps(str(self.checkout)), last=LAST, suite=suite)
        (self.folder / "nightbench.toml").write_text(config)
        start, command = time.perf_counter(), [sys.executable, "-m", "nightbench", *arguments]
        output, profiled_at = self.folder / "output.txt", []
        with output.open("w") as file:
            pipes = {"stdout": file, "stderr": subprocess.PIPE, "text": True}
            with subprocess.Popen(command, cwd=self.folder, **pipes) as process:
                for line in process.stderr:
                    sys.stderr.write(line)
                    if line.rstrip().endswith(" before and after"):
                        profiled_at.append(time.perf_counter())
        if not output.read_text():
            sys.exit("nightbench printed no result.")
        end = time.perf_counter()
        explaining = f", the last {end - profiled_at[0]:.1f} s explaining" if profiled_at else ""
        print(f"nightbench {' '.join(arguments)}: {end - start:.1f} s{explaining}")
        return output.read_text()

    def in_turn(self, jobs: list[tuple[str, ...]]) -> list[dict[str, dict[str, float]]]:
        """Each job is a commit, and the arguments of `in_one_process`."""
        children = []
        for sha, *arguments in jobs:
            if not (tree := self.folder / sha).exists():
                tree.mkdir()
                archive = subprocess.check_output(["git", "archive", sha, "src"], cwd=self.checkout)
                subprocess.run(["tar", "-x"], input=archive, cwd=tree, check=True)
            path = os.pathsep.join([str(tree / "src"), os.environ.get("PYTHONPATH", "")])
            env = os.environ | {"PYTHONPATH": path, "OMP_NUM_THREADS": "1"}
            pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
            command = [sys.executable, __file__, "--child", *arguments]
            children.append(subprocess.Popen(command, env=env, **pipes))
        for child in children:
            child.stdout.readline()
        return [dict(map(json.loads, c.communicate("\n")[0].splitlines())) for c in children]

    def changes(self) -> None:
        for a, b, name in CHANGES:
            for row in json.loads(
                self.nightbench(liger_suite(name), "compare", a, b, "--format=json")
            ):
                print("  ", json.dumps(row))

    def traces(self) -> None:
        jobs = [(sha, name, str(CASES)) for *shas, name in CHANGES for sha in shas]
        # Each process has a level of its own, so one pair of traces is too noisy to judge by.
        found = zip(*(self.in_turn(jobs) for _ in range(TRACED_PROCESSES)), strict=True)
        for a, b, name in CHANGES:
            old, new = (fmean(run[name]["trace"] for run in next(found)) for _ in range(2))
            print(f"Trace, {a} to {b}: {old:.2f} to {new:.2f} µs, {new / old - 1:+.1%}")

    def spread(self) -> None:
        job = LAST, "*", str(CASES), str(EXAMPLES)
        print_spreads("One at a time", [self.in_turn([job])[0] for _ in range(PROCESSES)])
        print_spreads("Set up together", self.in_turn([job] * PROCESSES))

    def itself(self) -> None:
        verdicts: Counter[str] = Counter()
        for _ in range(5):
            rows = json.loads(self.nightbench(TWENTY_CASES, "compare", LAST, LAST, "--format=json"))
            verdicts.update(row["verdict"] for row in rows)
            print("  Series by their pairs:", dict(Counter(row["pairs"] for row in rows)))
            print("  So far:", dict(verdicts))

    def backfill(self) -> None:
        suite = liger_suite("cross_entropy*", "rms_norm")
        print(self.nightbench(suite, "backfill", f"{FIRST}..{LAST}", "--no-report"))


if __name__ == "__main__":
    if sys.argv[1:2] == ["--child"]:
        in_one_process(*sys.argv[2:])
    elif sys.argv[1:]:
        sys.stdout.reconfigure(line_buffering=True)
        with tempfile.TemporaryDirectory() as scratch:
            liger = Liger(Path(sys.argv[1]), Path(scratch))
            for part in sys.argv[2:] or ("changes", "traces", "spread", "itself", "backfill"):
                getattr(liger, part)()
    else:
        sys.exit(__doc__)
