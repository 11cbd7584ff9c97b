"""What a night finds in a history, given what incidents already have."""

from contextlib import nullcontext
from dataclasses import replace

import numpy as np
import pytest

from histories import SERIES, finding, history
from nightbench.checks.incidents.states import after, history_events
from nightbench.checks.investigation.planner import Planner
from nightbench.checks.investigation.samples import Sample
from nightbench.checks.judging.replay import replay
from nightbench.checks.judging.suite import SuiteJudge
from nightbench.config import Detection
from nightbench.records.findings import Failure, Loss, Origin, State
from nightbench.records.kinds import Kind
from nightbench.records.metrics import Metric
from nightbench.records.reruns import Rerun, Verdict
from nightbench.records.results import Result

POLICY = Detection()


def new(past, known=()):
    judged = SuiteJudge(past, POLICY, len(past.runs) - 1).judged(known)
    return [each for each in judged if each.id not in {old.id for old in known}]


def settle(found):
    return after(found, *history_events(found))


class Lab:
    """Reruns one series. It is its own sampler."""

    def __init__(self, measure):
        self.measure = measure

    def pins(self, finding, point):
        return point.pins

    def sampler(self, findings):
        return nullcontext(self)

    def gpu_for(self, *commits):
        return nullcontext()

    def alternate(self, good, bad, wanted, whole, likely):
        while True:
            times = (self.measure(int(pins["main"].removeprefix("commit"))) for pins in (good, bad))
            yield tuple(Sample({SERIES: Result(case="mul", median_us=time)}) for time in times)


def nights(by_commit, by_machine, noise, accepts_the_first=False):
    """What is reported, and on which night. A time is its commit's, times its night's machine's."""
    rng, times, known, reported = np.random.default_rng(0), [], [], {}
    for night in range(len(by_commit)):

        def measure(commit, night=night):
            return by_commit[commit] * by_machine[night] * float(np.exp(rng.normal(0, noise)))

        times.append(measure(night))
        silenced = list(reported)[: int(accepts_the_first)]
        judged = SuiteJudge(history(times), POLICY, night, silenced=silenced).judged(known)
        settled = map(settle, Planner(Lab(measure), POLICY, judged).confirm())
        known = [f for f in settled if f.kind != Kind.FASTER and f.state != State.DISMISSED]
        reported |= {f.id: (night, f) for f in known if f.is_reported and f.id not in reported}
    return list(reported.values()), [each for each in known if each.is_reported]


def is_drift(found):
    return found.origin == Origin.DRIFT


DRIFT = 10 * 1.003 ** np.maximum(np.arange(70) - 10, 0)


@pytest.mark.slow_variants
@pytest.mark.parametrize("noise", [0.001, 0.0001, 0.003])
@pytest.mark.parametrize("kind", [Kind.SLOWER, Kind.ENVIRONMENT])
def test_a_drift_is_reported_once_as_a_drift_and_kept_up_to_date(kind, noise):
    causes = (DRIFT, np.ones(70)) if kind == Kind.SLOWER else (np.ones(70), DRIFT)
    [(_, reported)], [known] = nights(*causes, noise)
    assert (reported.kind, is_drift(reported)) == (kind, True)
    assert known.change.relative == pytest.approx(0.18, abs=0.03)


def test_a_drift_that_was_accepted_is_new_again_when_it_goes_on():
    [(first, _), (second, again)], _ = nights(DRIFT, np.ones(70), 0.001, accepts_the_first=True)
    assert is_drift(again)
    assert second - first >= 5


@pytest.mark.parametrize("size", [1.04, 1.5])
def test_a_step_on_top_of_a_drift_is_reported_by_itself(size):
    step = np.where(np.arange(70) >= 50, size, 1)
    [(_, drift), (night, sudden)], _ = nights(DRIFT * step, np.ones(70), 0.001)
    assert (is_drift(drift), is_drift(sudden), night) == (True, False, 50)


def test_a_replay_lists_a_drift_once_and_a_staircase_step_by_step():
    assert [is_drift(each) for each in replay(history(DRIFT.tolist()), POLICY)] == [True]
    stairs = [10] * 12 + [15] * 8 + [15.6] * 8 + [16.2] * 8
    assert [is_drift(each) for each in replay(history(stairs), POLICY)] == [False] * 3


@pytest.mark.parametrize(("past", "noise"), [(3, 0.0005), (30, 0.005)])
@pytest.mark.parametrize(("factor", "lasts"), [(1.2, 2), (1.1, 5), (1.05, 5)])
def test_a_slower_machine_is_reported_in_time_despite_noise(factor, lasts, past, noise):
    machine = np.where(np.arange(past + 9) >= past, factor, 1)
    [(night, reported)], _ = nights(np.ones(past + 9), machine, noise)
    assert (reported.kind, night) == (Kind.ENVIRONMENT, past + lasts - 1)


