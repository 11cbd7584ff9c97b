"""A count or a kernel's time is a suspect at four standard deviations of its own noise."""

import numpy as np
import pytest

from nightbench.checks.history.counts import rises
from nightbench.records.history import Counts

LEVEL, DEVIATION = 1000, 10


@pytest.mark.parametrize(
    "counts",
    [
        lambda value: Counts(totals={"launches": value}, kernels={}),
        lambda value: Counts(totals={}, kernels={"gemm": value}),
    ],
    ids=["count", "kernel"],
)
@pytest.mark.parametrize(("deviations", "is_suspect"), [(3.5, False), (4.5, True)])
def test_the_noise_is_neither_too_low_nor_too_high(counts, deviations, is_suspect):
    # So many values pin the estimate down. An error of √2 moves the bar to 2.8 or to 5.7.
    noisy = np.random.default_rng(0).normal(LEVEL, DEVIATION, 2000).tolist()
    past = [counts(value) for value in (*noisy, LEVEL, LEVEL, LEVEL)]
    now = counts(LEVEL + deviations * DEVIATION)
    assert bool(rises(past, now, threshold=0.005, wall=False, time_us=LEVEL)) == is_suspect
