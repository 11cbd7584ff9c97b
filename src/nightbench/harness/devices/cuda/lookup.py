"""Whether there is a GPU, and which one a name refers to."""

import os
import re
from pathlib import Path

from nightbench.harness.devices.cuda import nvml
from nightbench.harness.devices.cuda.visible import VARIABLE, visible_gpus
from nightbench.records import NightbenchError

DRIVER_GPUS = Path("/proc/driver/nvidia/gpus")


def gpu_present() -> bool:
    try:
        nvml.describe_gpu()
    except NightbenchError:
        return False
    return True


def allowed_gpus(gpu: str) -> list[str]:
    """Those that a worker's `gpu` stands for. A group has commas."""
    return [_allowed(each.strip()) for each in gpu.split(",")]


def _allowed(gpu: str) -> str:
    """The GPU that one name stands for, which is never one that has been hidden from us.

    It is the one so named, if that is visible. Any other index counts among the visible ones.
    """
    visible = visible_gpus()
    if visible is None or gpu in visible or gpu_index(gpu) in map(gpu_index, visible):
        return gpu
    if gpu.isdecimal() and int(gpu) < len(visible):
        return visible[int(gpu)]
    raise NightbenchError(
        f"{VARIABLE}={os.environ[VARIABLE]!r} hides GPU {gpu}:"
        " change the worker's `gpu`, or unset the variable"
    )


def gpu_uuid(gpu: str) -> str:
    """The name that means the same GPU in every process, or else the name as it is.

    An index does not: in a container or a job of Slurm, it counts only the GPUs that were given.
    """
    listed = nvml.identify(gpu)
    return listed.uuid if listed else gpu


def gpu_index(gpu: str) -> str:
    """The index that nvidia-smi shows on the host. A MIG instance has none, and keeps its id."""
    listed = nvml.identify(gpu)
    uuid = listed.uuid if listed else gpu
    if not uuid.startswith("GPU-"):
        return uuid
    # A fleet worker's container has no NVIDIA libraries. The driver's folders are named by PCI
    # address, which is also the order that nvidia-smi uses.
    for index, path in enumerate(sorted(DRIVER_GPUS.glob("*/information"))):
        if re.search(rf"^GPU UUID:\s*{re.escape(uuid)}", path.read_text(), re.MULTILINE):
            return str(index)
    return str(listed.index) if listed else gpu
