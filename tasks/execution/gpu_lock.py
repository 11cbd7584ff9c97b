"""One measurement at a time on each GPU, across every project, user and command of a machine."""

import logging
import math
import os
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from filelock import FileLock, Timeout

from nightbench.config import Config, Worker
from nightbench.harness.devices import allowed_gpus, first_visible_gpu, gpu_index, gpu_present
from nightbench.locks import Lock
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


def lock_names(device: DeviceName, gpu: str) -> list[str]:
    """The same for every way to name one GPU. `gpu` is a worker's.

    Everyone takes them in this order, so that two groups never wait for each other.
    """
    if device != "cuda":
        return ["cpu"]
    names = {f"gpu-{gpu_index(each)}" for each in allowed_gpus(gpu)}
    return sorted(each.replace("/", "-") for each in names)  # An old MIG id has slashes.


@contextmanager
def lock_gpu(device: DeviceName, gpu: str, wait_s: float = math.inf) -> Iterator[bool]:
    """Wait for the lock of each GPU and hold it. The system releases it if its holder dies.

    It gives False if this thread holds them already. After `wait_s`, it raises `Held`.
    """
    with ExitStack() as held:
        yield any([held.enter_context(_locked(each, wait_s)) for each in lock_names(device, gpu)])  # noqa: C419


@contextmanager
def _locked(name: str, wait_s: float) -> Iterator[bool]:
    folder = Path(os.environ.get("NIGHTBENCH_LOCKS") or LOCKS)
    folder.mkdir(parents=True, exist_ok=True)
    with suppress(PermissionError):  # then another user has made it, and done this
        folder.chmod(0o777)
    lock = Lock(folder / f"{name}.lock", for_all_users=True)
    if lock.is_ours:
        yield False
        return
    with ExitStack() as held:
        # Waiting is by polling, so a command that locks again and again would let no other in.
        with ExitStack() as place_in_line:
            next_up = FileLock(folder / f"{name}.next", mode=0o666)
            with suppress(Timeout):
                place_in_line.enter_context(next_up.acquire(timeout=GIVE_WAY_S))
            held.enter_context(lock.acquire(wait_s))
        start = time.monotonic()
        try:
            yield True
        finally:
            _held_s.append(time.monotonic() - start)


@contextmanager
def lock_visible_gpu(device: DeviceName) -> Iterator[None]:
    """Lock the first visible GPU, unless this runs inside a suite, which holds the lock already."""
    if "NIGHTBENCH_DEVICE" in os.environ:
        yield
        return
    with lock_gpu(device, first_visible_gpu() if device == "cuda" else ""):
        yield


def require_gpus(config: Config) -> None:
    """Every worker must be on this machine, and have a GPU that it may use."""
    users: dict[str, str] = {}
    for name, worker in config.workers.items():
        if worker.host and worker.host != os.environ.get("NIGHTBENCH_HOST"):
            raise NightbenchError(
                f"workers.{name} is on {worker.host}: run this there, with NIGHTBENCH_HOST set"
            )
        if (
            worker.device == "cuda"
            and (other := users.setdefault(_gpu_of(name, worker), name)) != name
        ):
            log.warning("The workers %s and %s have the same GPU, and will take turns", other, name)
    if users and "CUDA_VISIBLE_DEVICES" in config.build.env:
        log.warning(
            "build.env sets CUDA_VISIBLE_DEVICES, so suites may use a GPU that is not locked."
            " Give the worker its `gpu` instead"
        )


def _gpu_of(name: str, worker: Worker) -> str:
    try:
        gpu = " ".join(lock_names(worker.device, worker.gpu))
    except NightbenchError as error:
        raise NightbenchError(f"workers.{name}: {error}") from None
    if not (worker.host or gpu_present()):
        raise NightbenchError(
            f'workers.{name} needs an NVIDIA GPU, and there is none. Set device = "cpu".'
        )
    return gpu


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
