"""The search for the step at which a confirmed finding begins, among commits or packages."""

import itertools
import math
from collections import defaultdict, deque
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from enum import StrEnum

import numpy as np

from nightbench.checks.history.changepoint.noise import LEAST_NOISE, Array
from nightbench.checks.investigation import failure_rates
from nightbench.checks.investigation.candidates import Candidates, Step
from nightbench.checks.investigation.lab import OutOfTime
from nightbench.checks.investigation.rerun import Reruns
from nightbench.checks.investigation.samples import Sample
from nightbench.records.findings import Finding
from nightbench.records.reruns import Obstacle, Rerun, Span, Verdict
from nightbench.records.runs import Pins

# A step that is still between the two levels after so many processes is skipped.
MAX_SAMPLES = 6
# The odds at which Wald's test decides.
LOG_ODDS = math.log(1000)
# Where good ends between the two levels, in a first search and a second. Not at a half, where two
# like steps would put the commits between them.
BOUNDARIES = (0.45, 0.6)
OUT_OF_TIME = "the time budget for bisecting ran out"


class Side(StrEnum):
    """Where a step lies, or why it is skipped."""

    GOOD = "good"
    BAD = "bad"
    NO_BUILD = "skipped: it does not build"
    OTHER_FAILURE = "skipped: it fails there in another way"
    BETWEEN = "skipped: its values lie between the two levels"


@dataclass(frozen=True)
class Bounds:
    """The steps from `low` to `high` may hold the cause, and the finding is there after `high`."""

    low: int
    high: int
    skipped: frozenset[int] = frozenset()

    def next(self) -> int | None:
        """The step that splits them most evenly."""
        untried = (n for n in range(self.low, self.high) if n not in self.skipped)
        return min(untried, key=lambda n: abs(2 * n + 1 - self.low - self.high), default=None)

    def after(self, step: int, side: Side) -> "Bounds":
        if side == Side.GOOD:
            return replace(self, low=step + 1)
        if side == Side.BAD:
            return replace(self, high=step)
        return replace(self, skipped=self.skipped | {step})

    def ahead(self) -> Iterator[int]:
        """The steps that `next` may give from here on, the likeliest first."""
        queue = deque([self])
        while queue:
            if (step := (bounds := queue.popleft()).next()) is not None:
                yield step
                queue += [bounds.after(step, Side.BAD), bounds.after(step, Side.GOOD)]


@dataclass(eq=False)
class Found:
    """What a search has come to for one finding."""

    finding: Finding
    # The narrowest rerun that shows it.
    rerun: Rerun
    # A narrower range that the probes point to, and that no rerun has checked.
    likely: Span | None = None
    # Set once that rerun is of one step.
    culprit: Step | None = None
    probes: list[tuple[Step, Side, tuple[float, ...]]] = field(default_factory=list)
    # The stretches on either side of the rerun's, which may hold another cause.
    beside: list[Span] = field(default_factory=list)
    note: str = ""
    # Where a later night goes on, if time ran out.
    resume: Span | None = None
    misled: bool = False

    @property
    def span(self) -> Span:
        assert self.rerun.span
        return self.rerun.span

    @property
    def is_final(self) -> bool:
        """Whether a search for another case could do no better."""
        is_blocked = {side for _, side, _ in self.probes} <= {Side.GOOD, Side.BAD, Side.NO_BUILD}
        return not (self.resume or self.misled) and (self.culprit is not None or is_blocked)


