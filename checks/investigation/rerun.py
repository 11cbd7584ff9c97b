"""A rerun: some findings' cases again, at a good commit and a bad one in turn."""

from collections import deque
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace

import numpy as np

from nightbench.checks.history.levels import LARGE
from nightbench.checks.investigation import failure_rates
from nightbench.checks.investigation.lab import OutOfTime, Sampler
from nightbench.checks.investigation.paired import ANALYSES, PairedTest, sequential
from nightbench.checks.investigation.samples import Pairs, same_benchmark
from nightbench.config import Detection
from nightbench.records.findings import Finding, Origin, Series, Strength
from nightbench.records.kinds import Kind
from nightbench.records.reruns import Obstacle, Rerun, Span, Verdict

# A case that fails half of the time by chance passes for broken once in 4,096 such reruns.
# A whole suite costs more, and gets half as many.
FAILURE_PAIRS, CHECKING_PAIRS = 6, 3
AT_BOTH = "the last good commit shows it now too"
SAME_COMMITS = "both runs measured the same commits"


@dataclass(frozen=True)
class Reruns:
    """Reruns of one suite, each under the same conditions."""

    sampler: Sampler
    detection: Detection
    in_suite: bool
    # A case is dropped once it has its answer, which can move the times of the others. These stay.
    company: frozenset[Series] = frozenset()
    # The names of the tests without which the findings' own do not fail.
    needed: tuple[str, ...] = ()
    # Whether the span is known to break other tests for good, so that one pair can add a test.
    is_known: bool = False

    def keeping(self, findings: Iterable[Finding]) -> "Reruns":
        return replace(self, company=frozenset(each.series for each in findings))

    def wanted(self, findings: Sequence[Finding]) -> set[Series]:
        others = (replace(findings[0].series, case=name, recorded=()) for name in self.needed)
        return {*self.company, *others, *(each.series for each in findings)}

    def of(self, findings: Sequence[Finding], span: Span) -> list[Rerun]:
        """One answer for each finding. An inconclusive one says what limited it."""
        answers = {f.id: Rerun(verdict=Verdict.INCONCLUSIVE) for f in findings}
        unsettled, wanted = list(findings), self.wanted(findings)

        def undecided(pairs: Pairs) -> set[Series] | None:
            answers.update({f.id: self._answer(f, pairs, len(findings)) for f in unsettled})
            unsettled[:] = [f for f in unsettled if not _is_final(f, answers[f.id], len(pairs))]
            return self.wanted(unsettled) if unsettled else None

        with suppress(OutOfTime), self.sampler.gpu_for(*span):
            likely = max(map(self._likely_pairs, findings), default=1)
            source = self.sampler.alternate(*span, wanted, self.in_suite, likely)
            deque(sequential(source, wanted, undecided), maxlen=0)
        for finding in unsettled:
            answers[finding.id] = replace(answers[finding.id], obstacle=Obstacle.OUT_OF_TIME)
        return [
            replace(answers[f.id], span=span, in_suite=self.in_suite, company=self.needed)
            for f in findings
        ]

    def checked(self, findings: Sequence[Finding], span: Span) -> list[Rerun]:
        """Like `of`. Among many suspects one will pass by chance, but rarely twice."""
        if span[0] == span[1]:
            return self._of_one_commit(findings, span)
        answers = self.of(findings, span)
        first = {f.id: a for f, a in zip(findings, answers, strict=True)}
        narrow = [each for each in findings if _is_narrowly_confirmed(first[each.id], each)]
        for finding, second in zip(narrow, self.of(narrow, span) if narrow else (), strict=True):
            if second.margin is not None and second.size / first[finding.id].size < 0.5:
                first[finding.id] = second
        return self.in_full(findings, span, list(first.values()))

    def in_full(
        self, findings: Sequence[Finding], span: Span, answers: Sequence[Rerun]
    ) -> list[Rerun]:
        """Where a case alone confirms far less than history saw, its suite may show the rest."""
        best = {f.id: answer for f, answer in zip(findings, answers, strict=True)}
        alone = (f for f in findings if not (self.in_suite or f.series.is_test))
        partial = [f for f in alone if _is_partly_confirmed(best[f.id], f)]
        again = replace(self, in_suite=True).of(partial, span) if partial else ()
        for finding, answer in zip(partial, again, strict=True):
            if (
                answer.verdict == Verdict.CONFIRMED
                and answer.size - best[finding.id].size > LARGE / 2
            ):
                best[finding.id] = answer
        return list(best.values())

    def _of_one_commit(self, findings: Sequence[Finding], span: Span) -> list[Rerun]:
        """No commit is to blame then. All that is left to learn is whether it is still there."""
        cleared = Rerun(
            verdict=Verdict.NOT_REPRODUCED, span=span, in_suite=self.in_suite, note=SAME_COMMITS
        )
        slight = (f.strength == Strength.ONE_RUN or f.series.is_test for f in findings)
        if all(slight) and not any(each.kind.is_failure for each in findings):
            return [cleared] * len(findings)
        return [
            replace(each, verdict=cleared.verdict, obstacle=None, note=SAME_COMMITS)
            if each.margin is not None or each.verdict == Verdict.CONFIRMED
            else each
            for each in self.of(findings, span)
        ]

    def test(self, finding: Finding, tested: int = 1, control: bool = False) -> PairedTest:
        return PairedTest(
            series=finding.series,
            metric=finding.metric,
            detection=self.detection,
            bigger_is_better=finding.change.bigger_is_better,
            tested=tested,
            faster=finding.kind == Kind.FASTER,
            control=control,
        )

    def _likely_pairs(self, finding: Finding) -> int:
        if not finding.kind.is_failure:
            return ANALYSES[0]
        if not finding.series.is_test:
            return _failure_pairs(finding)
        if self.is_known:
            return 1
        return CHECKING_PAIRS if _fails_for_good(finding) else failure_rates.ANALYSES[0]

    def _answer(self, finding: Finding, pairs: Pairs, tested: int) -> Rerun:
        if finding.kind.is_failure and finding.series.is_test:
            return self._of_test(finding, pairs)
        if finding.kind.is_failure:
            return _of_failure(finding, pairs, self.detection)
        series = finding.series
        # An alias may join two versions of a case, so only a doubtful pair has to prove itself.
        may_span_an_edit = finding.origin in (Origin.NEW_SERIES, Origin.REMAINDER)
        usable = [
            pair
            for pair in pairs
            if same_benchmark(pair, series)
            or not (may_span_an_edit or any(series in s.from_own_benchmarks for s in pair))
        ]
        # A change that history saw only in the plain time has moved the control as well.
        control = bool(finding.change.control_us) or finding.origin == Origin.COUNT
        control |= finding.metric.spec.timed and pairs[0][0].has_fixed_control
        found = self.test(finding, tested, control).of_pairs(usable)
        if not found.good:
            return replace(found, obstacle=_why_no_values(series, pairs))
        if found.screened and not _clears(found, finding):
            found = replace(
                found,
                verdict=Verdict.INCONCLUSIVE,
                screened=False,
                obstacle=Obstacle.NOISE,
                note="",
            )
        if _rules_out(found, finding, len(pairs)):
            note = "it rules out a change of even half that size"
            found = replace(found, verdict=Verdict.NOT_REPRODUCED, obstacle=None, note=note)
        return replace(found, at_both=_is_at_both(found, finding))

    def _of_test(self, finding: Finding, pairs: Pairs) -> Rerun:
        old, new = (
            [pair[side].shows(finding, self.detection) for pair in pairs] for side in (0, 1)
        )
        found = failure_rates.of_tries(old, new, finding.failure.intermittent)
        if any(not each.built for each in pairs[-1]):
            return replace(found, obstacle=Obstacle.NO_BUILD)
        # This only checks where a search has led, once the test is known to fail for good.
        if _fails_for_good(finding) and found.failed == (0, len(pairs)) == (0, CHECKING_PAIRS):
            return replace(found, verdict=Verdict.CONFIRMED, obstacle=None)
        # Chance hardly ever skips a test.
        enough = 1 if self.is_known else 2 if finding.is_dropped_test else None
        if len(pairs) != enough:
            return found
        if found.failed == (0, enough):
            return replace(found, verdict=Verdict.CONFIRMED, obstacle=None)
        if found.failed == (enough, enough):
            return replace(found, at_both=True, obstacle=None, note=AT_BOTH)
        return replace(found, verdict=Verdict.NOT_REPRODUCED, obstacle=None)


