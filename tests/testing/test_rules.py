"""The real judging, reruns and searches, on a suite of tests that is only a function."""

import random
from contextlib import nullcontext
from dataclasses import replace

import numpy as np
import pytest

from histories import night
from nightbench.checks.incidents.conclusion import conclude
from nightbench.checks.investigation.compared_tests import TestComparison as Comparing
from nightbench.checks.investigation.paired import sequential
from nightbench.checks.investigation.planner import Planner
from nightbench.checks.investigation.samples import Sample
from nightbench.checks.judging.night import Place, judge
from nightbench.config import Detection
from nightbench.records.findings import Series
from nightbench.records.history import ABSENT, CODE, History
from nightbench.records.incidents import Backlog
from nightbench.records.metrics import Metric
from nightbench.records.packages import PackageChange
from nightbench.records.results import Result, Status
from nightbench.records.runs import Commit, Run
from nightbench.report import wording as say

FAILED = {"status": Status.INCORRECT, "reason": "failed: AssertionError"}
CRASHED = {"status": Status.ERROR, "reason": "crash: TypeError"}
SKIPPED = {"status": Status.UNSUPPORTED, "reason": "skipped: no module"}


class Suite:
    """`tests` gives each test's result from a commit's number, a generator and the packages."""

    def __init__(self, tests, seed=0, edited=()):
        self.tests, self.random, self.edited = tests, random.Random(seed), edited
        self.stored, self.incidents, self.backlog = [], [], Backlog()
        self.version, self.processes, self.tests_run = "1", 0, 0

    def night(self, commit):
        """The headlines that are emailed."""
        n, pins = len(self.stored), {"main": f"commit{commit}"}
        tonight = replace(night(n), pins=pins)
        run = Run(
            run_id=f"run{n}", suite="ops", device="gpu", commit_sha=pins["main"], pins=pins,
            night_id=tonight.night_id, worker="local", environment={"package dep": self.version},
        )  # fmt: skip
        self.stored.append((run, self.sample(pins).results))
        self.processes = self.tests_run = 0
        known = self.incidents, self.backlog
        judged = judge(tonight, Place(at_head=True), self, Detection(), *known)
        found = Planner(self, Detection(), Planner(self, Detection(), judged.findings).confirm())
        done = conclude(tonight, judged, found.bisect(), *known, {}, tonight.started_at)
        self.incidents = [replace(i, told=i.state) if i.needs_alert else i for i in done.incidents]
        self.backlog, self.outcome = done.backlog, done.outcome
        return [say.headline(each) for each in done.incidents if each.needs_alert]

    def nights(self, commits):
        return [line for commit in commits for line in self.night(commit)]

    def compare(self, a, b):
        verdicts, wanted = Comparing(Detection(), bool, is_edited=self.edited.__contains__), set()
        pairs = self.alternate({"main": f"commit{a}"}, {"main": f"commit{b}"}, wanted, False)
        list(sequential(pairs, wanted, verdicts.undecided))
        return {row.series.case: row.verdict for row in verdicts.final_rows(False)}

    # The store.
    def runs(self, suite):
        return [run for run, _ in self.stored]

    def dropped_runs(self, suite):
        return []

    def counts(self, columns):
        return {}

    def editor(self, finding):
        return Commit(sha="editor") if finding.series.case in self.edited else None

    def history(self, runs):
        series = list({each: None for _, results in self.stored for each in results})
        cells = [[results.get(each) for _, results in self.stored] for each in series]

        def matrix(read, absent, dtype):
            return np.array([[read(r) if r else absent for r in row] for row in cells], dtype)

        return History(
            series=series,
            rows={each: row for row, each in enumerate(series)},
            runs=runs,
            columns={run.run_id: n for n, run in enumerate(runs)},
            status=matrix(lambda r: CODE[r.status], ABSENT, np.int8),
            metrics={metric: matrix(metric.spec.read, None, float) for metric in Metric}
            | {Metric.ERROR_RATIO: matrix(lambda r: r.error_ratio, None, float)},
            control=matrix(lambda r: None, None, float),
            bigger_is_better=np.zeros(len(series), bool),
            has_direction=np.ones(len(series), bool),
            reasons=[next((r.reason for r in row[::-1] if r and r.reason), "") for row in cells],
        )

    # The lab, and its sampler.
    def sample(self, pins, wanted=(), whole=False, next_up=()):
        version = pins.get("@packages", "").partition("==")[2] or self.version
        given = self.tests(int(pins["main"][6:]), self.random, version)
        names, results = {each.case for each in wanted}, {}
        for name, fields in given.items():
            if not names or name in names or any(each.startswith(f"{name}::") for each in names):
                fields = fields({s.case for s in results}) if callable(fields) else fields
                series = Series(suite="ops", device="gpu", case=name, backend="tests")
                passed = Result(case=name, backend="tests", status=Status.VERIFIED_ONLY)
                results[series] = replace(passed, **fields)
        self.processes, self.tests_run = self.processes + 1, self.tests_run + len(results)
        return Sample(results)

    def alternate(self, good, bad, wanted, whole, likely=None):
        while True:
            yield self.sample(good, wanted), self.sample(bad, wanted)

    def sampler(self, *_):
        return nullcontext(self)

    gpu_for = sampler

    def pins(self, finding, point):
        return point.pins

    def between(self, repository, good, bad):
        return {f"commit{n + 1}": [f"commit{n}"] for n in range(int(good[6:]), int(bad[6:]))}

    def commits(self, repository, shas):
        return [Commit(sha=sha) for sha in shas]

    def order(self, finding):
        return [each.case for each in self.stored[-1][1]]

    def upgrades(self, suite, pins, changes):
        return [(PackageChange(name="dep", old="1", new="2"),)], ""

    def touching(self, *_):
        return ()

    edits_test = required = releases = touching


