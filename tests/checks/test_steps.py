"""The detector, on seeded noise."""

import numpy as np
import pytest

from nightbench.checks.history.changepoint.detector import scan
from nightbench.checks.history.changepoint.drift import ramp_start
from nightbench.checks.history.changepoint.noise import deviation, median, quantile


def noise(series=1, runs=80, spread=0.005, seed=0):
    return np.random.default_rng(seed).normal(0, spread, (series, runs))


def stepped(cost, **steps):
    for at, factor in steps.items():
        cost[..., int(at[2:]) :] += np.log(factor)
    return cost


def found(cost, **options):
    return scan(cost, np.full(len(cost), np.log(1.015)), **options)


def rises(cost, **options):
    return [(s.first_bad, s.detected) for s in found(cost, **options) if s.after > s.before]


@pytest.mark.parametrize("spread", [0, 0.002, 0.02, 0.1])
def test_plain_noise_is_quiet_at_any_scale(spread):
    assert len(found(noise(200, spread=spread))) <= 2


def test_a_step_is_raised_on_its_third_run_with_its_size():
    [step] = found(stepped(noise(), at40=1.1))
    assert (step.last_good, step.first_bad, step.detected) == (39, 40, 42)
    assert abs(step.after - step.before - np.log(1.1)) < 3 * step.error < 0.02


def test_a_certain_change_that_is_too_small_is_not_raised():
    assert found(stepped(noise(spread=0.0001), at40=1.01)) == []


@pytest.mark.parametrize("factors", [[3], [3, 3], [0.5], [0.5] * 4])
def test_spikes_and_lucky_runs_are_no_change(factors):
    cost = noise()
    cost[0, 40 : 40 + len(factors)] += np.log(factors)
    assert found(cost) == []


def test_a_lucky_run_does_not_make_the_next_a_suspect():
    cost = noise(runs=20)
    cost[0, -2] -= np.log(2)
    assert found(cost, suspects_from=18) == []


def test_a_series_with_two_levels_is_quiet_and_still_shows_a_step():
    cost = noise(50) + np.log(1.2) * (np.random.default_rng(1).random((50, 80)) < 0.4)
    assert [step for step in found(cost) if step.detected >= 20] == []
    late = [s for s in found(stepped(cost, at50=1.6)) if s.first_bad >= 48 and s.detected < 56]
    assert len({step.row for step in late}) == 50


