import itertools
import random
from functools import partial
from statistics import fmean, median, stdev
from types import SimpleNamespace

import pytest

from nightbench.harness.clocks import Workload, sampling, wall
from nightbench.harness.devices.cpu import Cpu
from nightbench.records.results import trimmed_mean


@pytest.fixture
def taking(monkeypatch):
    """Makes calls that each move a made-up clock on by so many seconds."""
    clock = SimpleNamespace(now=0.0, perf_counter=lambda: clock.now)
    monkeypatch.setattr(wall, "time", clock)
    monkeypatch.setattr(
        wall, "collect", partial(sampling.collect, now=clock.perf_counter, waited_s=lambda: 0)
    )
    return lambda seconds: lambda: setattr(clock, "now", clock.now + seconds)


@pytest.mark.parametrize(
    ("usual", "call_us", "output_bytes", "calls"),
    [
        (64, 3, 8, 64),
        (64, 60, 8, 64),
        (64, 1, 8, 256),
        (64, 100, 8, 16),
        (64, 8, 2**24, 16),
        (16, 3, 8, 16),
        (16, 240, 8, 16),
        (16, 1, 8, 64),
        (16, 500, 8, 4),
        (16, 5000, 8, 1),
    ],
)
def test_a_batch_keeps_its_usual_size_over_a_wide_range_of_times(
    taking, usual, call_us, output_bytes, calls
):
    batch = wall.Batch.sized(
        Workload.of(taking(call_us * 1e-6)), lambda outputs: None, output_bytes, usual
    )
    assert batch.calls == calls
    assert batch.per_call_us() == pytest.approx(call_us)


PATTERNS = {
    "random": lambda n, rng: rng.random() < 0.3,
    "three in ten": lambda n, rng: n % 10 < 3,
    "every tenth": lambda n, rng: n % 10 == 0,
    "never": lambda n, rng: False,
}


def process(taking, call_s, pattern, seed):
    """The samples of a case whose slow calls take three times as long, and what they cost."""
    rng, count = random.Random(seed), itertools.count(seed)

    def call():
        slow = PATTERNS[pattern](next(count), rng)
        taking(call_s * (3 if slow else 1) * rng.gauss(1, 0.001))()

    def wait(outputs):
        pass

    start = wall.time.perf_counter()
    batch = wall.Batch.sized(Workload.of(call), wait, 8, 64)
    control = wall.Batch(Workload.of(taking(1e-4)), wait, 1)
    samples = wall.sample(batch, control, Cpu.wall_budget_s, False, uneven_budget_s=10).samples
    return samples.values_us, wall.time.perf_counter() - start


@pytest.mark.parametrize("call_s", [1e-6, 1e-4, 5e-4, 5e-3, 5e-2])
@pytest.mark.parametrize(
    ("pattern", "rise"), [("random", 1.55), ("three in ten", 1.55), ("every tenth", 1.15)]
)
def test_a_cost_on_a_minority_of_calls_gives_a_steady_mean(taking, call_s, pattern, rise):
    runs = [process(taking, call_s, pattern, seed) for seed in range(6)]
    means = [trimmed_mean(samples) / (call_s * 1e6) for samples, _ in runs]
    assert median(means) == pytest.approx(rise, rel=0.06)
    assert stdev(means) / fmean(means) < 0.08
    assert max(cost_s for _, cost_s in runs) < 10.5


def test_an_even_case_takes_no_more_samples_for_it(taking):
    assert {len(process(taking, 0.05, "never", seed)[0]) for seed in range(6)} == {10}
