"""The sampling rules, on made-up times and a made-up clock."""

import itertools
from statistics import median

import numpy as np
import pytest

from nightbench.harness.clocks.sampling import SLOW_GPU_CASE_S, collect
from nightbench.harness.devices.roofline import Roofline
from nightbench.records.results import trimmed_mean


def sample(time_of, noise=0.0, sample_s=0.001, waiting=0.0, **limits):
    count, clock, rng = itertools.count(), [0.0], np.random.default_rng(0)

    def take_us():
        clock[0] += sample_s
        return time_of(next(count)) * (1 + noise * rng.standard_normal())

    return collect(
        take_us,
        target_error=0.002,
        budget_s=0.05,
        now=lambda: clock[0],
        waited_s=lambda: waiting * clock[0],
        **limits,
    )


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


@pytest.mark.parametrize("sample_s", [0.001, 0.3])
def test_work_that_grows_is_noticed(sample_s):
    assert sample(lambda n: 10 + n, 0.001, sample_s).rising


def test_a_few_quick_samples_that_rise_by_chance_are_no_growth():
    times = [10, 10, 10.1, 10.2, 13, 12, 15, 14, 18, 11, 11]
    samples = sample(times.__getitem__, sample_s=0.1 / 20, uneven_budget_s=0.05)
    assert (len(samples.values_us), samples.rising) == (10, False)


@pytest.mark.parametrize("spikes", [{3}, {3, 4, 5}, {3, 17}])
def test_one_off_spikes_prolong_sampling_only_a_little(spikes):
    samples = sample(lambda n: 200 if n in spikes else 10, 0.001, sample_s=0.05)
    assert len(samples.values_us) <= (60 if len(spikes) > 1 else 24)
    assert median(samples.values_us) == pytest.approx(10, rel=0.005)


def test_a_warm_up_is_no_part_of_the_mean_of_an_uneven_case():
    samples = sample(lambda n: 100 - 4 * n if n < 20 else 30 if n % 10 < 3 else 10, 0.001)
    assert trimmed_mean(samples.values_us) == pytest.approx(15.3, rel=0.03)


def test_slow_samples_that_a_busy_machine_explains_do_not_prolong_sampling():
    quiet, busy = (sample(lambda n: 30 if n % 4 == 0 else 10, waiting=w) for w in (0, 0.3))
    assert (quiet.uneven, len(quiet.values_us)) == (True, 400)
    assert (busy.uneven, busy.stopped, len(busy.values_us)) == (False, "unsteady", 24)


def test_batches_that_each_hold_a_few_slow_calls_are_sampled_until_their_mean_is_precise():
    samples = sample(lambda n: (10, 12, 11, 12.5, 9.7)[n % 5], sample_s=0.01)
    assert len(samples.values_us) >= 24


def test_a_slow_call_gets_fewer_samples_on_a_gpu():
    counts = [
        len(sample(lambda n: 1e5, sample_s=0.1, **each).values_us)
        for each in ({}, {"slow_s": SLOW_GPU_CASE_S})
    ]
    assert counts == [10, 5]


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
    gpu = Roofline(bytes_per_s=3e12, l2_bytes=50 * 2**20, cycles_per_s=132 * 1.98e9)
    assert (time_us >= gpu.min_time_us(moved, flops, dtype)) == possible
