"""Keeps out of a measurement what an autotuner chose while other processes used the GPU.

That can happen before a job's turn. Triton may tune then, which compiles its kernels, but its
choices are neither stored nor kept. Inductor builds its choices into the code that it caches for
later processes, so it must not start.
"""

import functools
from collections.abc import Callable
from pathlib import Path
from types import ModuleType
from typing import Any

from nightbench.harness.devices import device_named
from nightbench.harness.environment.import_hook import after_import
from nightbench.harness.frameworks import triton_kernels
from nightbench.records.job import Job
from nightbench.records.turns import GO


def is_before_turn(job: Job) -> bool:
    return job.turn is not None and not (job.gives_way or Path(job.turn, GO).exists())


def guard(job: Job, give_way: Callable[[], None]) -> None:
    """Call this before the user's code runs, and `forget_choices` when the job's turn begins.

    `give_way` is called if Inductor is needed earlier. It waits for the turn, or ends the process.
    """
    if not is_before_turn(job):
        return
    after_import(triton_kernels.AUTOTUNER, functools.partial(_store_no_early_choice, job))
    if device_named(job.device).is_gpu:
        after_import("torch._inductor.compile_fx", functools.partial(_compile_late, job, give_way))


def _store_no_early_choice(job: Job, module: ModuleType) -> None:
    """Triton stores them under `cache_results` or TRITON_CACHE_AUTOTUNING. An old one cannot."""
    if not (original := getattr(module.Autotuner, "check_disk_cache", None)):
        return

    def check_disk_cache(tuner: Any, key: Any, configs: Any, tune: Callable[[], None]) -> Any:
        return tune() if is_before_turn(job) else original(tuner, key, configs, tune)

    module.Autotuner.check_disk_cache = check_disk_cache


def _compile_late(job: Job, give_way: Callable[[], None], module: Any) -> None:
    # It lacks that while it imports Triton, after which a script waits for its turn anyway.
    if not (original := getattr(module, "compile_fx", None)):
        return

    @functools.wraps(original)
    def compile_fx(*arguments: Any, **options: Any) -> Any:
        if is_before_turn(job):
            give_way()
        return original(*arguments, **options)

    module.compile_fx = compile_fx
