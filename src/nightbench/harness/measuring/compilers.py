"""All that a measuring process changes in the compilers that the measured code imports."""

import functools
from contextlib import nullcontext

from nightbench.harness.environment.import_hook import after_import
from nightbench.harness.environment.machine import cores, memory
from nightbench.harness.frameworks import triton_candidates, triton_kernels
from nightbench.harness.measuring import autotuning, compile_caches
from nightbench.harness.processes.turns import TURN
from nightbench.records.job import Job

# What a child that compiles may need.
BYTES_FOR_EACH = 2**30


def adapt(job: Job) -> None:
    """Call this before the user's code compiles anything."""
    compile_caches.trace_each_commit(job)
    meanwhile = nullcontext if job.times_compilation else TURN.idle

    def at_once() -> int:
        """Before its turn, a process of a rerun has one like it on every other core."""
        return 1 if autotuning.is_before_turn(job) else min(cores(), memory()[0] // BYTES_FOR_EACH)

    after_import("triton.compiler", triton_candidates.adapt_compiler)
    after_import(
        triton_kernels.AUTOTUNER,
        functools.partial(triton_candidates.adapt_autotuner, cores=at_once, meanwhile=meanwhile),
    )