class Search:
    """Each finding has a search of its own, over measurements that they share."""

    def __init__(self, reruns: Reruns, candidates: Candidates) -> None:
        """`reruns` keep all their cases, since a case's time can depend on the others."""
        self.reruns, self.candidates = reruns, candidates
        self._samples: dict[str, list[Sample]] = defaultdict(list)
        self._boundary = BOUNDARIES[0]

    def run(self, searches: Sequence[Found]) -> None:
        """A search that its levels have misled is made once more, with fresh ones.

        The machine's speed may have moved since the rerun, or the finding may need more company.
        """
        self._narrow(searches, BOUNDARIES[0])
        misled = [each for each in searches if each.misled]
        self._narrow(again := self._with_fresh_levels(misled), BOUNDARIES[1])
        for search in (each for each in searches if each.culprit):
            self._look_inside(search)
        lost = [each for each in misled if each not in again and not each.resume]
        if lost and not self.reruns.in_suite:
            in_suite = Search(replace(self.reruns, in_suite=True), self.candidates)
            in_suite.run(in_suite._with_fresh_levels(lost))

    def _with_fresh_levels(self, searches: Sequence[Found]) -> list[Found]:
        """Those that a new rerun of their ends confirms."""
        return [
            search
            for span, group in by_span([(each, each.span) for each in searches])
            for search, answer in zip(
                group, self.reruns.of([s.finding for s in group], span), strict=True
            )
            if _accept(search, answer)
        ]

    def _narrow(self, searches: Sequence[Found], boundary: float) -> None:
        """Noise can lead a search astray, so what it finds must also show in a rerun of its own."""
        self._samples.clear()
        self._boundary = boundary
        led_to = [(search, span) for search in searches if (span := self._bisect(search))]
        for span, group in by_span([(s, span) for s, span in led_to if span != s.span]):
            findings = [search.finding for search in group]
            answers = self.reruns.in_full(findings, span, self.reruns.of(findings, span))
            for search, answer in zip(group, answers, strict=True):
                good, bad = search.span
                if _accept(search, answer):
                    search.beside += [(good, span[0]), (span[1], bad)]
                elif search.resume:
                    search.resume = span
                else:
                    search.misled, search.likely = True, None
                    search.note = f"a rerun of where the search led was {answer.verdict}"
        for search, span in led_to:
            if span == search.span and len(steps := self.candidates.steps(span)) == 1:
                search.culprit, search.note = steps[0], ""

    def _bisect(self, search: Found) -> Span | None:
        """The narrowest range that its probes lead to. None if time ran out first."""
        steps = self.candidates.steps(search.resume or search.span)
        search.misled, search.resume, search.note = False, None, ""
        if not steps:
            search.note = "the branch was moved back to an earlier commit"
            return None
        bounds, sides = Bounds(0, len(steps) - 1), set()
        try:
            while True:
                while (n := bounds.next()) is not None:
                    side = self._probe(search, steps[n], (steps[i] for i in bounds.ahead()))
                    sides.add(side)
                    bounds = bounds.after(n, side)
                # It may have been fixed after that, and made again.
                later = self.candidates.may_undo(steps[bounds.high], steps[bounds.high + 1 : -1])
                fixes = (
                    s for n, s in enumerate(later) if self._probe(search, s, later[n:]) == Side.GOOD
                )
                if not (fix := next(fixes, None)):
                    break
                bounds = Bounds(steps.index(fix) + 1, len(steps) - 1)
        except OutOfTime:
            last = steps[-1 if bounds.low == bounds.high else bounds.high]
            search.resume, search.note = (steps[bounds.low].before, last.after), OUT_OF_TIME
        span = steps[bounds.low].before, steps[bounds.high].after
        # Levels that have told good from bad are unlikely to have misled it.
        search.likely = span if {Side.GOOD, Side.BAD} <= sides else None
        if search.resume:
            return None
        left = steps[bounds.low : bounds.high]
        if skipped := [side for step, side, _ in search.probes if step in left]:
            search.note = f"a commit in it was {skipped[-1]}".replace(":", ", as")
            search.misled = Side.BETWEEN in skipped
        return span

    def _look_inside(self, search: Found) -> None:
        """A merge's branch, say, must account for most of what the merge does."""
        assert search.culprit
        for span in self.candidates.inside(search.culprit):
            [answer] = self.reruns.of([search.finding], span)
            if answer.obstacle == Obstacle.OUT_OF_TIME:
                search.resume, search.note = search.span, OUT_OF_TIME
            elif (
                answer.verdict == Verdict.CONFIRMED
                and abs(answer.size) >= abs(search.rerun.size) / 2
            ):
                search.rerun, search.likely = answer, None
                if self.candidates.steps(span):
                    search.culprit = None
                    self.run([search])
                return

    def _probe(self, search: Found, step: Step, ahead: Iterable[Step]) -> Side:
        """The steps `ahead` may be probed next."""
        finding, samples = search.finding, self._samples[str(step.after)]
        # One process can show that a commit is good or fails, but it takes two to show it slow.
        copies = 1 if finding.kind.is_failure else 2
        untried = (s.after for s in ahead if s != step and not self._samples[str(s.after)])
        next_up: Iterable[Pins] = itertools.chain(
            [step.after] * (copies - 1), (pins for pins in untried for _ in range(copies))
        )
        values: list[float] = []
        for n in range(failure_rates.ANALYSES[-1] if search.rerun.tries else MAX_SAMPLES):
            if n == len(samples):
                company, in_suite = self.reruns.wanted([finding]), self.reruns.in_suite
                samples.append(self.reruns.sampler.sample(step.after, company, in_suite, next_up))
            value = samples[n].value(*finding.key, search.rerun.control_us)
            values += [] if value is None or finding.kind.is_failure else [value]
            side = self._side(search, samples[: n + 1], values)
            # One failure may be chance.
            if side != Side.BETWEEN and (side != Side.OTHER_FAILURE or n):
                break
        search.probes.append((step, side, tuple(values)))
        return side

    def _side(self, search: Found, samples: Sequence[Sample], values: Sequence[float]) -> Side:
        finding, ends, sample = search.finding, search.rerun, samples[-1]
        shows = sample.shows(finding, self.reruns.detection) if finding.kind.is_failure else None
        if shows is not None and ends.tries:
            tries = (each.shows(finding, self.reruns.detection) for each in samples)
            if (shows := failure_rates.is_bad(ends, [t for t in tries if t is not None])) is None:
                return Side.BETWEEN
        if shows is not None:
            return Side.BAD if shows else Side.GOOD
        if not sample.built:
            return Side.NO_BUILD
        if finding.kind.is_failure or not sample.passes(finding.series):
            return Side.OTHER_FAILURE
        scale = self.reruns.test(finding).scale((*ends.good, *ends.bad))
        own, good, bad = map(scale.cost, (values, ends.good, ends.bad))
        return side_of(own, good, bad, self._boundary) if values else Side.BETWEEN


