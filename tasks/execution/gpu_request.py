"""How to ask an engine for one GPU: through the Container Device Interface, or else with --gpus."""

import json
import logging
import re
import subprocess
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path

import yaml

from nightbench.harness.devices import allowed_gpus, gpu_index, gpu_uuid
from nightbench.records import NightbenchError
from nightbench.tasks.execution.engine import Engine

log = logging.getLogger(__name__)

KIND = "nvidia.com/gpu"
# NVIDIA's base images ask for every GPU, and its runtime would give them beside those of CDI.
NO_OTHER_GPUS = "--env=NVIDIA_VISIBLE_DEVICES=void"


def gpu_options(engine: Engine, gpu: str) -> list[str]:
    """The options of `run` that give a container these GPUs and no other. `gpu` is a worker's."""
    gpus, devices = allowed_gpus(gpu), cdi_devices(engine.cdi_folders)
    named = [next((n for n in _names(each) if n in devices), "") for each in gpus if devices]
    if named and all(named):
        return [*(f"--device={KIND}={name}" for name in named), NO_OTHER_GPUS]
    if engine.has_gpus_option:
        # The engine counts all of the host's GPUs, and we may see only some. It reads this as CSV.
        field = f"device={','.join(map(gpu_uuid, gpus))}"
        return [f'--gpus="{field}"' if gpus[1:] else f"--gpus={field}"]
    gpu = gpus[named.index("") if named else 0]
    folders = " or ".join(map(str, engine.cdi_folders))
    others = f", only {', '.join(sorted(devices))}" if devices else ""
    raise NightbenchError(
        f"{engine.name} gets a GPU through CDI, and no spec in {folders} names GPU {gpu}{others}."
        " Write one with `sudo nvidia-ctk cdi generate --output=/etc/cdi/nvidia.yaml`"
    )


def cdi_devices(folders: Iterable[Path]) -> set[str]:
    """The names of NVIDIA's GPUs in the specs. Like the engines, it skips a spec that is broken."""
    names: set[str] = set()
    for path in (path for folder in folders for path in folder.glob("*")):
        if path.suffix not in (".json", ".yaml"):
            continue
        try:
            text = path.read_text()
            # Every YAML value stays a string, or the MIG instance 1:0 would be the number 60.
            spec = json.loads(text) if path.suffix == ".json" else yaml.load(text, yaml.BaseLoader)
            if spec["kind"] == KIND:
                names |= {str(device["name"]) for device in spec["devices"]}
        except (OSError, ValueError, LookupError, TypeError, yaml.YAMLError) as error:
            log.warning("Skipping %s, which cannot be read as a CDI spec: %r", path, error)
    return names


def _names(gpu: str) -> Iterator[str]:
    """What nvidia-ctk may have called it. The UUID is first, since an index can change."""
    yield (uuid := gpu_uuid(gpu))
    if not uuid.startswith("MIG-"):
        yield from ((index := gpu_index(gpu)), f"gpu{index}")
    elif place := _mig_place(uuid):
        yield from (place, f"mig{place}")


def _mig_place(uuid: str) -> str | None:
    """The index of a MIG instance's GPU and its own, such as "0:1"."""
    with suppress(OSError, subprocess.SubprocessError):
        listing = subprocess.check_output(["nvidia-smi", "-L"], text=True, timeout=60)
        whole = ""
        for number, listed in re.findall(r"(\d+):.*\(UUID: (\S+)\)", listing):
            if listed.startswith("GPU-"):
                whole = listed
            elif listed == uuid:
                return f"{gpu_index(whole)}:{number}"
    return None
