"""One measurement at a time on each GPU, across every project, user and command of a machine."""

import logging
import os
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from filelock import FileLock, Timeout

from nightbench.config import Config
from nightbench.harness.devices import gpu_index, gpu_present
from nightbench.records import NightbenchError
from nightbench.records.job import DeviceName

log = logging.getLogger(__name__)

# Not under TMPDIR, which differs between the processes that must share these locks.
LOCKS = "/tmp/nightbench-locks"
# How long a newcomer gives way to a command that is waiting already, which may be suspended.
GIVE_WAY_S = 2

_held_s: list[float] = []


def seconds_held() -> float:
    """For how long this process has held GPU locks, of those that it has released."""
    return sum(_held_s)


@contextmanager
def lock_gpu(device: DeviceName, gpu: str, wait_s: float = -1) -> Iterator[bool]:
    """Wait for the GPU lock and hold it. The system releases it if its holder dies.

    It gives False if this thread holds the lock already. After `wait_s`, it raises `Timeout`.
    """
    folder = Path(os.environ.get("NIGHTBENCH_LOCKS") or LOCKS)
    folder.mkdir(parents=True, exist_ok=True)
    with suppress(PermissionError):  # then another user has made it, and done this
        folder.chmod(0o777)
    name = f"gpu-{gpu_index(gpu)}" if device == "cuda" else "cpu"
    lock = FileLock(folder / f"{name}.lock", mode=0o666, is_singleton=True)
    # Waiting is by polling, so a command that locks again and again would never let another in.
    with ExitStack() as place_in_line:
        if not lock.is_locked:
            next_up = FileLock(folder / f"{name}.next", mode=0o666)
            with suppress(Timeout):
                place_in_line.enter_context(next_up.acquire(timeout=GIVE_WAY_S))
        try:
            lock.acquire(blocking=False)
        except Timeout:
            log.info("Waiting for %s, which another measurement holds", name)
            lock.acquire(timeout=wait_s)
    newly_locked, start = lock.lock_counter == 1, time.monotonic()
    try:
        yield newly_locked
    finally:
        if newly_locked:
            _held_s.append(time.monotonic() - start)
        lock.release()


@contextmanager
def lock_visible_gpu(device: DeviceName) -> Iterator[None]:
    """Lock the first visible GPU, unless this runs inside a suite, which holds the lock already."""
    if "NIGHTBENCH_DEVICE" in os.environ:
        yield
        return
    with lock_gpu(device, os.environ.get("CUDA_VISIBLE_DEVICES", "").split(",")[0].strip() or "0"):
        yield


def require_gpus(config: Config) -> None:
    """Every worker must be on this machine."""
    for name, worker in config.workers.items():
        if worker.host and worker.host != os.environ.get("NIGHTBENCH_HOST"):
            raise NightbenchError(
                f"workers.{name} is on {worker.host}: run this there, with NIGHTBENCH_HOST set"
            )
        if worker.device == "cuda" and not worker.host and not gpu_present():
            raise NightbenchError(
                f'workers.{name} needs an NVIDIA GPU, and there is none. Set device = "cpu".'
            )


def require_no_hosts(config: Config) -> None:
    """Refuse a config whose GPUs are on other hosts than the history."""
    if config.hosts:
        raise NightbenchError(
            f"the GPUs are on other hosts ({', '.join(config.hosts)}): trigger the DAG instead, "
            "or run `nightbench compare` on one of them"
        )


def require_one_machine(config: Config) -> None:
    """For commands that need both the GPUs and the history."""
    require_no_hosts(config)
    require_gpus(config)
