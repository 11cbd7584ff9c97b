"""Sampling where the benchmark's author has said how many calls to make."""

import time
from collections.abc import Callable
from dataclasses import dataclass
from math import inf

from nightbench.harness.clocks import Samples

# Why such sampling stopped.
FIXED = "fixed"


@dataclass(frozen=True, kw_only=True)
class Schedule:
    """Rounds of `calls` calls each. A timed round is one sample."""

    rounds: int = 1
    calls: int = 1
    # Rounds are left untimed until there have been so many, and for so long.
    warm_ups: int = 0
    warm_up_s: float = 0
    # After this long it stops early, if it has timed the least number of rounds.
    limit_s: float = inf
    least_rounds: int = 1

    def collect(self, take_us: Callable[[], float]) -> Samples:
        start, warm_ups = time.perf_counter(), 0
        while warm_ups < self.warm_ups or time.perf_counter() - start < self.warm_up_s:
            take_us()
            warm_ups += 1
        end, values = time.perf_counter() + self.limit_s, list[float]()
        while len(values) < (self.rounds if time.perf_counter() < end else self.least_rounds):
            values.append(take_us())
        return Samples(tuple(values), warm_ups, FIXED)
