"""What fingerprints change in a comparison: less evidence for no change, and no blame for luck."""

import itertools
from collections import Counter, deque

import pytest

from nightbench.checks.investigation.comparison import SuiteComparison
from nightbench.checks.investigation.paired import HELD, SAME_CODE, sequential
from nightbench.checks.investigation.samples import Sample
from nightbench.config import Detection
from nightbench.records.comparison import Comparison
from nightbench.records.findings import Series
from nightbench.records.reruns import Obstacle
from nightbench.records.results import Result, Status
from nightbench.report.comparison import notes


def timed(*times, gpu="g", host="h", tuned=None, **more):
    """What one commit's processes give, over and over. `tuned` is a choice and its `held_us`."""
    known = {"gpu": gpu, "host": host}
    if tuned:
        known |= {"candidates": "c", "choice": tuned[0], "held_us": tuned[1]}
    return [{"median_us": time, "details": {"fingerprint": known}, **more} for time in times]


def compare(**cases):
    """Each is named CASE_CLOCK. Returns the comparison, and how many pairs measured each."""
    wanted, measured = set(), Counter()
    every = {
        name: Series(suite="ops", device="gpu", case=case, clock=clock)
        for name in cases
        for case, clock in [name.split("_")]
    }

    def pairs():
        for n in itertools.count():
            measured.update(due := [k for k, s in every.items() if s in wanted or not wanted])
            yield tuple(
                Sample({every[k]: Result(case=k, **next_of(cases[k][end], n)) for k in due})
                for end in (0, 1)
            )

    suite = SuiteComparison(Detection(), lambda *names: True)
    deque(sequential(pairs(), wanted, suite.undecided), 0)
    return Comparison(rows=tuple(suite.final_rows(False)), failures=()), dict(measured)


def next_of(processes, n):
    return processes[n % len(processes)]


def outcome(**case):
    comparison, measured = compare(**case)
    row = min(comparison.rows, key=lambda each: each.urgency)
    return row.verdict, row.reason, *measured.values()


@pytest.mark.parametrize(
    ("b", "expected"),
    [
        (timed(100.3), ("unchanged", SAME_CODE, 1)),
        (timed(100.8, 100), ("unchanged", SAME_CODE, 2)),
        (timed(103), ("slower", "", 4)),
        (timed(97), ("faster", "", 4)),
        (timed(100, gpu="other"), ("unchanged", "", 4)),
        (timed(100, gpu=""), ("unchanged", "", 4)),
        (timed(100, host="other"), ("unchanged", SAME_CODE, 3)),
        (timed(100, samples_us=(80, 90, 100, 110, 120)), ("unchanged", "", 4)),
        (timed(100, tainted=True), ("inconclusive", Obstacle.TAINTED, 14)),
        (timed(100, peak_memory_bytes=1070), ("memory", "", 4)),
        (
            timed(100, host="other") + timed(100, status=Status.INCORRECT, reason="a race"),
            ("incorrect", "a race", 3),
        ),
    ],
)
def test_one_pair_settles_a_device_time_only_if_all_else_agrees(b, expected):
    assert outcome(op_device=(timed(100, peak_memory_bytes=1000), b)) == expected


@pytest.mark.parametrize(
    ("b", "expected"),
    [
        (timed(99, 101.5), ("unchanged", SAME_CODE, 4)),
        (timed(99, 105), ("inconclusive", Obstacle.SCREENED, 6)),
        (timed(102, 106), ("slower", "", 9)),
        (timed(99, 103, host="other"), ("inconclusive", Obstacle.NOISE, 14)),
        (timed(80, 125), ("inconclusive", Obstacle.NOISE, 34)),
    ],
)
def test_a_wall_time_needs_an_interval_that_rules_out_the_gate(b, expected):
    assert outcome(op_wall=(timed(100), b)) == expected


def test_a_wall_time_is_not_screened_if_its_kernels_differ():
    same, other = timed(100), timed(100, gpu="other")
    _, measured = compare(op_wall=(same, timed(99, 103)), op_device=(same, other))
    assert measured["op_wall"] == 14


@pytest.mark.parametrize(
    ("b", "expected"),
    [
        (timed(130, tuned=("y", 200)), ("unchanged", HELD, 1)),
        # Its data make it slower, which a luckier choice hides.
        (timed(100, tuned=("y", 220)), ("slower", "", 4)),
        (timed(130, tuned=("x", 200)), ("slower", "", 4)),
        (timed(130, tuned=("y", None)), ("slower", "", 4)),
        (timed(130, tuned=("y", 230), gpu="other"), ("slower", "", 4)),
        (timed(103, tuned=("y", 200), gpu="other"), ("inconclusive", Obstacle.RETUNED, 14)),
    ],
)
def test_an_autotuners_other_choice_is_neither_blamed_nor_an_excuse(b, expected):
    assert outcome(op_device=(timed(100, tuned=("x", 200)), b)) == expected


def test_a_slowdown_beside_another_choice_does_not_pass_where_the_held_times_may_hide_it():
    a, b = timed(100, tuned=("x", 900)), timed(108, tuned=("y", 900), host="other")
    assert compare(op_wall=(a, b))[0].answer == "inconclusive"


def test_only_what_may_have_moved_is_measured_again_and_the_summary_says_so():
    same, absent = timed(100), timed(None, status=Status.UNSUPPORTED)
    comparison, measured = compare(
        same_device=(same, same),
        absent_device=(absent, absent),
        moved_device=(same, timed(103, gpu="other")),
        moved_wall=(same, timed(99, 105)),
    )
    assert measured == {"same_device": 1, "absent_device": 1, "moved_device": 4, "moved_wall": 4}
    assert comparison.answer == "regression"
    assert f"1 series unchanged, because {SAME_CODE}." in notes(comparison)


def test_a_screened_case_that_is_measured_again_is_judged_again():
    same = timed(100)
    comparison, _ = compare(a_device=(same, timed(100, *[120] * 13)), b_device=(same, timed(200)))
    assert [row.verdict for row in comparison.rows] == ["slower", "slower"]
