"""Profiles of a case, and what the difference between two of them explains."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import StrEnum

from nightbench.records.lines import Lines
from nightbench.records.results import Kernel

# The key of a result's `details` under which a job that profiles returns the Profile.
PROFILE = "profile"
# The key under which an incorrect result says where its errors lie.
ERRORS = "errors"


@dataclass(frozen=True, kw_only=True)
class Frame:
    function: str
    # Within its repository if it is `own`, and else within the folder that it was imported from.
    file: str
    own: bool = False

    def __str__(self) -> str:
        return f"{self.function} ({self.file})"


@dataclass(frozen=True, kw_only=True)
class Stack:
    frames: tuple[Frame, ...]  # the outermost first
    time_us: float  # per call, in the innermost frame itself


@dataclass(frozen=True, kw_only=True)
class SourceLine:
    frame: Frame
    line: int
    source: str


@dataclass(frozen=True, kw_only=True)
class Allocation(SourceLine):
    bytes: int
    # Under XLA: the type of its buffers, such as f32[8,64], and how many there are.
    shape: str = ""
    buffers: int = 0


@dataclass(frozen=True, kw_only=True)
class LineCounts(SourceLine):
    """What one line does in one call, with the library code that it calls."""

    # By the names that a result has for them.
    counts: Mapping[str, int]
    # How often it launches each kernel or operator, by name.
    kernels: Mapping[str, int] = field(default_factory=dict)
    # Why it compiles, if the compiler tells.
    reason: str = ""


@dataclass(frozen=True, kw_only=True)
class OutputPart:
    """Enough of one value in a call's output to tell whether it differs at another commit."""

    # Its dtype and shape or, if it is no array, the start of its text.
    description: str
    # Numbers from all over an array, and by what share of the largest rounding may move them.
    values: tuple[float, ...] = ()
    rounding: float = 0
    digest: str = ""  # of the whole text


@dataclass(frozen=True, kw_only=True)
class Profile:
    """What one call does, beyond the counts in its result."""

    stacks: tuple[Stack, ...] = ()
    # How often each function is called, by the text of its Frame.
    calls: Mapping[str, int] = field(default_factory=dict)
    # A digest of each of the measured commit's own functions, by the same text.
    bytecode: Mapping[str, str] = field(default_factory=dict)
    allocations: tuple[Allocation, ...] = ()
    lines: tuple[LineCounts, ...] = ()
    # By a kernel's name, how often each opcode occurs in its machine code.
    opcodes: Mapping[str, Mapping[str, int]] = field(default_factory=dict)
    # One call's kernels or operators: each one's name, start and duration, in µs.
    timeline: tuple[tuple[str, float, float], ...] = ()
    # Of the first call, if the case has no reference.
    output: tuple[OutputPart, ...] = ()


class Cause(StrEnum):
    """The values are stored."""

    SLOWER_KERNEL = "slower kernel"
    ADDED_KERNEL = "added kernel"
    REMOVED_KERNEL = "removed kernel"
    REPLACED_KERNEL = "replaced kernel"
    HOST_COPY = "host copy"
    SYNCHRONISATION = "synchronisation"
    RECOMPILATION = "recompilation"
    HOST = "host"
    WAITING = "waiting"
    RANK = "rank"
    MEMORY = "memory"
    ERRORS = "errors"
    TOLERANCE = "tolerance"
    SANITIZER = "sanitizer"
    REST = "rest"


@dataclass(frozen=True, kw_only=True)
class Statement:
    """One measured difference."""

    cause: Cause
    text: str
    # How much of the change it accounts for, in the metric's unit, where that was measured.
    amount: float | None = None
    # The line of the repository that it names, if any, as numbered at the newer commit.
    path: str = ""
    line: int = 0


@dataclass(frozen=True, kw_only=True)
class KernelPair:
    """A kernel before and after, with its launch configurations summed. One side may lack it."""

    before: Kernel | None = None
    after: Kernel | None = None

    @property
    def added_us(self) -> float:
        old, new = (each.time_us if each else 0 for each in (self.before, self.after))
        return new - old


@dataclass(frozen=True, kw_only=True)
class StackPair:
    frames: tuple[str, ...]
    before_us: float
    after_us: float


@dataclass(frozen=True, kw_only=True)
class ChangedFile:
    path: str
    # None for a binary file.
    added: int | None
    removed: int | None
    profiled: bool = False


@dataclass(frozen=True, kw_only=True)
class Explanation:
    statements: tuple[Statement, ...] = ()  # the main cause first, and any remainder last
    # The metric in the profiled processes.
    before: float | None = None
    after: float | None = None
    kernels: tuple[KernelPair, ...] = ()
    stacks: tuple[StackPair, ...] = ()
    files: tuple[ChangedFile, ...] = ()
    more_files: int = 0
    # The start of the paths of its two traces, within the home folder's profiles/.
    traces: str = ""
    # How the output differs, for a case that has no reference to say which one is right.
    output_change: str = ""
    # Why there is no profile, or why it explains nothing.
    note: str = ""
    # The part of the culprit's diff that causes it, if that was searched for.
    lines: Lines | None = None

    @property
    def has_lines(self) -> bool:
        return bool(self.lines and self.lines.places)
