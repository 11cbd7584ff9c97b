"""What every clock shares, and the wall clock. A GPU's own clocks are under `devices`."""

import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from nightbench.harness.clocks.launches import Launch

Call = Callable[[], Any]
# Returns once the outputs that it is given have been computed.
Wait = Callable[[Any], None]
# Makes one call of a case and returns its output. It sets marks with the function that it is given.
Marked = Callable[[Callable[[], None]], Any]

# Stored in each run's environment, where new wording shows as a possible cause of a change.
TIMING_POLICY = (
    "adaptive sampling, wall and graph controls, TF32 off, JAX x64, 1 CPU thread, freed memory kept"
    ", all work awaited, layouts varied"
)
# How long a cell may be sampled when some of its calls are much slower than the rest.
UNEVEN_BUDGET_S = 10.0


@dataclass(frozen=True)
class Samples:
    values_us: tuple[float, ...]  # per call
    warm_ups: int
    stopped: str  # precise, budget, unsteady or fixed
    # Slow samples recurred, so more were taken to estimate the mean.
    uneven: bool = False
    # The time rose all the way through the sampling.
    rising: bool = False


@dataclass(frozen=True)
class Workload:
    """What a clock times."""

    # Does the work that must not be timed, such as resetting state, and returns the call to time.
    ready: Callable[[], Call]
    # Whether one such call can be made many times.
    repeatable: bool = False
    # Whether a batch keeps every output, to check them and to free them outside the timer.
    keeps_outputs: bool = True
    # Objects that lead to the arrays that the call uses, if these may be moved in memory.
    inputs: Sequence[Any] = ()
    # Gives its buffers other addresses.
    move: Call | None = None

    @classmethod
    def of(cls, call: Call, inputs: Sequence[Any] = ()) -> "Workload":
        return cls(lambda: call, repeatable=True, inputs=inputs)


@dataclass(frozen=True)
class Timing:
    method: str
    samples: Samples
    # How many calls each sample is the mean of.
    calls: int
    control_us: float | None = None
    # Fields of the result that the clock saw along the way, such as `kernels`.
    counts: Mapping[str, Any] = field(default_factory=dict)
    # What some of the timed calls returned, ending with the last one.
    outputs: list[Any] = field(default_factory=list)
    # What one call launched, if the clock traces that.
    launches: Sequence[Launch] = ()


def uneven_budget_s(case_timeout_s: float) -> float:
    """The sampling budget for a case with slow calls. Three attempts must fit in its timeout."""
    return min(UNEVEN_BUDGET_S, case_timeout_s / 10)


def seconds(finished_call: Call) -> float:
    """A rough time, for sizing batches: the faster of two."""
    times = []
    for _ in range(2):
        start = time.perf_counter()
        finished_call()
        times.append(time.perf_counter() - start)
    return min(times)


def calls_within(budget_s: float, call_s: float, most: int) -> int:
    """`most`, halved until it fits, so that a case gets the same count on nearly every night."""
    calls = most
    while calls > 1 and calls * call_s > budget_s:
        calls //= 2
    return calls