@pytest.mark.parametrize(
    "machine",
    [
        [1] * 10 + [2] + [1] * 9,  # one bad night
        [1] * 10 + [1.1] * 4 + [1] * 6,  # a spell that ends in time
        [1] * 10 + [1.03] * 10,  # a small shift
        [0.97] + [1] * 19,  # a lucky first run
        [1] * 8 + [0.9] * 4 + [1] * 8,  # the end of a lucky spell
    ],
)
def test_what_passes_or_is_small_is_not_reported(machine):
    assert nights(np.ones(20), machine, 0.001)[0] == []


def test_a_spike_on_a_slowdowns_first_night_does_not_make_the_next_night_its_fix():
    rerun = Rerun(verdict=Verdict.CONFIRMED, good=(9, 10, 11, 12), bad=(13,), size=np.log(1.3))
    known = finding(at=6, after=19, state=State.CONFIRMED).knowing(rerun=rerun)
    for since, state in (([13] * 3, State.CONFIRMED), ([10] * 3, State.FIXED)):
        judged = SuiteJudge(history([10] * 6 + [19, *since]), POLICY, 9).judged([known])
        assert [each.state for each in judged if each.id == known.id] == [state]


def test_a_build_that_breaks_without_a_package_does_not_clear_a_suites_failure():
    whole = replace(SERIES, case="*")
    changed = finding(Kind.ERROR, series=whole, detail="crash: A", origin=Origin.CHANGED_FAILURE)
    assert Sample(failure="build: failed", is_mixture=True).shows(changed, POLICY) is None
    assert Sample(failure="crash: B", is_mixture=True).shows(changed, POLICY) is False


def test_small_shifts_add_up():
    machine = [1] * 10 + [1.03] * 10 + [1.06] * 10
    assert [each.kind for _, each in nights(np.ones(30), machine, 0.001)[0]] == [Kind.ENVIRONMENT]


@pytest.mark.parametrize(
    ("then", "now", "is_new"),
    [
        ("crash: KeyError: 'a'", "crash: KeyError: 'b'", False),
        ("crash: KeyError: 'a'", "crash: ValueError: a", True),
        ("crash: exited with status 1", "crash: exited with status 139", True),
        ("timeout: did not finish in 5 s", "timeout: did not finish in 9 s", False),
        ("no room in /tmp/abc at 0x7f", "no room in /tmp/xyz at 0x3a", False),
        ("timeout: did not finish in 5 s", "out of memory: MemoryError", True),
    ],
)
def test_a_known_failure_covers_only_its_like(then, now, is_new):
    found = new(history([1, "error", "error"], now), [finding(Kind.ERROR, detail=then)])
    assert [each.origin == Origin.CHANGED_FAILURE for each in found] == [True] * is_new


@pytest.mark.parametrize(("ratio", "is_new"), [(4, False), (400, True), (np.inf, True)])
def test_a_wrong_result_that_gets_much_worse_is_new(ratio, is_new):
    past = history([1, "incorrect", "incorrect"], "off", error_ratios=[0.1, 2, ratio])
    assert (
        len(new(past, [finding(Kind.INCORRECT, failure=Failure(detail="off", error_ratio=2))]))
        == is_new
    )


@pytest.mark.parametrize(("commits", "kind"), [(None, Kind.ERROR), ([0] * 6, Kind.FLAKY)])
def test_without_a_rerun_a_case_is_flaky_only_if_one_commit_passed_and_failed(commits, kind):
    [found] = new(history([1, "error"] * 3, commits=commits))
    assert settle(found).kind == kind


def test_a_flaky_case_that_keeps_failing_is_broken():
    past = history([1, "error", 1] + ["error"] * 4, commits=[0] * 7)
    assert [settle(each).kind for each in new(past, [finding(Kind.FLAKY, state=State.FLAKY)])] == [
        Kind.ERROR
    ]


@pytest.mark.parametrize(("earlier", "lost"), [("crash: status 1", True), ("", False)])
def test_a_suite_that_keeps_failing_in_one_way_cannot_lose_a_case_unseen(earlier, lost):
    past = history([1, 1, None], failures=["", earlier, "crash: status 1"])
    assert [each.failure.loss for each in new(past)] == [Loss.VANISHED] * lost


def test_a_series_that_comes_back_after_a_long_gap_is_compared_with_its_last_commit():
    [suspect] = new(history([10] + ["unsupported"] * 200 + [20]))
    assert (suspect.origin == Origin.NEW_SERIES, suspect.last_good.commit_sha) == (True, "commit0")


def test_a_metric_of_unknown_direction_is_not_judged():
    past = replace(history([10] * 9 + [20] * 3), has_direction=np.array([False]))
    assert new(past) == replay(past, POLICY) == []


@pytest.mark.parametrize(
    ("median", "mean", "metrics"),
    [(10, 16, [Metric.MEAN]), (3000, 3600, [Metric.VALUE]), (11, 30, [Metric.VALUE, Metric.MEAN])],
)
def test_the_mean_is_a_finding_only_where_slow_calls_make_most_of_its_change(median, mean, metrics):
    past = history([10, 10, median])
    past = replace(past, metrics={**past.metrics, Metric.MEAN: np.array([[10, 10, mean]], float)})
    assert [each.metric for each in new(past)] == metrics
