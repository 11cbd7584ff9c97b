"""Fills large random weights on all cores, where torch would use one.

A script may spend most of its time on this, when it builds a model on the host for each case.
The values have the same distribution as torch's, and follow from its seed on any number of cores.
"""

import functools
import inspect
import sys
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager
from typing import Any

# Those that torch's linear, convolution and embedding layers use.
FILLS = ("kaiming_uniform_", "uniform_", "normal_")
# In elements. A smaller tensor is filled in a fraction of a second, and keeps torch's own values.
LEAST_SIZE, BLOCK_SIZE = 2**24, 2**21

Function = Callable[..., Any]


def adapt(
    module: Any,
    cores: Callable[[], int],
    meanwhile: Callable[[], AbstractContextManager[object]],
    is_timed: Callable[[], bool],
) -> None:
    """For `torch.nn.init`. The filling is done within `meanwhile`."""

    def in_blocks(original: Function) -> Function:
        signature = inspect.signature(original)

        @functools.wraps(original)
        def fill(*arguments: Any, **options: Any) -> Any:
            if is_timed() or not (arguments and _is_large(arguments[0])):
                return original(*arguments, **options)
            given = signature.bind(*arguments, **options).arguments
            # A block of rows has the fan-in of the whole, but not its fan-out.
            if given.pop("generator", None) or given.get("mode", "fan_in") != "fan_in":
                return original(*arguments, **options)
            with meanwhile():
                _fill(given.pop("tensor"), functools.partial(original, **given), cores())
            return arguments[0]

        return fill

    for name in FILLS:
        if {"tensor", "generator"} <= inspect.signature(getattr(module, name)).parameters.keys():
            setattr(module, name, in_blocks(getattr(module, name)))


def _is_large(tensor: Any) -> bool:
    torch = sys.modules["torch"]
    return bool(
        type(tensor) in (torch.Tensor, torch.nn.Parameter)
        and tensor.device.type == "cpu"
        and tensor.layout == torch.strided
        and tensor.numel() >= LEAST_SIZE
        and tensor.is_contiguous()
        and not (torch.compiler.is_compiling() or tensor.is_inference())
    )


def _fill(tensor: Any, fill: Function, threads: int) -> None:
    torch = sys.modules["torch"]
    blocks = tensor.detach().split(max(BLOCK_SIZE * len(tensor) // tensor.numel(), 1))
    seeds = torch.randint(2**32, (len(blocks),), device="cpu").tolist()

    def fill_block(block: Any, seed: int) -> None:
        fill(block, generator=torch.Generator("cpu").manual_seed(seed))

    with ThreadPoolExecutor(threads) as pool:
        list(pool.map(fill_block, blocks, seeds))
