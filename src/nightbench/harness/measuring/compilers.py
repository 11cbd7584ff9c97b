"""All that a measuring process changes in the compilers that the measured code imports."""

import functools
from contextlib import nullcontext

from nightbench.harness.environment.import_hook import after_import
from nightbench.harness.environment.machine import cores
from nightbench.harness.frameworks import triton_candidates, triton_kernels
from nightbench.harness.measuring import compile_caches
from nightbench.harness.processes.turns import TURN
from nightbench.records.job import Job


def adapt(job: Job) -> None:
    """Call this before the user's code compiles anything."""
    compile_caches.trace_each_commit(job)
    meanwhile = nullcontext if job.times_compilation else TURN.idle
    after_import("triton.compiler", triton_candidates.adapt_compiler)
    after_import(
        triton_kernels.AUTOTUNER,
        functools.partial(triton_candidates.adapt_autotuner, cores=cores, meanwhile=meanwhile),
    )
