"""What Triton knows of its kernels and a trace does not: spills, and an autotuner's choice."""

import gc
import sys
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from nightbench.records.results import Kernel

AUTOTUNER = "triton.runtime.autotuner"


def forget_choices() -> None:
    """Make each autotuner choose again, among the kernels that it has compiled already."""
    for tuner in _autotuners():
        if tuner.cache:
            tuner.cache.clear()
            tuner.cache_results = False  # or it could read the same choices back from the disk


def _autotuners() -> list[Any]:
    return _instances(AUTOTUNER, "Autotuner")


def compiled_kernels() -> list[Any]:
    return _instances("triton.compiler.compiler", "CompiledKernel")


def annotated(kernels: Sequence[Kernel]) -> tuple[Kernel, ...]:
    """The kernels of the call that was made last, with `spills` and `config` where known."""
    compiled = compiled_kernels()
    configs = {
        tuner.base_fn.__name__: str(tuner.best_config)
        for tuner in (_autotuners() if compiled else ())
        if hasattr(tuner, "best_config")
    }
    return tuple(
        replace(kernel, spills=_spills(kernel, compiled), config=configs.get(kernel.name))
        for kernel in kernels
    )


def _spills(kernel: Kernel, compiled: Sequence[Any]) -> int | None:
    """None if variants of the kernel that a trace cannot tell apart differ in their spills."""
    spills = {
        each.n_spills
        for each in compiled
        if (each.name, getattr(each, "n_regs", None)) == (kernel.name, kernel.registers)
    }
    return spills.pop() if len(spills) == 1 else None


def _instances(module: str, name: str) -> list[Any]:
    """Triton keeps no list of them, but each instance refers to its class."""
    kind = getattr(sys.modules.get(module), name, None)
    if kind is None:
        return []
    kinds = (kind, *kind.__subclasses__())
    return [each for each in gc.get_referrers(*kinds) if type(each) in kinds]
