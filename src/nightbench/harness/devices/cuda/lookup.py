"""Whether there is a GPU, and which one a name refers to."""

import re
from pathlib import Path

from nightbench.harness.devices.cuda import nvml
from nightbench.records import NightbenchError

DRIVER_GPUS = Path("/proc/driver/nvidia/gpus")


def gpu_present() -> bool:
    try:
        nvml.describe_gpu()
    except NightbenchError:
        return False
    return True


def gpu_index(gpu: str) -> str:
    """The index that nvidia-smi shows, for a GPU that is given by index or by UUID."""
    if not gpu.startswith("GPU-"):
        return gpu
    if (index := nvml.index_of(gpu)) is not None:
        return str(index)
    # A fleet worker's container has no NVIDIA libraries. The driver's folders are named by PCI
    # address, which is also the order that nvidia-smi uses.
    for index, path in enumerate(sorted(DRIVER_GPUS.glob("*/information"))):
        if re.search(rf"^GPU UUID:\s*{re.escape(gpu)}", path.read_text(), re.MULTILINE):
            return str(index)
    return gpu
