"""On a GPU: the harness's clocks beside Triton's and torch's. python benchmarks/timers.py

A framework's timers measure the same cells in the same fresh processes. A cell's spread is the
coefficient of variation of its median between the processes, and the table gives the median cell.
Set PROCESSES to more than 8 for a more precise estimate.
"""

import json
import os
import subprocess
import sys
import tempfile
import time
import timeit
from collections import defaultdict
from collections.abc import Callable
from functools import partial
from itertools import repeat
from pathlib import Path
from statistics import fmean, median, stdev

PROCESSES = int(os.environ.get("PROCESSES", "8"))
OPERATIONS = "sigmoid silu softplus gelu gelu_tanh softmax log_softmax layer_norm"
OPERATIONS += " layer_norm_weight_bias rms_norm"
CASES = [f"{name}_f32_n{size}" for size in (1024, 1048576) for name in OPERATIONS.split()]
POLICY = {"OMP_NUM_THREADS": "1", "JAX_ENABLE_X64": "1", "XLA_PYTHON_CLIENT_PREALLOCATE": "false"}
LOAD = "import torch; x = torch.ones(4096, 4096, device='cuda'); print(flush=True)\n"
LOAD += "while True: x @ x; torch.cuda.synchronize()"

Values = dict[str, dict[str, list[tuple[float, float]]]]  # timer, cell: (value, cost in s)


def in_one_process(framework: str) -> None:
    import numpy as np

    from nightbench.harness.cases import nn
    from nightbench.harness.cases.prepared_case import MAX_COPIED_BYTES
    from nightbench.harness.clocks import Timing, Workload
    from nightbench.harness.frameworks import open_backend

    __import__("jax" if framework == "jax-jit" else "torch")
    print("imported", flush=True)
    input()  # imports run side by side, and measurements in turn
    backend = open_backend(framework, "cuda")
    calls = {}
    for case in (case for case in nn.cases() if case.name in CASES):
        try:
            arguments = backend.arguments(case.inputs(np.random.default_rng(0)))
            function = backend.prepare(case.implementation(framework), arguments)
        except NotImplementedError:
            continue
        calls[case.name] = backend.bind(function, arguments)
        backend.wait(calls[case.name]())

    def note(timer: str, cell: str, measure: Callable[[], dict[str, float] | float]) -> None:
        start = time.perf_counter()
        timings = measure()
        cost = time.perf_counter() - start
        for suffix, value in (timings if isinstance(timings, dict) else {"": timings}).items():
            print(json.dumps([f"{framework}: {timer}{suffix}", cell, value, cost]))

    def values_of(timing: Timing) -> dict[str, float]:
        plain = median(timing.samples.values_us)
        relative = {", over the control": plain / timing.control_us} if timing.control_us else {}
        return {", plain": plain} | relative

    def our_wall(call: Callable[[], object]) -> dict[str, float]:
        size = call().nbytes
        return values_of(backend.sample_wall(Workload.of(call), size, size < MAX_COPIED_BYTES))

    def our_device(call: Callable[[], object]) -> dict[str, float]:
        return values_of(backend.sample_device(Workload.of(call), cold=False))

    for cell, call in calls.items():
        note("wall", cell, partial(our_wall, call))
    if framework == "pytorch":
        from triton.testing import do_bench_cudagraph

        for cell, call in calls.items():
            note("torch.utils.benchmark", cell, torch_timer(call))
        more_dispatch(calls[CASES[0]], our_wall, note)
        slower_dispatch(calls[CASES[0]], our_wall, note)
    for cell, call in calls.items():
        note("device", cell, partial(our_device, call))
    if framework == "pytorch":
        for cell, call in calls.items():
            peer = partial(do_bench_cudagraph, call, return_mode="median")
            note("do_bench_cudagraph", cell, lambda peer=peer: peer() * 1e3)
        slower_kernel(our_wall, our_device, note)


def torch_timer(call: Callable) -> Callable[[], float]:
    from torch.utils.benchmark import Timer

    timer = Timer("call()", globals={"call": call})
    return lambda: timer.blocked_autorange().median * 1e6


def more_dispatch(call: Callable, our_wall: Callable, note: Callable) -> None:
    """Every tenth call is dispatched twice. The other side pays for the same counting."""
    for name, doubled in (("before", False), ("after", True)):
        count = [0]

        def counted(count: list[int] = count, doubled: bool = doubled) -> object:
            count[0] += 1
            if count[0] % 10 == 0 and doubled:
                call()
            return call()

        note("every tenth call twice", name, partial(our_wall, counted))


