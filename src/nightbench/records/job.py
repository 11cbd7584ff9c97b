"""A job: the suite, device and cases that the pipeline asks the harness to measure."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass
from enum import IntEnum
from typing import Literal

from nightbench.records.plans import Portion
from nightbench.records.programs import Watching
from nightbench.records.results import Cache, Clock

DeviceName = Literal["cpu", "cuda"]

BUILT_IN_NN = "nn"
# Starts the name of each variable that holds the path of a measured commit.
TREE_VARIABLE = "NIGHTBENCH_TREE_"
# The exit status of a harness that could not run its job, and has printed why.
REFUSED = 2
COMPILE_CACHES = ("TRITON_CACHE_DIR", "TORCHINDUCTOR_CACHE_DIR", "CUPY_CACHE_DIR")
DTYPES = {"f32": "float32", "f64": "float64", "f16": "float16", "bf16": "bfloat16"}
# On the host, measured code inherits these variables and no others. That keeps the environment's
# secrets from it, but not those in files: it runs as the user and, except for KernelBench
# solutions, with the user's HOME.
INHERITED = (
    "PATH", "HOME", "USER", "LANG", "LC_ALL", "TMPDIR", "TZ",
    "CC", "CXX", "CPATH", "LIBRARY_PATH", "LD_LIBRARY_PATH", "CUDA_HOME", "CUDA_PATH",
    "CARGO_HOME", "RUSTUP_HOME", "SSL_CERT_FILE", "SSL_CERT_DIR", "PIP_CERT",
)  # fmt: skip


class Checks(IntEnum):
    """How much a job checks. A rerun may do less where an earlier process found a commit right."""

    NONE = 0  # And it counts nothing, unless it profiles.
    # The fresh inputs have a fixed seed, so they show only what they showed that process.
    NO_FRESH_INPUTS = 1
    ALL = 2


@dataclass(frozen=True, kw_only=True)
class Kernels:
    """The settings of a KernelBench job. The problems are in the job's `source`."""

    solutions: str  # a folder, or one file for one problem
    cache: str  # the folder for compiled extensions
    label: str = "solution"
    precision: str = "fp32"
    levels: Sequence[int] = ()  # default: those that have a solution
    memory_gb: float = 64
    strong_baseline: bool = False
    model_cache: str | None = None  # a folder of Hugging Face models, which is only read
    compile_only: bool = False


@dataclass(frozen=True, kw_only=True)
class Program:
    """A program that runs the user's own benchmarks, which are in the job's `source`."""

    command: Sequence[str]
    # Whether to take over the timers in each Python that the command starts.
    replaces_timers: bool = False
    # Further functions that time a callable, each as MODULE:NAME.
    timers: Sequence[str] = ()
    # The name that its results have as their backend.
    backend: str = "default"
    # Whether it is a fault if it imports nothing but the benchmarks from the measured commit.
    must_import_commit: bool = False


@dataclass(frozen=True, kw_only=True)
class Shard:
    """One worker's share of a suite."""

    worker: str
    among: Sequence[str]

    def owns(self, case: str) -> bool:
        """Rendezvous hashing: a case moves only if its worker leaves, or to a new worker."""

        def claim(worker: str) -> bytes:
            return hashlib.sha256(f"{worker} {case}".encode()).digest()

        return max(self.among, key=claim) == self.worker


@dataclass(frozen=True, kw_only=True)
class Job:
    """One suite on one device. An empty filter selects everything."""

    suite: str
    # BUILT_IN_NN, or the path of a Python file or of a folder of them.
    source: str
    device: DeviceName
    # Shell-style patterns. A name that equals a pattern matches too, brackets and all.
    cases: tuple[str, ...] = ()
    # The cases are names that an earlier run gave, and no patterns.
    exact: bool = False
    # Frameworks ("pytorch", "jax", "jax-jit", "numpy") or full names ("jax-cuda-jit").
    backends: tuple[str, ...] = ()
    clocks: tuple[Clock, ...] = ()
    caches: tuple[Cache, ...] = ()  # default: hot
    dtypes: tuple[str, ...] = ()  # of nn. Default: f32 and f64
    case_timeout_s: float = 120
    seed: int = 0
    kernels: Kernels | None = None
    program: Program | None = None
    watching: Watching | None = None
    shard: Shard | None = None
    portion: Portion = Portion()
    checks: Checks = Checks.ALL
    # Add a Profile to each result.
    profile: bool = False
    # Its times will be set beside those of another process, whose autotuners may choose otherwise.
    is_paired: bool = False
    # A folder for what Triton, Inductor and CuPy compile. By default they use their own.
    compile_cache: str | None = None
    # Tells the measured commits and packages from others that use that folder.
    build: str = ""
    # Whether that folder starts empty, so that a first call shows the whole cost of compiling.
    times_compilation: bool = False
    # The folder through which it takes turns with other jobs. It sets itself up before its turn.
    turn: str | None = None
    # Or, with this, it works only in its turns, and gives them up to import and to compile.
    gives_way: bool = False

    # Units, cases and patterns of cases, for values that a program reports itself.
    bigger_is_better: tuple[str, ...] = ()
    smaller_is_better: tuple[str, ...] = ()

    @property
    def is_rerun(self) -> bool:
        """Whether it is one of many processes that measure the same."""
        return self.exact or (self.turn is not None and not self.gives_way)

    def owns(self, case: str) -> bool:
        return (self.shard is None or self.shard.owns(case)) and self.portion.includes(case)
