"""What the benchmarks share: git, a port, a made-up history, and a command's time and memory."""

import hashlib
import os
import socket
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.csv

NIGHTBENCH = str(Path(sys.executable).with_name("nightbench"))
NIGHTS = 365
BACKENDS = ("pytorch-cuda", "jax-cuda-jit")


def git(folder: Path, *arguments: str) -> str:
    identity = ["-c", "user.name=Example", "-c", "user.email=example@example.com"]
    return subprocess.check_output(["git", *identity, *arguments], cwd=folder, text=True).strip()


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


def commit(night: int) -> str:
    return hashlib.sha1(b"%d" % night).hexdigest()


def made_up_times(series: int, nights: int = NIGHTS) -> np.ndarray:
    """Heavy-tailed noise of 0.2 to 3%, and a slowdown of 5 to 30% in one series of ten."""
    rng = np.random.default_rng(0)
    noise = rng.standard_t(4, (series, nights)) * rng.uniform(0.002, 0.03, (series, 1))
    stepped = np.arange(nights) >= rng.integers(0, 10 * nights, (series, 1))
    steps = stepped * rng.uniform(0.05, 0.3, (series, 1))
    return np.round(rng.uniform(2, 2000, (series, 1)) * np.exp(noise + steps), 3)


def write_history(path: Path, times: np.ndarray, first_night: int = 0) -> None:
    names = ["softmax", *(f"case_{n}" for n in range(1, len(times)))]
    fixed = {
        "case": [names[n // 2] for n in range(len(times))],
        "backend": [BACKENDS[n % 2] for n in range(len(times))],
        "unit": ["us"] * len(times),
    }
    with path.open("wb") as file:
        for night, values in enumerate(times.T, first_night):
            when = str(np.datetime64("2026-01-01T02:00:00") + np.timedelta64(night, "D"))
            own = {"commit": [commit(night)] * len(times), "timestamp": [when] * len(times)}
            options = pyarrow.csv.WriteOptions(include_header=night == first_night)
            pyarrow.csv.write_csv(pa.table(fixed | own | {"value": values}), file, options)


def cost(*command: object) -> str:
    """Wall time and peak resident memory."""
    start = time.perf_counter()
    child = subprocess.Popen(list(map(str, command)), stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(child.pid, 0)
    if status:
        sys.exit(f"{command} failed")
    return f"{time.perf_counter() - start:.1f} s, {usage.ru_maxrss / 1e6:.2f} GB"