def slower_dispatch(call: Callable, our_wall: Callable, note: Callable) -> None:
    """Every call first spins for about a tenth of its dispatch. The peer says how long it was."""

    def spin(turns: int) -> None:
        for _ in repeat(None, turns):
            pass

    def seconds(work: Callable) -> float:
        return median(timeit.repeat(work, number=64, repeat=50))

    turn_s = (seconds(partial(spin, 200)) - seconds(partial(spin, 0))) / 200
    for name, turns in (("before", 0), ("after", round(seconds(call) / 10 / turn_s))):

        def delayed(turns: int = turns) -> object:
            spin(turns)
            return call()

        note("every call a tenth longer", name, partial(our_wall, delayed))
        note("every call a tenth longer, torch.utils.benchmark", name, torch_timer(delayed))


def slower_kernel(our_wall: Callable, our_device: Callable, note: Callable) -> None:
    """One launch either way, small enough to hide behind its dispatch. The peer says how slow."""
    import torch
    from triton.testing import do_bench_cudagraph

    for name, size in (("before", 2**17), ("after", 15 * 2**17)):
        call = partial(torch.sigmoid, torch.randn(size, device="cuda"))
        note("kernel wall", name, partial(our_wall, call))
        note("kernel device", name, partial(our_device, call))
        peer = partial(do_bench_cudagraph, call, return_mode="median")
        note("kernel do_bench_cudagraph", name, peer)


def gather(framework: str, timings: Values) -> None:
    command, env = [sys.executable, __file__, framework], os.environ | POLICY
    options = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True, "env": env}
    children = [subprocess.Popen(command, **options) for _ in range(PROCESSES)]
    for child in children:
        child.stdout.readline()
    for child in children:
        for line in child.communicate("\n")[0].splitlines():
            timer, cell, value, cost = json.loads(line)
            timings[timer][cell].append((value, cost))
        if child.returncode:
            sys.exit(f"A {framework} process failed, so no spread would be over {PROCESSES}")


def report(timings: Values) -> None:
    def middle(timer: str, cell: str) -> float:
        return median(value for value, _ in timings[timer][cell])

    for timer, cells in timings.items():
        if "before" in cells:
            old, new = ([value for value, _ in cells[side]] for side in ("before", "after"))
            ratios = [b / a for a, b in zip(old, new, strict=True)]
            print(f"{timer}: x{median(ratios):.3f}, from {min(ratios):.3f} to {max(ratios):.3f}")
            continue
        times = [[value for value, _ in runs] for runs in cells.values()]
        spread = median(stdev(each) / fmean(each) for each in times)
        cost = median(median(cost for _, cost in runs) for runs in cells.values())
        print(f"{timer}: spread {spread:.2%}, {cost * 1e3:.1f} ms a cell")
    ours, peer = "pytorch: device, plain", "pytorch: do_bench_cudagraph"
    gaps = [abs(middle(ours, cell) / middle(peer, cell) - 1) for cell in timings[ours]]
    print(f"The two device clocks differ by {median(gaps):.2%} on the median cell")


def measure(*arguments: str) -> list[dict]:
    command = [sys.executable, "-m", "nightbench", "measure", "nn", "--format=json", *arguments]
    done = subprocess.run(command, stdout=subprocess.PIPE, check=False)  # 1 may be a finding
    return json.loads(done.stdout) if done.stdout else sys.exit("nightbench measure did not run")


def whole_suite() -> None:
    start = time.perf_counter()
    rows = measure()
    timed = [row for row in rows if row["status"] == "ok"]
    print(
        f"All of nn: {time.perf_counter() - start:.1f} s, {len(timed)} ok, "
        f"{sum(row['tainted'] for row in rows)} tainted, "
        f"worst error ratio {max(row['error_ratio'] for row in timed):.2f}"
    )
    for row in (row for row in rows if row["status"] not in ("ok", "unsupported")):
        print(row["case_name"], row["backend"], row["status"], row["reason"])
    Path(tempfile.gettempdir(), "nn.json").write_text(json.dumps(rows))


def beside_a_load() -> None:
    with subprocess.Popen([sys.executable, "-c", LOAD], stdout=subprocess.PIPE) as load:
        try:
            load.stdout.readline()
            rows = measure("--backend=pytorch", "--case=sigmoid_f32_*")
        finally:
            load.kill()
    tainted = [row["reason"] for row in rows if row["tainted"]]
    print(f"Beside a second process: {len(tainted)} of {len(rows)} tainted:", *set(tainted))


if __name__ == "__main__":
    if sys.argv[1:]:
        in_one_process(sys.argv[1])
    else:
        gathered: Values = defaultdict(lambda: defaultdict(list))
        for each in ("pytorch", "jax-jit"):
            gather(each, gathered)
        report(gathered)
        whole_suite()
        beside_a_load()
