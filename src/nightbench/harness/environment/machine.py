"""Describes the machine that a run is measured on, without importing a framework.

python -m nightbench.harness.environment.machine DEVICE
"""

import os
import platform
import re
import subprocess
import sys
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path

from nightbench.harness.devices import Device, device_named
from nightbench.harness.environment import packages
from nightbench.records import NightbenchError
from nightbench.records.packages import PACKAGE
from nightbench.records.results import UNKNOWN, Header, json_line


def describe(name: str) -> Header:
    """The first record of a result file. Raises NightbenchError if the device is absent."""
    device = device_named(name)
    environment = {"cpu": _cpu_model(), "python": platform.python_version()}
    environment |= device.describe()
    environment |= _compilers()
    environment |= {f"{PACKAGE}{package}": v for package, v in packages.installed().items()}
    return Header(
        device=environment["gpu" if device.is_gpu else "cpu"],
        measured_at=datetime.now(UTC).isoformat(),
        environment=environment,
    )


def cores() -> int:
    """How many this process may keep busy. A container may see more than its quota allows."""
    count = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else 1
    for files in (["cpu.max"], ["cpu/cpu.cfs_quota_us", "cpu/cpu.cfs_period_us"]):
        with suppress(OSError, ValueError):  # With no quota it reads "max", or -1.
            text = " ".join(Path("/sys/fs/cgroup", name).read_text() for name in files)
            quota, period = map(int, text.split())
            if quota > 0:
                count = min(count, max(quota // period, 1))
    return count


def memory() -> tuple[int, int]:
    """The bytes of the host's memory that are available, and those that it has in all."""
    with suppress(OSError):
        sizes = dict(re.findall(r"(\w+):\s+(\d+)", Path("/proc/meminfo").read_text()))
        return int(sizes["MemAvailable"]) * 1024, int(sizes["MemTotal"]) * 1024
    return 0, 1


def memory_is_short(device: Device) -> bool:
    """Whether the device's memory is short, or more than three quarters of the host's is in use."""
    available, total = memory()
    return available < total / 4 or device.memory_is_short()


def _compilers() -> dict[str, str]:
    found = {}
    for key, program in (("cc", os.environ.get("CC", "cc")), ("nvcc", "nvcc")):
        with suppress(OSError, subprocess.SubprocessError):
            text = subprocess.check_output([*program.split(), "--version"], text=True, timeout=30)
            found[key] = next(
                (line for line in text.splitlines() if re.search(r"\d\.\d", line)), ""
            )
    return {key: version for key, version in found.items() if version}


def _cpu_model() -> str:
    with suppress(OSError):
        for line in Path("/proc/cpuinfo").read_text().splitlines():
            if line.startswith("model name"):
                return " ".join(line.partition(":")[2].split())
    return platform.machine() or UNKNOWN


def main(arguments: list[str]) -> int:
    try:
        if len(arguments) != 1:
            raise NightbenchError("usage: python -m nightbench.harness.environment.machine DEVICE")
        sys.stdout.write(json_line(describe(arguments[0])))
    except NightbenchError as error:
        print(error, file=sys.stderr)
        return 2
    return 0


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
