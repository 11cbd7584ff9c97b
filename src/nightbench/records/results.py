"""Measurements, and the JSON Lines file that carries them. docs/formats.md describes the file."""

import json
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from enum import StrEnum
from typing import Any, Literal

from nightbench.records.testing import TESTS

RESULT_FILE_VERSION = 1

# With fewer, a median says little and an interquartile range nothing.
MIN_SAMPLES = 3
# The key of a result's `details` that lists the measured commit's files that one call runs.
FILES = "files"
# And the one for how long the measuring took, with the case's set-up and compiling.
SECONDS = "seconds"
# With fewer, dropping the slowest leaves too little to average.
MIN_SAMPLES_FOR_MEAN = 5

# No measurement is beyond these. Within them, no sum, square or ratio of two overflows.
SMALLEST, LARGEST = 1e-60, 1e60

# The reason of a benchmark that passed without timing anything.
TIMED_NOTHING = "it timed nothing"

UNKNOWN = "unknown"
# Stands for the case when a suite failed before it could say which cases it has.
WHOLE_SUITE = "*"

# Ends the case version of a result whose device time is the time that the GPU was busy. Format 1
# holds another quantity for the same cases, which must stay in a series of its own.
BUSY_TIME = "+busy"

# In a run's environment: the wall clock's control is plain Python. Unlike a
# framework's own operation, it is the same at every commit, so it shows only the machine's speed.
FIXED_CONTROL = ("control", "python")

Clock = Literal["wall", "device"]
Cache = Literal["hot", "cold"]


class Status(StrEnum):
    OK = "ok"
    VERIFIED_ONLY = "verified_only"
    UNSUPPORTED = "unsupported"
    INCORRECT = "incorrect"
    ERROR = "error"
    MISSING = "missing"


PASSES = (Status.OK, Status.VERIFIED_ONLY)
FAILS = (Status.INCORRECT, Status.ERROR)


@dataclass(frozen=True, kw_only=True)
class Cell:
    """One case on one backend, clock and cache mode."""

    case: str
    backend: str = "default"
    clock: Clock = "wall"
    cache: Cache = "hot"

    @property
    def cell(self) -> "Cell":
        return Cell(case=self.case, backend=self.backend, clock=self.clock, cache=self.cache)

    @property
    def is_test(self) -> bool:
        return self.backend == TESTS


@dataclass(frozen=True, kw_only=True)
class Kernel:
    """The launches of one kernel with one launch configuration, in one call of a case.

    Copies and memsets count as kernels. On a CPU, this is an operator.
    """

    name: str
    time_us: float = 0  # of all its launches together
    launches: int = 1
    grid: tuple[int, int, int] | None = None
    block: tuple[int, int, int] | None = None
    registers: int | None = None  # per thread
    shared_memory_bytes: int | None = None  # per block
    local_memory_bytes: int | None = None  # per thread
    spills: int | None = None
    config: str | None = None  # what an autotuner chose


# The fields of a Result that count what one call does, and what a person calls them.
COUNTS = {
    "launches": "launches",
    "synchronisations": "synchronisations",
    "bytes_to_host": "bytes copied to the host",
    "bytes_from_host": "bytes copied from the host",
    "compilations": "compilations after warm-up",
    "python_calls": "Python calls",
    "c_calls": "C calls",
}


@dataclass(frozen=True, kw_only=True)
class Result(Cell):
    """What one process found for one cell.

    A time is given as `samples_us` (per call), or as `median_us` when the source kept no samples.
    Any other metric is a `value` with its `unit`. The `reason` of an error starts with one of:
    build, crash, timeout, out of memory, invalid value.
    """

    version: str = ""
    status: Status = Status.OK
    reason: str = ""
    samples_us: tuple[float, ...] = ()
    median_us: float | None = None
    iqr_us: float | None = None
    value: float | None = None
    unit: str = "us"
    bigger_is_better: bool | None = False  # None if the direction is unknown
    error_ratio: float | None = None
    speedup: float | None = None
    peak_memory_bytes: int | None = None
    control_us: float | None = None
    compile_us: float | None = None
    # Of a test: how long it took, and the largest error among the comparisons that it passed.
    duration_us: float | None = None
    relative_error: float | None = None
    launches: int | None = None
    synchronisations: int | None = None
    bytes_to_host: int | None = None
    bytes_from_host: int | None = None
    compilations: int | None = None
    python_calls: int | None = None
    c_calls: int | None = None
    kernels: tuple[Kernel, ...] = ()
    tainted: bool = False
    details: Mapping[str, Any] = field(default_factory=dict)


@dataclass(frozen=True, kw_only=True)
class Header:
    """A line that describes the run. A file may hold several, and later ones add to earlier ones.

    `environment` holds what may explain a change without being part of a series' identity:
    driver, CUDA, library versions, CPU, the GPU's UUID and the timing policy.
    """

    nightbench: int = RESULT_FILE_VERSION
    suite: str | None = None
    device: str | None = None
    measured_at: str | None = None
    environment: Mapping[str, str] = field(default_factory=dict)
    planned: tuple[Cell, ...] = ()
    # The cases that a script has, and that this run was not asked for.
    passed_over: tuple[str, ...] = ()
    # The cases that were not measured for lack of time, and whether the run ended early for that.
    left_out: tuple[str, ...] = ()
    stopped: bool = False
    # Something that interfered with the whole run, whose results are then all tainted.
    disturbance: str | None = None


def series_version(case_version: str, clock: Clock) -> str:
    """The `version` of a result that nightbench's own harness has timed."""
    return case_version + BUSY_TIME if clock == "device" else case_version


def storable(value: float, unit: str = "us") -> bool:
    """Whether it can be a measurement. Only a time has to be positive."""
    return SMALLEST <= value <= LARGEST if unit == "us" else abs(value) <= LARGEST


def trimmed_mean(samples: Sequence[float]) -> float | None:
    """The mean without the slowest 5% of the samples, and at least one, which may be spikes.

    Unlike the median, it shows a cost that only some calls pay. The warehouse has a macro of the
    same name.
    """
    if len(samples) < MIN_SAMPLES_FOR_MEAN:
        return None
    kept = sorted(samples)[: -max(1, len(samples) // 20)]
    return sum(kept) / len(kept)


def absentees(results: Iterable[Result], planned: Iterable[Cell]) -> list[Result]:
    returned = {result.cell for result in results}
    return [
        Result(**vars(cell), status=Status.MISSING, reason="was planned and did not come back")
        for cell in dict.fromkeys(planned)
        if cell not in returned
    ]


def json_line(record: Header | Result) -> str:
    return json.dumps(record, default=_given) + "\n"


def _given(record: object) -> dict[str, Any]:
    return {
        key: value
        for key, value in vars(record).items()
        if (value if isinstance(value, tuple | dict) else value is not None)
    }


def problem_case(level: int | None, problem: int, sample: int = 0) -> str:
    """The name of a KernelBench problem's case."""
    parts = ["" if level is None else f"L{level}", f"P{problem}", f"S{sample}" if sample else ""]
    return "_".join(filter(None, parts))
