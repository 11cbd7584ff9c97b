"""The devices by name. The rest of the harness knows them only as a `Device`."""

from nightbench.harness.devices.base import Device
from nightbench.harness.devices.cpu import Cpu
from nightbench.harness.devices.cuda.device import Cuda
from nightbench.harness.devices.cuda.lookup import allowed_gpus, gpu_index, gpu_present, gpu_uuid
from nightbench.harness.devices.cuda.visible import first_visible_gpu
from nightbench.records import NightbenchError

__all__ = [
    "DEVICES",
    "Device",
    "allowed_gpus",
    "device_named",
    "first_visible_gpu",
    "gpu_index",
    "gpu_present",
    "gpu_uuid",
]

DEVICES: dict[str, Device] = {device.name: device for device in (Cpu(), Cuda())}


def device_named(name: str) -> Device:
    if name not in DEVICES:
        raise NightbenchError(f"unknown device {name!r}: choose {' or '.join(DEVICES)}")
    return DEVICES[name]
