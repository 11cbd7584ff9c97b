"""The search for the step at which a confirmed finding begins, among commits or packages."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace

from nightbench.checks.investigation.candidates import Candidates, Step
from nightbench.checks.investigation.lab import OutOfTime
from nightbench.checks.investigation.probes import BOUNDARIES, Bounds, Prober, Side
from nightbench.checks.investigation.rerun import Reruns
from nightbench.records.findings import Finding
from nightbench.records.reruns import Obstacle, Rerun, Span, Verdict

OUT_OF_TIME = "the time budget for bisecting ran out"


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
        self._prober = Prober(reruns, BOUNDARIES[0])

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
        self._prober = Prober(self.reruns, boundary)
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
        next_up = (each.after for each in ahead)
        side, values = self._prober.probe(search.finding, search.rerun, step.after, next_up)
        search.probes.append((step, side, values))
        return side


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
