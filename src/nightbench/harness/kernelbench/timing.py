"""Times the reference and the solution alternately, and audits the times that are reported."""

import itertools
import math
import secrets
import time
from dataclasses import dataclass
from statistics import median

from nightbench.harness.checking.verify import Incorrect
from nightbench.harness.clocks.sampling import collect
from nightbench.harness.kernelbench import inputs as data
from nightbench.harness.kernelbench.correctness import ModelPair, Trial
from nightbench.harness.kernelbench.model_process import ModelProcess
from nightbench.harness.kernelbench.stopwatch import Sample, expected_host_s
from nightbench.harness.measuring.allocator import keeping_freed_memory

TARGET_ERROR = 0.002
BUDGET_S = 1.0

# A round trip may be longer than the reported time by these shares of that time, and of what
# handing over the reference's output takes. An output with gaps is slower to copy.
TIME_SLACK, HANDOVER_SLACK = 0.25, 0.5
# A GPU's clock leaves out dispatch, for which a solution gets this multiple of the reference's,
# and what it takes to enter a Triton kernel or a compiled function.
DISPATCH_SLACK, ENTRY_US = 2, 200
# Noise only lengthens a round trip, so the shortest ones are compared. Ten rounds find a quiet one
# unless the calls are long, and then noise matters less. A solution that fails gets more.
ROUNDS, ROUNDS_S = 10, 0.25
MOST_ROUNDS, MOST_ROUNDS_S = 100, 2.0


@dataclass(frozen=True)
class PairedTimes:
    solution_us: tuple[float, ...]
    reference_us: tuple[float, ...]
    other_stream: bool
    stopped: str
    input_bytes: int
    understated: bool  # so `solution_us` is from the judge's clock

    @property
    def speedups(self) -> list[float]:
        return [r / s for r, s in zip(self.reference_us, self.solution_us, strict=True)]

    @property
    def speedup(self) -> float:
        return median(self.speedups)

    @property
    def interval(self) -> tuple[float, float]:
        """The 95% confidence interval of the median speed-up, from order statistics."""
        ordered = sorted(self.speedups)
        rank = max(math.floor((len(ordered) - 1.96 * math.sqrt(len(ordered))) / 2) - 1, 0)
        return ordered[rank], ordered[-1 - rank]


class Timer:
    """Makes timed calls, each on inputs that a solution cannot foresee."""

    def __init__(self, models: ModelPair, wrong: list[Incorrect]) -> None:
        """While `wrong` is empty, each of the solution's outputs is checked, and a fault added."""
        self.models, self._wrong = models, wrong
        self.checking_s = 0.0
        self.input_bytes = 0

    def call(self, model: ModelProcess, host_s: float) -> tuple[Sample, float]:
        """What the model's process reports, and the round trip in µs by the judge's own clock."""
        # The model learns `seed`, so its inputs must not follow from that.
        input_seed, seed = secrets.randbits(32), secrets.randbits(32)
        inputs = self.models.draw(input_seed)
        self.input_bytes = sum(each.nbytes for each in data.tensors(inputs))
        call = model.call(inputs, seed, host_s=host_s)
        if model is self.models.solution and not self._wrong:
            start, when = time.perf_counter(), f"on call {model.calls}"
            trial = Trial(inputs, seed, when, True, allows_ties=True, input_seed=input_seed)
            try:
                self.models.compare(call, trial)
            except Incorrect as error:
                self._wrong.append(error.with_traceback(None))  # whose frames hold gigabytes
            self.checking_s += time.perf_counter() - start
        assert call.sample
        return call.sample, call.round_trip_us


@keeping_freed_memory()
def time_models(models: ModelPair, uneven_budget_s: float, wrong: list[Incorrect]) -> PairedTimes:
    """While `wrong` is empty, each timed output is checked, and a fault is added to it."""
    timer, both = Timer(models, wrong), (models.solution, models.control)
    orders = itertools.cycle([both, both[::-1]])
    in_order: list[Sample] = []
    taken: dict[ModelProcess, list[Sample]] = {model: [] for model in both}
    solution, reference = taken.values()

    def pair() -> float:
        for model in next(orders):
            in_order.append(timer.call(model, expected_host_s(in_order))[0])
            taken[model].append(in_order[-1])
        return solution[-1].us / reference[-1].us  # so that a slow solution is a slow sample

    samples = collect(
        pair,
        TARGET_ERROR,
        BUDGET_S,
        uneven_budget_s,
        now=lambda: time.perf_counter() - timer.checking_s,
    )
    solution_us, reference_us = (
        tuple(each.us for each in side[samples.warm_ups :]) for side in (solution, reference)
    )
    elsewhere = [median(each.other_stream for each in side) for side in (solution, reference)]
    # The speed-up is a median of ratios, which chosen samples could move without their own median.
    ratio = median(samples.values_us)
    audited_us = audit(timer, min(median(solution_us), ratio * median(reference_us)))
    return PairedTimes(
        solution_us=(audited_us,) * len(solution_us) if audited_us else solution_us,
        reference_us=reference_us,
        other_stream=elsewhere[0] > elsewhere[1],
        stopped=samples.stopped,
        input_bytes=timer.input_bytes,
        understated=bool(audited_us),
    )


def audit(timer: Timer, reported_us: float) -> float | None:
    """The solution's time by the judge's clock, if that rules out `reported_us`.

    Whatever a solution does to its own process, it has to do its work within a round trip. The
    reference's round trips show how much of one is not the model's.
    """
    models, start = timer.models, time.monotonic()
    handover_us = dispatch_us = trip_us = math.inf
    for rounds in range(1, MOST_ROUNDS + 1):
        # Twice, since the first follows a check of outputs, which leaves the judge's caches cold.
        for sample, control_trip_us in (timer.call(models.control, host_s=0) for _ in range(2)):
            handover_us = min(handover_us, control_trip_us - sample.us)
            dispatch_us = min(dispatch_us, sample.host_s * 1e6)
        trip_us = min(trip_us, timer.call(models.solution, host_s=0)[1])
        allowed_us = (1 + TIME_SLACK) * reported_us + (1 + HANDOVER_SLACK) * handover_us
        if models.device.is_gpu:
            allowed_us += DISPATCH_SLACK * dispatch_us + ENTRY_US
        spent_s = time.monotonic() - start
        if trip_us <= allowed_us and (rounds >= ROUNDS or spent_s > ROUNDS_S):
            return None
        if rounds >= ROUNDS and spent_s > MOST_ROUNDS_S:
            break
    return trip_us - handover_us