def test_a_series_that_dwells_on_two_levels_stops_alerting():
    cost = noise(runs=200) + np.log(1.2) * (np.arange(200) // 20 % 2)
    assert sum(step.settled and step.after > step.before for step in found(cost)) == 2


def test_gaps_are_skipped_not_filled():
    cost = stepped(noise(), at40=1.1)
    cost[0, [*range(10, 25), 39, 41, 42]] = np.nan
    [step] = found(cost)
    assert (step.last_good, step.first_bad, step.detected) == (38, 40, 44)


@pytest.mark.parametrize(("earlier", "raised"), [(4, []), (5, [(5, 7)])])
def test_five_earlier_runs_are_enough(earlier, raised):
    assert rises(stepped(noise(runs=earlier + 3), **{f"at{earlier}": 1.2})) == raised


@pytest.mark.parametrize("earlier", [1, 3, 30])
def test_a_large_step_is_a_suspect_on_its_first_night(earlier):
    [step] = found(stepped(noise(runs=earlier + 1), **{f"at{earlier}": 1.2}), suspects_from=earlier)
    assert (step.first_bad, step.settled) == (earlier, False)


@pytest.mark.parametrize(
    ("swing", "rise", "suspects"),
    [
        (0.003, 0.0100, 1),  # steady, and three spreads out
        (0.003, 0.0058, 0),  # over the threshold, but under two spreads
        (0.001, 0.0040, 0),  # many spreads out, but under the threshold
        (0.006, 0.0200, 0),  # three spreads are too few in a noisier series
        (0.006, 0.0270, 1),
    ],
)
def test_a_steady_series_is_a_suspect_at_two_spreads_and_a_noisy_one_at_four(swing, rise, suspects):
    cost = np.array([[*[swing, -swing] * 10, rise]])
    assert len(scan(cost, np.log([1.005]), suspects_from=20)) == suspects


def test_a_large_step_does_not_hide_the_next():
    assert rises(stepped(noise(), at30=3, at36=1.05)) == [(30, 32), (36, 38)]


def test_repeated_small_steps_are_each_raised():
    assert len(rises(stepped(noise(), at20=1.04, at35=1.04, at50=1.04, at65=1.04))) == 4


def test_a_drift_too_slow_to_be_a_step_is_raised():
    steps = found(noise(runs=200, spread=0.002) + np.arange(200) * 0.0004)
    assert steps
    assert all(step.drift and step.after - step.before > 0.025 for step in steps)


def test_an_improvement_is_reported():
    [step] = found(stepped(noise(), at40=0.8))
    assert (step.first_bad, step.after < step.before) == (40, True)


def test_a_slowdown_of_every_series_is_raised_though_they_share_their_noise():
    cost = stepped(noise(40) + noise(1, spread=0.01, seed=1), at50=1.2)
    assert rises(cost) == [(50, 52)] * 40


def test_series_that_always_move_together_must_stay_up_longer():
    cost = noise(60, spread=0.002)
    cost[:6] += noise(1, spread=0.01, seed=1)
    passing, lasting = cost.copy(), cost.copy()
    passing[:6, 50:53] += 0.2
    lasting[:6, 50:] += 0.2
    assert rises(passing) == []
    assert [first for first, _ in rises(lasting)] == [50] * 6


def test_one_series_among_many_needs_more_evidence():
    faint = stepped(noise(runs=43, spread=0.01, seed=1), at40=1.04)
    assert rises(faint) == [(40, 42)]
    assert rises(np.vstack([faint, np.zeros((5000, 43))])) == []


def test_an_established_change_is_not_reported_again_and_the_next_is():
    cost = stepped(noise(runs=42), at40=1.1, at41=1.1)
    [step] = found(cost, known=[(0, 40)], suspects_from=40)
    assert (step.first_bad, round(step.after - step.before, 1)) == (41, 0.1)


def test_a_night_of_a_long_history_finds_what_a_replay_does():
    cost = noise(30, runs=400)
    stepped(cost[:10], at100=1.2, at330=1.1, at397=1.1)
    ours = [
        [s for s in found(cost, **how) if s.detected == 399 and s.settled]
        for how in ({}, {"suspects_from": 398})
    ]
    assert [(s.row, s.first_bad) for s in ours[0]] == [(s.row, s.first_bad) for s in ours[1]]
    assert len(ours[0]) == 10


def test_a_night_sees_only_its_past():
    cost = noise(30, spread=0.02) * np.random.default_rng(2).standard_t(3, (30, 80))
    stepped(cost[:10], at30=1.08, at55=1.1)
    whole = found(cost)
    assert len(whole) >= 15
    for nights in (33, 50, 58):
        assert found(cost[:, :nights]) == [step for step in whole if step.detected < nights]


def test_one_step_of_a_sources_rounding_must_last_longer_than_two():
    past = [10.0] * 15 + [9] + [10] * 14
    assert rises(np.log([past + [11] * 5 + [10] * 9])) == []
    assert rises(np.log([past + [11] * 14])) == [(30, 38)]
    assert rises(np.log([past + [12] * 14])) == [(30, 32)]


def test_a_fix_is_an_improvement_like_any_other_and_a_relapse_is_raised():
    steps = found(stepped(noise(), at30=1.2, at45=1 / 1.2, at60=1.2))
    assert [(s.first_bad, s.detected) for s in steps] == [(30, 32), (45, 49), (60, 62)]


def test_a_relapse_soon_after_a_known_fix_is_raised():
    cost = stepped(noise(), at30=1.2, at45=1 / 1.2, at48=1.2)
    assert rises(cost, known=[(0, 30), (0, 45)]) == [(48, 50)]


@pytest.mark.parametrize("slope", [0.004, 0.03])
def test_a_ramp_is_told_from_a_step(slope):
    [flat] = noise(runs=40, spread=0.002)
    ramp = flat + slope * np.maximum(np.arange(40) - 30, 0)
    assert ramp_start(ramp, 37, 0.05) == pytest.approx(30, abs=1)
    assert ramp_start(stepped(flat, at37=1 + 9 * slope), 37, 0.05) is None


def test_the_deviation_ignores_steps_and_gaps_and_needs_two_values():
    [values] = stepped(noise(runs=2000, spread=0.01), at500=2)
    values[::7] = np.nan
    assert deviation(values) == pytest.approx(0.01, rel=0.1)
    assert np.isnan(deviation(values[:2]))


@pytest.mark.parametrize("runs", [2, 5, 300])
def test_medians_and_quantiles_agree_with_numpy(runs):
    values = noise(3, runs)
    values[0, 0] = np.nan
    assert median(values) == pytest.approx(np.nanmedian(values, axis=1))
    assert quantile(values, 0.8) == pytest.approx(np.nanquantile(values, 0.8, axis=1))
