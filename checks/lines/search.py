"""The search of a culprit's diff for the smallest part whose undoing ends a finding.

It halves a line of mixtures, each with more of the diff undone than the one before, as the search
among commits halves a line of commits. A mixture that cannot be judged counts as not enough undone,
so edits that need each other are found one after the other (binary reduction). Among whole files,
such a mixture is skipped.
"""

from collections.abc import Callable, Collection, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import combinations

from nightbench.checks.investigation.lab import OutOfTime
from nightbench.checks.investigation.probes import Bounds, Prober, Side
from nightbench.checks.investigation.rerun import Reruns
from nightbench.checks.lines.diff import Diff, Edit
from nightbench.checks.lines.needs import Needs
from nightbench.checks.lines.suspects import Suspects
from nightbench.records.findings import Finding
from nightbench.records.reruns import Obstacle, Rerun, Verdict
from nightbench.records.runs import Pins

# A mixture is good if it has less than this share of the change. With a half, undoing either of two
# like causes would pass for undoing both.
BOUNDARY = 1 / 3
# What is found must account for this share of the change, in a rerun of its own.
LEAST_SHARE = 0.5
# Each further edit costs a search of its own.
MAX_EDITS = 6
# So many broken mixtures are skipped in one halving.
MAX_SKIPPED = 3
BROKEN = (Side.NO_BUILD, Side.OTHER_FAILURE)

# The culprit with these edits undone.
Mix = Callable[[Diff, frozenset[Edit]], Pins]


class Unsettled(Exception):
    """Its text says why."""


class Misled(Unsettled):
    """Noise, or a machine whose speed has moved, may be to blame."""


class Spread(Unsettled):
    """More edits seem to be needed than are searched for."""


@dataclass(frozen=True)
class Guilty:
    diff: Diff
    # The ones that were found come first, and then those that cannot stay without them.
    edits: Sequence[Edit]
    # Of the culprit without them, against the culprit.
    rerun: Rerun
    share: float | None
    # Other edits, without which they do no harm.
    partners: Sequence[Edit] = ()


@dataclass(frozen=True)
class _Goal:
    """To end the finding by undoing edits or, if any are `made`, to cause it by making more."""

    made: Collection[Edit] = ()

    @property
    def side(self) -> Side:
        return Side.BAD if self.made else Side.GOOD

    def changed(self, needs: Needs, chosen: Iterable[Edit]) -> frozenset[Edit]:
        return needs.made_with([*self.made, *chosen]) if self.made else needs.undone_with(chosen)


