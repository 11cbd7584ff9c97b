"""The clocks and cache modes in which a job measures each case."""

from typing import get_args

from nightbench.harness.devices import device_named
from nightbench.records import NightbenchError
from nightbench.records.job import Job
from nightbench.records.results import Cache, Clock


def modes(job: Job) -> list[tuple[Clock, Cache]]:
    return [
        (clock, cache)
        for clock in _clocks(job)
        for cache in dict.fromkeys(job.caches or ("hot",))
        if cache == "hot" or clock == "device"
    ]


def check_modes(job: Job) -> None:
    if unknown := set(job.clocks) - set(get_args(Clock)):
        raise NightbenchError(f"unknown clock {min(unknown)!r}: choose wall or device")
    if not _clocks(job):
        raise NightbenchError(f"{job.device} has no device clock, and no other was asked for")
    if not modes(job):
        raise NightbenchError("a cold cache is measured on the device clock only")


def _clocks(job: Job) -> list[Clock]:
    offered = device_named(job.device).clocks
    return [clock for clock in offered if not job.clocks or clock in job.clocks]
