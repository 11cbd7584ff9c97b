import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from nightbench.checks.investigation.bisection import Search
from nightbench.checks.investigation.paired import (
    ANALYSES,
    ERROR_RATE,
    controlled,
    paired,
    rules_out,
)
from nightbench.records.reruns import Rerun, Verdict


def sequential(rng, ratio, spread):
    good, bad = np.exp(rng.normal(0, spread, (2, ANALYSES[-1])))
    for pairs in range(1, ANALYSES[-1] + 1):
        rerun = paired(good[:pairs], ratio * bad[:pairs], 0.015, 1)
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
    assert paired(old, 1.05 * new, 0.015, 1).verdict == "inconclusive"
    assert paired(*controlled(old, 1.05 * new, (old, new))[:2], 0.015, 1).verdict == "confirmed"
    assert controlled(old, 2 * new, (old, 2 * new))[2] is None


@settings(derandomize=True, max_examples=200, deadline=None)
@given(st.data())
def test_a_search_through_merges_and_skips_never_loses_the_culprit(data):
    count = data.draw(st.integers(1, 25))
    parents = {"0": []}
    for n in range(1, count):
        parents[str(n)] = list(data.draw(st.sets(st.sampled_from(list(parents)), max_size=2)))
    parents["tip"] = list(parents)
    culprit = data.draw(st.sampled_from(list(parents)))
    skipped = data.draw(st.sets(st.sampled_from(list(parents))))
    bad = {culprit}
    for sha, ours in parents.items():
        bad |= {sha} if bad & set(ours) else set()
    search = Search(parents)
    while sha := search.next():
        search.record(sha, None if sha in skipped else sha in bad)
    assert culprit in search.suspects
    assert set(search.suspects[:-1]) <= skipped


@pytest.mark.parametrize(
    ("interval", "change", "ruled_out"),
    [((0.71, 1.02), 0.27, True), ((0.9, 1.2), 0.27, False), ((0.97, 1.3), -0.4, True)],
)
def test_a_noisy_rerun_can_still_contradict_a_large_change(interval, change, ruled_out):
    assert rules_out(Rerun(verdict=Verdict.INCONCLUSIVE, interval=interval), change) == ruled_out


def test_a_figure_below_zero_is_weighed_as_zero():
    assert paired([-512] * 4, [4096] * 4, 0.02, 1).ratio == pytest.approx(1000)
    assert paired([-512] * 4, [-256] * 4, 0.02, 1).ratio == 1
