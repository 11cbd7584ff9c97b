"""A small nanoGPT on generated data: python benchmarks/real_training.py CHECKOUT DEVICE

In a clone, each planted change gets a commit between two idle ones, and a backfill looks for it.
Then a commit is compared with itself five times. Last, a loop that does next to nothing shows what
watching adds to a step. The active environment has torch. Name some of `item`, `loader`, `mask`,
`itself` and `cost` after DEVICE to do only those.
"""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from measuring import git

PYTHON = Path(os.environ["VIRTUAL_ENV"], "bin/python")
SIZES = {
    "cuda": "--n_layer=4 --n_head=4 --n_embd=256 --block_size=256 --batch_size=32",
    "cpu": "--n_layer=2 --n_head=2 --n_embd=16 --block_size=16 --batch_size=2",
}
CONFIG = """project = "nanogpt"
[repository]
url = "clone"
ref = "HEAD"
[runtime]
python = "{python}"
[suites.train]
kind = "program"
command = '''python train.py --dataset={data} --device={device} {sizes} --compile=False \\
    --gradient_accumulation_steps=1 --eval_iters=1 --warmup_iters=0 --log_interval=100'''
[workers.local]
device = "{device}"
"""
# It times itself, in turns of a step that nightbench watches and of one that it does not.
EMPTY_LOOP = """
import statistics, sys, time, torch
weight = torch.ones(1, device=sys.argv[1], requires_grad=True)
optimizer, hooks = torch.optim.SGD([weight]), torch.optim.Optimizer.__init__.__globals__
watching = hooks["_global_optimizer_post_hooks"], torch.autograd.backward
plain = {}, torch.autograd.backward.__wrapped__
times = [], []
for n in range(2000):
    hooks["_global_optimizer_post_hooks"], torch.autograd.backward = (watching, plain)[n % 2]
    start = time.perf_counter()
    weight.sum().backward()
    optimizer.step()
    times[n % 2].append(time.perf_counter() - start)
print("added:", (statistics.median(times[0]) - statistics.median(times[1])) * 1e6)
"""
COST = """[suites.cost]
kind = "program"
command = "python {loop} {device}"
steps = 1000
stop = false
metrics = [{{ name = "added by watching", pattern = 'added: (\\S+)', unit = "us" }}]
"""
STEP_AND_COST = """SELECT case_name, clock, value FROM results
WHERE (suite, case_name) IN (('train', 'step'), ('cost', 'added by watching'))"""
PLANTED = {
    "item": ("model.py", "x = block(x)\n", "x = block(x)\n            x.abs().max().item()\n"),
    "loader": (
        "train.py",
        "def get_batch(split):\n",
        "def get_batch(split):\n    time.sleep(0.05)\n",
    ),
    "mask": ("model.py", "is_causal=True", "is_causal=False"),
}


def main(folder: Path, checkout: str, device: str, *wanted: str) -> None:
    git(Path.cwd(), "clone", "--quiet", checkout, str(clone := folder / "clone"))
    for name in ("train.bin", "val.bin"):
        (np.arange(100_000) * 7 % 61).astype("uint16").tofile(folder / name)
    config = CONFIG.format(python=PYTHON, data=folder, device=device, sizes=SIZES[device])
    (folder / "nightbench.toml").write_text(config)

    def commit(subject: str) -> None:
        (clone / "NOTES").write_text(f"{time.time()}")
        git(clone, "add", "--all")
        git(clone, "commit", "--quiet", "--message", subject)

    def nightbench(home: str, *arguments: str) -> None:
        start, command = time.perf_counter(), [sys.executable, "-m", "nightbench", *arguments]
        status = subprocess.run(
            command, cwd=folder, env=os.environ | {"NIGHTBENCH_HOME": home}
        ).returncode
        print(f"Exit status {status}, after {time.perf_counter() - start:.0f} s\n", flush=True)

    for name in (each for each in PLANTED if each in (wanted or PLANTED)):
        file, old, new = PLANTED[name]
        text = (clone / file).read_text()
        assert old in text
        commit("Before")
        (clone / file).write_text(text.replace(old, new))
        commit(f"Planted: {name}")
        commit("After")
        nightbench(name, "backfill", "HEAD~3..HEAD", "--no-report")
        (clone / file).write_text(text)
        commit("Undone")
    for _ in range(5 * ("itself" in wanted or not wanted)):
        nightbench("itself", "compare", "HEAD", "HEAD")
    if "cost" in wanted or not wanted:
        (loop := folder / "loop.py").write_text(EMPTY_LOOP)
        (folder / "nightbench.toml").write_text(config + COST.format(loop=loop, device=device))
        nightbench("cost", "run", "--no-report")
        nightbench("cost", "sql", STEP_AND_COST)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch), *sys.argv[1:])