def side_of(own: Array, good: Array, bad: Array, boundary: float = BOUNDARIES[0]) -> Side:
    """Which end's costs a step's `own` are, by Wald's sequential probability ratio test."""
    gap = bad.mean() - good.mean()
    variance = max((good.var(ddof=1) + bad.var(ddof=1)) / 2, LEAST_NOISE**2)
    odds = gap * (own - good.mean() - boundary * gap) / variance
    # Interference makes things slower, so one bad value is not enough, and two must agree.
    total = len(own) * np.median(odds)
    if total > LOG_ODDS and np.count_nonzero(odds > 0) > max(len(own) / 2, 1):
        return Side.BAD
    return Side.GOOD if total < -LOG_ODDS else Side.BETWEEN


def _accept(search: Found, answer: Rerun) -> bool:
    """Whether a rerun shows the finding, and so is the one to go by."""
    if answer.verdict == Verdict.CONFIRMED:
        search.rerun, search.likely = answer, None
    elif answer.obstacle == Obstacle.OUT_OF_TIME:
        search.resume, search.note = search.span, OUT_OF_TIME
    return answer.verdict == Verdict.CONFIRMED


def by_span(searches: Sequence[tuple[Found, Span]]) -> list[tuple[Span, list[Found]]]:
    groups: dict[str, tuple[Span, list[Found]]] = {}
    for search, span in searches:
        groups.setdefault(str(span), (span, []))[1].append(search)
    return list(groups.values())
