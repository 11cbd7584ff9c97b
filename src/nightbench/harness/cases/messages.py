"""The messages between the supervisor and a child process.

Each request gets one answer, or a NightbenchError.

| Request          | Answer                               |
|------------------|--------------------------------------|
| a Job            | a Listing for each case of its suite |
| a framework name | the versions of its libraries        |
| a SetUp          | whether to go on setting cases up    |
| a Siblings       | None                                 |
| a Cell           | a Measured                           |
"""

from collections.abc import Mapping
from dataclasses import dataclass, field

from nightbench.records.results import Result


@dataclass(frozen=True)
class Listing:
    name: str
    version: str
    backends: tuple[str, ...]


@dataclass(frozen=True)
class SetUp:
    case: str


@dataclass(frozen=True)
class Siblings:
    """The processes on the GPU that belong to jobs which wait for their turn."""

    pids: frozenset[int]


@dataclass(frozen=True)
class Measured:
    result: Result
    # False if the process must be restarted, for example because its CUDA context may be broken.
    reusable: bool
    # Digests of the files outside the commit that the cases imported since the last answer.
    files: Mapping[str, str] = field(default_factory=dict)
