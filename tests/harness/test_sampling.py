"""The sampling rules, on made-up times and a made-up clock."""

import itertools
from statistics import median

import numpy as np
import pytest

from nightbench.harness.clocks.sampling import collect
from nightbench.harness.physics import Ceilings


def sample(time_of, noise=0.0, sample_s=0.001):
    count, clock, rng = itertools.count(), [0.0], np.random.default_rng(0)

    def take_us():
        clock[0] += sample_s
        return time_of(next(count)) * (1 + noise * rng.standard_normal())

    return collect(take_us, goal=0.002, budget_s=0.05, now=lambda: clock[0])


def test_a_steady_case_stops_early_and_a_noisy_one_at_its_budget():
    steady, noisy = sample(lambda n: 10, 0.001), sample(lambda n: 10, 0.1)
    assert (steady.stopped, len(steady.values_us)) == ("precise", 10)
    assert (noisy.stopped, len(noisy.values_us) + noisy.warm_ups) == ("budget", 50)


def test_a_long_warm_up_is_waited_out():
    samples = sample(lambda n: 10 * (1 + 0.3 * max(0, 1 - n / 60)), 0.001)
    assert samples.warm_ups >= 50
    assert median(samples.values_us) == pytest.approx(10, rel=0.005)


def test_a_case_that_never_settles_says_so():
    assert sample(lambda n: 10 * 1.02**n).stopped == "unsteady"


def test_a_slow_case_still_gets_five_samples():
    samples = sample(lambda n: 2e6, sample_s=2)
    assert (samples.stopped, len(samples.values_us)) == ("budget", 5)


@pytest.mark.parametrize(
    ("time_us", "moved", "flops", "dtype", "possible"),
    [
        (2.7, 8e6, 0, "float32", True),  # from L2
        (0.3, 8e6, 0, "float32", False),
        (2100, 6e9, 0, "float32", True),
        (900, 6e9, 0, "float32", False),
        (2640, 0, 2 * 4096**3, "float32", True),
        (361, 0, 2 * 4096**3, "float32", False),  # only by TF32
        (180, 0, 2 * 4096**3, "bfloat16", True),
    ],
)
def test_what_an_h100_can_do(time_us, moved, flops, dtype, possible):
    card = Ceilings(bytes_per_s=3e12, l2_bytes=50 * 2**20, cycles_per_s=132 * 1.98e9)
    assert (time_us >= card.least_us(moved, flops, dtype)) == possible
