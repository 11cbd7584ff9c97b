"""How a whole program is run and watched, and what its cases are called."""

from dataclasses import dataclass
from typing import Literal

STEP, LOSS, WHOLE_RUN = "step", "loss", "whole run"
START_UP_CASES = FIRST_STEP, READY = "first step", "server ready"
OWN_CASES = STEP, LOSS, WHOLE_RUN, *START_UP_CASES
# Keys of a result's `details`: the loss at each step, and the share of a step that the GPU is idle.
CURVE, IDLE_SHARE = "curve", "idle_share"
# By rank, the time of a call in which it does not wait for the others.
RANKS = "ranks"
# That the result's kernels are all that a server ran under the whole load.
OF_SERVER = "of_server"
# Holds the file to which `nightbench.record` appends.
RECORD_VARIABLE = "_NB_RECORD"

Take = Literal["median", "mean", "first", "last", "min", "max"]


@dataclass(frozen=True, kw_only=True)
class Reading:
    """A number that the program gives itself."""

    name: str
    # A regular expression with one group, or else the tag of a TensorBoard scalar.
    pattern: str | None = None
    tensorboard: str | None = None
    unit: str = "value"
    bigger_is_better: bool | None = None
    # Which of several counts. By default the median of a time or a rate, and else the last.
    take: Take | None = None
    counts_failures: bool = False


@dataclass(frozen=True, kw_only=True)
class Watching:
    command: str
    steps: int = 30
    functions: tuple[str, ...] = ()
    readings: tuple[Reading, ...] = ()
    may_stop: bool = True
    # The file or folder in which it leaves results, from the root of the commit.
    results: str | None = None
    # The command of a server, for which `command` is the load.
    serve: str | None = None
    ready: str | None = None
    warm_ups: int = 1
