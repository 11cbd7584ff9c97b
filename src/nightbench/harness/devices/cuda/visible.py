"""The GPUs that CUDA_VISIBLE_DEVICES leaves to this process."""

import os
import re
from itertools import takewhile

from nightbench.records import NightbenchError

VARIABLE = "CUDA_VISIBLE_DEVICES"
_GPU = re.compile(r"[0-9]+|(GPU|MIG)-[\w/-]+")


def visible_gpus() -> list[str] | None:
    """Their indexes, UUIDs or MIG ids, or None if the variable is unset.

    As in CUDA, the list ends before the first entry that is none of these, such as -1.
    """
    if VARIABLE not in os.environ:
        return None
    entries = takewhile(_GPU.fullmatch, map(str.strip, os.environ[VARIABLE].split(",")))
    return [str(int(entry)) if entry.isdecimal() else entry for entry in entries]


def first_visible_gpu() -> str:
    """The GPU that CUDA calls device 0. Raises NightbenchError if all are hidden."""
    visible = visible_gpus()
    if visible == []:
        raise no_gpu()
    return visible[0] if visible else "0"


def no_gpu() -> NightbenchError:
    setting = f" with {VARIABLE}={os.environ[VARIABLE]!r}" if VARIABLE in os.environ else ""
    return NightbenchError(f"no GPU was found for cuda{setting}")