def failing(is_failing):
    return FAILED if is_failing else {}


def test_five_hundred_failures_are_one_incident_that_is_found_with_a_few():
    suite = Suite(
        lambda commit, *_: {
            f"t{n}": (FAILED, CRASHED)[n % 2] if commit >= 5 else {} for n in range(500)
        }
    )
    assert suite.nights([0, 9]) == ["500 tests failing, caused by commit5"]
    assert suite.tests_run < 3 * 500
    assert suite.night(10) == []


def test_a_test_that_always_failed_is_told_once_and_hides_no_new_failure():
    suite = Suite(
        lambda commit, *_: {"old": CRASHED if commit > 4 else FAILED, "t": failing(commit > 2)}
    )
    assert suite.nights([0, 1]) == ["old failing from the first run"]
    assert suite.outcome.incidents == ()
    assert suite.nights([3, 4, 6]) == [
        "t failing, caused by commit3",
        "old failing in a new way, caused by commit5",
    ]


@pytest.mark.parametrize("seed", range(4))
def test_a_flaky_test_is_told_once_and_again_when_a_commit_raises_its_rate(seed):
    suite = Suite(
        lambda commit, draw, _: {
            "t": failing(commit and draw.random() < (0.08, 0.7)[commit >= 181])
        },
        seed,
    )
    assert suite.nights(range(0, 180, 3)) == ["t flaky"]
    assert suite.nights(range(183, 240, 3)) == ["t flaky, caused by commit181"]


def test_a_test_that_needs_two_others_to_fail_is_bisected_with_both():
    def tests(commit, *_):
        victim = {"b::victim": lambda ran: failing(commit >= 3 and {"a::4", "a::5"} <= ran)}
        return {f"a::{n}": {} for n in range(16)} | victim

    suite = Suite(tests)
    assert suite.nights([0, 6]) == ["b::victim failing, caused by commit3"]
    assert suite.incidents[0].findings[0].rerun.company == ("a::4", "a::5")
    assert suite.compare(2, 3)["b::victim"] == "incorrect"


def test_a_package_that_skips_three_hundred_tests_is_an_alert():
    def tests(commit, draw, version):
        return {"f.py": SKIPPED} if version == "2" else {f"f.py::{n}": {} for n in range(300)}

    suite = Suite(tests)
    suite.night(0)
    suite.version = "2"
    assert suite.nights([1, 2]) == ["300 tests skipped, caused by dep 1 to 2"]
    suite.version = "1"
    assert (suite.night(3), suite.outcome.incidents) == ([], ())


def test_an_edit_or_new_parameters_only_list_a_test_that_is_dropped():
    def tests(commit, *_):
        return {"a": SKIPPED, "p[2]": {}} if commit else {"a": {}, "b": {}, "c": {}, "p[1]": {}}

    suite = Suite(tests, edited=("a", "b"))
    assert suite.nights([0, 1]) == ["c gone, caused by commit1"]
    assert {each.series.case for each in suite.outcome.dropped_tests} == {"a", "b", "p[1]"}
    assert (suite.night(2), suite.outcome.dropped_tests) == ([], ())
    assert suite.compare(0, 1) == {
        **dict.fromkeys(["a", "b", "p[1]"], "not compared"), "c": "missing", "p[2]": "new",
    }  # fmt: skip


def errors(error, tolerance=1e-4):
    return {"relative_error": max(error, 1e-7), "error_ratio": error / tolerance}


@pytest.mark.parametrize("seed", range(3))
def test_errors_of_single_random_numbers_send_nothing_until_a_commit_raises_them(seed):
    def tests(commit, draw, _):
        found = {f"t{n}": errors(abs(draw.gauss(0, 1e-6))) for n in range(60)}
        return found | {"sum": errors(draw.uniform(1e-6, 2e-6) * (10 if commit > 30 else 1))}

    suite = Suite(tests, seed)
    assert suite.nights(range(30)) == []
    [headline] = suite.night(35)
    assert headline.startswith("sum less precise")
    assert headline.endswith("caused by commit31")
    assert suite.compare(30, 31)["sum"] == "precision"


@pytest.mark.parametrize(
    ("before", "after", "kind"),
    [
        (errors(1e-7, 1), errors(1e-6, 1), None),
        (errors(1e-5), errors(1e-4, 1), "precision"),
        ({"duration_us": 1e3}, {"duration_us": 1e5}, None),
        ({"duration_us": 1e6}, {"duration_us": 2e6}, None),
        ({"duration_us": 1e6}, {"duration_us": 4e6}, "slower"),
    ],
)
def test_a_change_must_be_severalfold_and_matter(before, after, kind):
    suite = Suite(lambda commit, *_: {"t": after if commit else before})
    suite.nights([0, 1])
    assert [each.kind for each in suite.incidents] == [kind] * bool(kind)
    assert suite.compare(0, 1) == {"t": kind or "unchanged"}


def test_a_comparison_runs_a_passing_test_once_at_each_end_and_blames_no_old_failure():
    def tests(commit, draw, _):
        return {
            **{f"t{n}": {} for n in range(100)},
            **{"old": FAILED, "broken": failing(commit), "fixed": failing(not commit)},
            "once": lambda ran: failing(suite.processes == 1),
        }

    found = (suite := Suite(tests)).compare(0, 1)
    assert {name: found[name] for name in ("t0", "old", "broken", "fixed", "once")} == {
        **{"t0": "unchanged", "old": "not compared", "broken": "incorrect", "fixed": "fixed"},
        "once": "not compared",
    }
    assert suite.tests_run < 5 * 104