def _fails_for_good(finding: Finding) -> bool:
    rerun = finding.rerun
    return bool(rerun and rerun.failed == (0, rerun.tries) and rerun.verdict == Verdict.CONFIRMED)


def _is_narrowly_confirmed(rerun: Rerun, finding: Finding) -> bool:
    """Whether its interval reaches below half of what history, or the rerun itself, saw."""
    size = abs(rerun.size)
    is_narrow = (
        rerun.margin is not None and size - rerun.margin < max(size, abs(finding.change.size)) / 2
    )
    return rerun.verdict == Verdict.CONFIRMED and is_narrow


def _is_partly_confirmed(rerun: Rerun, finding: Finding) -> bool:
    rest = finding.change.size - rerun.size
    is_comparable = finding.origin not in (Origin.DRIFT, Origin.NEW_SERIES) and rerun.size > 0
    return rerun.verdict == Verdict.CONFIRMED and is_comparable and rest >= LARGE


def _failure_pairs(finding: Finding) -> int:
    return FAILURE_PAIRS // 2 if finding.series.whole_suite else FAILURE_PAIRS


def _is_final(finding: Finding, answer: Rerun, pairs: int) -> bool:
    if answer.verdict != Verdict.INCONCLUSIVE or answer.obstacle == Obstacle.NO_BUILD:
        return True
    if finding.kind.is_failure and finding.series.is_test:
        return answer.obstacle != Obstacle.NOISE
    if finding.kind.is_failure:
        return pairs >= _failure_pairs(finding)
    return pairs >= ANALYSES[-1 if answer.good else 0]