class LineSearch:
    def __init__(self, reruns: Reruns, finding: Finding, mix: Mix, is_recent: bool = False) -> None:
        """The finding's rerun is of the culprit and the commit before it.

        Unless that `is_recent`, the machine's speed may have moved, and its levels are not used.
        """
        assert finding.rerun and finding.rerun.span
        self._reruns, self._finding, self._mix = reruns, finding, mix
        self._ends, self._span = finding.rerun, finding.rerun.span
        self._has_levels = is_recent or finding.kind.is_failure
        self._suspects, self._prober = Suspects.of(finding), self._new_prober()

    def undoing(self, diff: Diff) -> Guilty:
        """Raises Unsettled or OutOfTime. A search that is misled is made once more."""
        try:
            return self._undoing(diff)
        except Misled:
            self._has_levels, self._prober = self._finding.kind.is_failure, self._new_prober()
            return self._undoing(diff)

    def with_partners(self, guilty: Guilty) -> Guilty:
        """If its edits do no harm on their own, the fewest others with which they do."""
        goal = _Goal(guilty.edits)
        self._use(guilty.diff)
        if self._side(self._pins(goal, ())) == Side.GOOD:
            with suppress(Unsettled):
                partners = self._smallest(guilty.diff, goal)
                rerun = self._confirmed(self._pins(goal, ()), self._pins(goal, partners))
                if self._finding.kind.is_failure or _share(rerun, self._ends) >= 1 - BOUNDARY:
                    return replace(guilty, diff=self._diff, partners=partners)
        return guilty

    def _undoing(self, diff: Diff) -> Guilty:
        found = self._smallest(diff, _Goal())
        edits = self._needs.undone_with(found)
        pins, (good, bad) = self._pins(_Goal(), found), self._span
        rerun = self._ends if pins == good else self._confirmed(pins, bad)
        share = None if self._finding.kind.is_failure else _share(rerun, self._ends)
        if share is not None and share < LEAST_SHARE:
            raise Misled(f"the lines that it led to account for only {share:.0%} of the change")
        needed = (each for each in self._diff.edits if each in edits and each not in found)
        return Guilty(self._diff, [*found, *needed], rerun, share)

    def _smallest(self, diff: Diff, goal: _Goal) -> list[Edit]:
        """First among the files and their hunks, and then among those hunks' statements."""
        self._use(diff)
        given = goal.changed(self._needs, ())
        ranks = {e: self._suspects.rank(diff, e) for e in diff.edits if e not in given}
        # What uses a name usually follows what defines it, and can be undone without that.
        order = sorted(ranks, key=lambda edit: (ranks[edit], edit.path, -edit.at))
        found = self._reduced(goal, order, [ranks.__getitem__, lambda edit: edit.path, id])
        hunks = goal.changed(self._needs, found) - given
        self._use(diff.split(hunks))
        others = {*diff.edits} - hunks
        order = [each for each in reversed(self._diff.edits) if each not in others]
        order.sort(key=lambda edit: len(goal.changed(self._needs, [edit])))
        with suppress(Spread):  # The hunks are an answer too.
            return self._reduced(goal, order, [id])
        return order

    def _use(self, diff: Diff) -> None:
        self._diff, self._needs = diff, Needs(diff)

    def _reduced(
        self, goal: _Goal, order: Sequence[Edit], groups: Sequence[Callable[[Edit], object]]
    ) -> list[Edit]:
        """Few of these that are enough for the goal, as all of them are."""
        found: list[Edit] = []
        while not (found and self._is_enough(goal, found)):
            if len(found) == MAX_EDITS:
                raise Spread(f"the cause is spread over more than {MAX_EDITS} parts of the commit")
            n = self._last_needed(goal, found, order, groups)
            if not (order and self._is_enough(goal, [*found, *order[: n + 1]])):
                raise Unsettled("the commit before it does not pass it either")
            # The earlier ones may have been needed only to keep the mixtures whole.
            is_alone = found and self._is_enough(goal, [order[n]])
            found, order = [order[n]] if is_alone else [*found, order[n]], order[:n]
        # Two that need each other can only go together.
        for some in [*combinations(found[::-1], 1), *combinations(found, 2)]:
            fewer = [each for each in found if each not in some]
            if 0 < len(fewer) == len(found) - len(some):
                found = found if self._needs_more(goal, fewer, found) else fewer
        return found[::-1]

    def _needs_more(self, goal: _Goal, fewer: Sequence[Edit], found: Sequence[Edit]) -> bool:
        """By new samples, since a slow process may be why an edit was taken."""
        self._prober = self._new_prober()
        if (side := self._side(self._pins(goal, fewer))) != Side.BETWEEN:
            return side != goal.side
        ends = [self._pins(goal, found), self._pins(goal, fewer)]
        return self._rerun(*(ends[::-1] if goal.made else ends)).verdict == Verdict.CONFIRMED

    def _last_needed(
        self,
        goal: _Goal,
        found: Sequence[Edit],
        order: Sequence[Edit],
        groups: Sequence[Callable[[Edit], object]],
    ) -> int:
        """The first place in the order up to which the edits are enough, with those `found`.

        It halves whole groups first. Each of `groups` names an edit's, from the largest down.
        """
        low, high = 0, len(order)
        for group in groups:
            ends = [n for n in range(low + 1, high) if group(order[n - 1]) != group(order[n])]
            bounds = Bounds(0, len(ends))
            while (n := bounds.next()) is not None:
                ahead = (self._pins(goal, [*found, *order[: ends[i]]]) for i in bounds.ahead())
                side = self._side(self._pins(goal, [*found, *order[: ends[n]]]), ahead)
                is_skipped = side in BROKEN and group != groups[-1]
                is_skipped &= len(bounds.skipped) < MAX_SKIPPED
                # For the bounds, a bad step is one at which what is sought has happened.
                reached = Side.BAD if side == goal.side else Side.GOOD
                bounds = bounds.after(n, side if is_skipped else reached)
            low, high = [low, *ends][bounds.low], [*ends, high][bounds.high]
        return low

    def _is_enough(self, goal: _Goal, chosen: Iterable[Edit]) -> bool:
        return self._side(self._pins(goal, chosen)) == goal.side

    def _pins(self, goal: _Goal, chosen: Iterable[Edit]) -> Pins:
        every, changed = frozenset(self._diff.edits), goal.changed(self._needs, chosen)
        undone = every - changed if goal.made else changed
        if undone in (every, frozenset()):
            return self._span[not undone]
        return self._mix(self._diff, undone)

    def _side(self, pins: Pins, ahead: Iterable[Pins] = ()) -> Side:
        series = self._finding.series
        if pins in self._span and not series.is_test:
            return Side.GOOD if pins == self._span[0] else Side.BAD
        if not self._has_levels:
            self._ends, self._has_levels = self._confirmed(*self._span), True
        side, _ = self._prober.probe(self._finding, self._ends, pins, ahead)
        # To take a test away is no way to end its failure.
        is_gone = not any(each.passes(series) for each in self._prober.samples(pins))
        return Side.OTHER_FAILURE if side == Side.GOOD and series.is_test and is_gone else side

    def _new_prober(self) -> Prober:
        return Prober(self._reruns, BOUNDARY, of_mixtures=True)

    def _rerun(self, good: Pins, bad: Pins) -> Rerun:
        [answer] = self._reruns.of([self._finding], (good, bad))
        if answer.obstacle == Obstacle.OUT_OF_TIME:
            raise OutOfTime
        return answer

    def _confirmed(self, good: Pins, bad: Pins) -> Rerun:
        if (answer := self._rerun(good, bad)).verdict != Verdict.CONFIRMED:
            raise Misled(f"a rerun during the search was {answer.verdict}")
        return answer


def _share(part: Rerun, whole: Rerun) -> float:
    """Both end at the culprit, so their ratios compare although the machine's speed may move."""
    if part.ratio and whole.ratio:
        return min((1 - 1 / part.ratio) / (1 - 1 / whole.ratio), 1)
    return min(part.size / whole.size, 1)
