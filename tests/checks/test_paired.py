from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from histories import SERIES
from nightbench.checks.investigation.paired import ANALYSES, ERROR_RATE, PairedTest, controlled
from nightbench.checks.investigation.probes import Bounds, Side
from nightbench.config import Detection
from nightbench.records.metrics import Metric
from nightbench.records.reruns import Verdict


def paired(good, bad, unit="us", **override):
    series = replace(SERIES, unit=unit)
    detection = Detection(overrides=(override,))
    test = PairedTest(series=series, metric=Metric.VALUE, detection=detection)
    return test.of_values(list(good), list(bad))


def sequential(rng, ratio, spread):
    good, bad = np.exp(rng.normal(0, spread, (2, ANALYSES[-1])))
    for pairs in range(1, ANALYSES[-1] + 1):
        rerun = paired(good[:pairs], ratio * bad[:pairs])
        if rerun.verdict != Verdict.INCONCLUSIVE:
            break
    return rerun


def test_stopping_early_keeps_the_error_rate():
    rng = np.random.default_rng(0)
    verdicts = [sequential(rng, 1, 0.05).verdict for _ in range(2000)]
    assert 0 < verdicts.count(Verdict.CONFIRMED) <= ERROR_RATE * len(verdicts)


@pytest.mark.parametrize(
    ("ratio", "spread", "verdict"),
    [(1.03, 0.003, "confirmed"), (1.005, 0.001, "not reproduced"), (1.02, 0.2, "inconclusive")],
)
def test_the_three_answers_and_their_interval(ratio, spread, verdict):
    rerun = sequential(np.random.default_rng(0), ratio, spread)
    assert rerun.verdict == verdict
    assert rerun.interval[0] < ratio < rerun.interval[1]


def test_a_control_steadies_a_rerun_unless_it_has_itself_changed():
    old, new = np.exp(np.random.default_rng(0).normal(0, 0.05, (2, 4)))
    assert paired(old, 1.05 * new).verdict == "inconclusive"
    assert paired(*controlled(old, 1.05 * new, (old, new))[:2]).verdict == "confirmed"
    assert controlled(old, 2 * new, (old, 2 * new))[2] is None


@settings(derandomize=True, max_examples=200, deadline=None)
@given(st.data())
def test_a_search_with_skipped_steps_never_loses_the_culprit(data):
    count = data.draw(st.integers(1, 25))
    culprit, skipped = (
        data.draw(st.integers(0, count - 1)),
        data.draw(st.sets(st.integers(0, count))),
    )
    bounds = Bounds(0, count - 1)
    while (step := bounds.next()) is not None:
        side = Side.BAD if step >= culprit else Side.GOOD
        bounds = bounds.after(step, Side.NO_BUILD if step in skipped else side)
    assert bounds.low <= culprit <= bounds.high
    assert set(range(bounds.low, bounds.high)) <= skipped


def test_under_four_pairs_there_is_an_estimate_and_no_verdict():
    rerun = paired([10, 10], [20, 20])
    assert (rerun.verdict, rerun.ratio, rerun.interval) == ("inconclusive", pytest.approx(2), None)


@pytest.mark.parametrize(
    ("good", "bad", "unit", "override", "verdict"),
    [
        (-512, -256, "points", {}, "confirmed"),
        (-256, -512, "points", {}, "not reproduced"),
        (-3, 0.4, "points", {}, "confirmed"),
        (0, 6, "spills", {}, "confirmed"),
        (0, 6, "spills", {"tolerance": 10}, "not reproduced"),
        (1000, 1000.5, "points", {"tolerance": 0.2}, "confirmed"),
        (0.080, 0.0803, "loss", {}, "confirmed"),
        (0.080, 0.0803, "us", {}, "not reproduced"),
    ],
)
def test_metrics_that_are_negative_zero_or_exact(good, bad, unit, override, verdict):
    assert paired([good] * 4, [bad] * 4, unit, **override).verdict == verdict
