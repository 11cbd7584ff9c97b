"""Harder marks than the reference as it is written: its fastest form, and the GPU's roofline."""

import traceback
from collections.abc import Callable
from statistics import median
from typing import Any

import torch

from nightbench.harness.devices import Device
from nightbench.harness.devices.roofline import Roofline
from nightbench.harness.frameworks import fp32_precision
from nightbench.harness.kernelbench.correctness import ModelPair
from nightbench.harness.kernelbench.stopwatch import Sample, expected_host_s, time_call

SEED = 500
WARM_UPS, SAMPLES = 3, 15
MATMUL_SIDE = 4096


def strong_baselines_us(models: ModelPair) -> dict[str, float]:
    """The reference's times with TF32 allowed, and compiled too. One that fails is left out."""
    times = {}
    for name, wrap in (("tf32", lambda model: model), ("compiled", torch.compile)):
        try:
            model, inputs = wrap(models.reference), models.draw(SEED)
            fp32_precision.TF32.apply()
            times[name] = _median_us(models.device, lambda: model(*inputs))  # noqa: B023
        except Exception:
            traceback.print_exc()
    return times


def flops_of(models: ModelPair) -> int:
    """Of the reference's matrix products, convolutions and attention, as torch counts them."""
    from torch.utils.flop_counter import FlopCounterMode  # which is slow, as it imports Triton

    inputs = models.draw(SEED)
    models.reference_settings.apply()
    with FlopCounterMode(display=False) as counter:
        models.reference(*inputs)
    return int(counter.get_total_flops())


def roofline_us(models: ModelPair, gpu: Roofline, moved: int) -> float:
    """The time to move `moved` bytes or to do the reference's FLOPs, at this GPU's best rates."""
    time_us = moved / gpu.bytes_per_s * 1e6
    if flops := flops_of(models):
        square = torch.randn(
            MATMUL_SIDE, MATMUL_SIDE, device=models.device.name, dtype=models.precision.dtype
        )
        fp32_precision.TF32.apply()
        matmul_us = _median_us(models.device, lambda: square @ square)
        time_us = max(time_us, matmul_us * flops / (2 * MATMUL_SIDE**3))
    return time_us


def _median_us(device: Device, call: Callable[[], Any]) -> float:
    samples: list[Sample] = []
    for _ in range(WARM_UPS + SAMPLES):
        samples.append(time_call(device, call, expected_host_s(samples))[0])
    return median(sample.us for sample in samples[WARM_UPS:])