def _why_no_values(series: Series, pairs: Pairs) -> Obstacle:
    samples = [sample for pair in pairs for sample in pair]
    if not all(each.built for each in samples):
        return Obstacle.NO_BUILD
    if not any(
        all(s.passes(series) and series not in s.from_own_benchmarks for s in p) for p in pairs
    ):
        return Obstacle.CANNOT_RUN
    return Obstacle.TAINTED if any(same_benchmark(p, series) for p in pairs) else Obstacle.EDITED


def _clears(screened: Rerun, finding: Finding) -> bool:
    """History has measured a change, so the same code clears it only once that is ruled out."""
    if screened.margin is None or screened.verdict != Verdict.NOT_REPRODUCED:
        return False
    claimed = finding.change.size
    return bool(not claimed or np.sign(claimed) * screened.size + screened.margin < abs(claimed))


def _rules_out(found: Rerun, finding: Finding, pairs: int) -> bool:
    """Whether a rerun that cannot settle a small change still contradicts the claimed one."""
    # What is over, is good news or rests on two runs is not worth the search for a smaller change.
    is_slight = finding.returned or finding.kind == Kind.FASTER or _has_two_runs(finding)
    is_last = pairs >= ANALYSES[-1] or is_slight
    if not (is_last and found.verdict == Verdict.INCONCLUSIVE and found.margin):
        return False
    claimed = finding.change.size
    return bool(np.sign(claimed) * found.size + found.margin < abs(claimed) / 2)


def _has_two_runs(finding: Finding) -> bool:
    return finding.origin == Origin.STEP and len(finding.chart.past) == finding.runs == 1


def _is_at_both(found: Rerun, finding: Finding) -> bool:
    """Whether both commits now show most of the finding, or a part that is large by itself."""
    change = finding.change
    if found.margin is None or not change.size:
        return False
    factor = change.control_us / found.control_us if change.control_us and found.control_us else 1
    costs = change.scale.cost(np.multiply((*found.good, *found.bad), factor))
    # Nearly all, since a series with two levels has some processes at each.
    rises = (costs - change.scale.cost(change.levels[0])) * np.sign(change.size)
    return bool(np.quantile(rises, 0.1) > min(abs(change.size) / 2, LARGE))


def _of_failure(finding: Finding, pairs: Pairs, detection: Detection) -> Rerun:
    old, new = ([pair[side].shows(finding, detection) for pair in pairs] for side in (0, 1))
    if False in new:
        note = f"it passed {new.count(False)} of {len(new)} times at the same commit"
        return Rerun(verdict=Verdict.NOT_REPRODUCED, note=note)
    if True in old and False in old:
        note = "it both passed and failed at the last good commit"
        return Rerun(verdict=Verdict.NOT_REPRODUCED, note=note)
    if old.count(False) == new.count(True) == _failure_pairs(finding):
        return Rerun(verdict=Verdict.CONFIRMED)
    if old.count(True) == _failure_pairs(finding):
        note = "the last good commit fails now too"
        return Rerun(verdict=Verdict.INCONCLUSIVE, at_both=True, note=note)
    is_unbuilt = any(not each.built for each in pairs[-1]) and None in (old[-1], new[-1])
    obstacle = Obstacle.NO_BUILD if is_unbuilt else Obstacle.OTHER_FAILURE
    return Rerun(verdict=Verdict.INCONCLUSIVE, obstacle=obstacle)
