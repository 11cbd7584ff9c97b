"""Times one call, in the process that makes it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from time import perf_counter
from typing import Any

from nightbench.harness.devices import Device


@dataclass(frozen=True)
class Sample:
    us: float
    host_s: float  # until the call returned
    other_stream: bool


def expected_host_s(earlier: Sequence[Sample]) -> float:
    """The longest of the last three, among which is one of each model's if two take turns."""
    return max((sample.host_s for sample in earlier[-3:]), default=0.0)


def time_call(device: Device, call: Callable[[], Any], host_s: float) -> tuple[Sample, Any]:
    """Also returns the output, so that it is freed after the clock has been read.

    A GPU waits for the host to queue the work, which should take about `host_s`.
    """
    launched: list[tuple[Any, float]] = []

    def launch() -> None:
        start = perf_counter()
        launched.append((call(), perf_counter() - start))

    if device.is_gpu:
        us, other_stream = device.time_all_streams(launch, host_s)
    else:
        launch()
        us, other_stream = launched[0][1] * 1e6, False
    [(output, took_s)] = launched
    return Sample(us, took_s, other_stream), output
