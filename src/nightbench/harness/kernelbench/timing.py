"""Times the reference and the solution alternately, with fresh inputs for every call."""

import itertools
import math
import time
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from statistics import median
from typing import Any

import torch

from nightbench.harness.checking.verify import Incorrect, leaves
from nightbench.harness.clocks.sampling import collect
from nightbench.harness.devices import device_named
from nightbench.harness.kernelbench.correctness import ModelPair
from nightbench.harness.measuring.allocator import keeping_freed_memory

TARGET_ERROR = 0.002
BUDGET_S = 1.0
FIRST_SEED = 10_000


@dataclass(frozen=True)
class PairedTimes:
    solution_us: tuple[float, ...]
    reference_us: tuple[float, ...]
    speedups: tuple[float, ...]
    other_stream: bool
    stopped: str
    input_bytes: int

    @property
    def speedup(self) -> float:
        return median(self.speedups)

    @property
    def interval(self) -> tuple[float, float]:
        """The 95% confidence interval of the median speed-up, from order statistics."""
        ordered = sorted(self.speedups)
        rank = max(math.floor((len(ordered) - 1.96 * math.sqrt(len(ordered))) / 2) - 1, 0)
        return ordered[rank], ordered[-1 - rank]


@dataclass(frozen=True)
class Timed:
    us: float
    other_stream: bool
    output: Any  # kept, so that it is freed after the clock has been read


class Stopwatch:
    def __init__(self, device: str) -> None:
        self._device = device_named(device)
        self._host_s: deque[float] = deque([0.0], maxlen=3)  # at least one of each model's

    def time(self, call: Callable[[], Any]) -> Timed:
        outputs = []

        def launch() -> None:
            start = time.perf_counter()
            outputs.append(call())
            self._host_s.append(time.perf_counter() - start)

        if not self._device.is_gpu:
            launch()
            return Timed(self._host_s[-1] * 1e6, False, outputs[0])
        return Timed(*self._device.time_all_streams(launch, max(self._host_s)), outputs[0])


@keeping_freed_memory()
def time_models(models: ModelPair, uneven_budget_s: float, wrong: list[Incorrect]) -> PairedTimes:
    """While `wrong` is empty, each timed output is checked, and a fault is added to it."""
    seeds, stopwatch = itertools.count(FIRST_SEED), Stopwatch(models.device)
    times: dict[bool, list[float]] = {True: [], False: []}
    elsewhere: dict[bool, list[bool]] = {True: [], False: []}
    checking_s = 0.0

    def time_us(of_solution: bool) -> None:
        nonlocal checking_s
        inputs, model = models.draw(seed := next(seeds)), models.select(of_solution)
        torch.manual_seed(seed)
        timed = stopwatch.time(lambda: model(*inputs))
        times[of_solution].append(timed.us)
        elsewhere[of_solution].append(timed.other_stream)
        if of_solution and not wrong:
            start, actual = time.perf_counter(), leaves(timed.output)
            try:
                models.compare(
                    actual,
                    models.draw(seed),
                    seed,
                    f"on call {models.calls}",
                    True,
                    inputs,
                    allows_ties=True,
                )
            except Incorrect as error:
                wrong.append(error.with_traceback(None))  # whose frames hold gigabytes
            checking_s += time.perf_counter() - start

    def pair(orders: "itertools.cycle[tuple[bool, bool]]") -> float:
        for of_solution in next(orders):
            time_us(of_solution)
        return times[True][-1] / times[False][-1]  # so that a slow solution is a slow sample

    orders = itertools.cycle([(True, False), (False, True)])
    samples = collect(
        partial(pair, orders),
        TARGET_ERROR,
        BUDGET_S,
        uneven_budget_s,
        now=lambda: time.perf_counter() - checking_s,
    )
    return PairedTimes(
        solution_us=tuple(times[True][samples.warm_ups :]),
        reference_us=tuple(times[False][samples.warm_ups :]),
        speedups=tuple(1 / share for share in samples.values_us),
        other_stream=median(elsewhere[True]) > median(elsewhere[False]),
        stopped=samples.stopped,
        input_bytes=sum(getattr(each, "nbytes", 0) for each in models.draw(FIRST_SEED)),
    )
