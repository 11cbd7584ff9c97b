"""Points Triton, Inductor and CuPy to a job's cache, and makes up for what their keys leave out."""

import hashlib
import os
import shlex
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from nightbench.harness.environment.import_hook import after_import
from nightbench.records.job import COMPILE_CACHES, Job
from nightbench.records.results import Header

INDUCTOR = "TORCHINDUCTOR_CACHE_DIR"
# What is compiled depends on these entries of a run's environment, and not every key has them.
TOOLCHAIN = ("cpu", "gpu", "python", "cc", "nvcc")


@contextmanager
def variables(job: Job, header: Header) -> Iterator[dict[str, str]]:
    """The environment variables for the job's children."""
    if not job.compile_cache:
        yield {}
        return
    toolchain = repr([header.environment.get(key) for key in TOOLCHAIN])
    folder = Path(job.compile_cache, hashlib.sha256(toolchain.encode()).hexdigest()[:8])
    found = {name: str(folder / name.lower()) for name in COMPILE_CACHES}
    with tempfile.TemporaryDirectory() as scratch:
        # torch 2.11 passes its cache's path to the compiler without quotes.
        if shlex.quote(found[INDUCTOR]) != found[INDUCTOR]:
            folder.mkdir(parents=True, exist_ok=True)
            (link := Path(scratch, "cache")).symlink_to(folder)
            found[INDUCTOR] = str(link / INDUCTOR.lower())
        yield found


def trace_each_commit(job: Job) -> None:
    """Keep apart, by commit, the graphs that torch has traced. Their kernels are still shared.

    The key of a graph has a custom operator's name, but not its gradient or decomposition.
    """

    def adapt(module: Any) -> None:
        cache = getattr(module, "AOTAutogradCache", None)
        if cache and (shared := getattr(cache, "_get_tmp_dir", None)):
            cache._get_tmp_dir = staticmethod(lambda: f"{shared()}{os.sep}{job.build}")
        elif config := getattr(module, "config", None):
            config.enable_autograd_cache = False

    if job.build:
        after_import("torch._functorch._aot_autograd.autograd_cache", adapt)
