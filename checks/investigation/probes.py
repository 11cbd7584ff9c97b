"""What every search is made of: halving a line of steps, and telling a good one from a bad one."""

import itertools
import math
from collections import defaultdict, deque
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from enum import StrEnum

import numpy as np

from nightbench.checks.history.changepoint.noise import LEAST_NOISE, Array
from nightbench.checks.investigation import failure_rates
from nightbench.checks.investigation.rerun import Reruns
from nightbench.checks.investigation.samples import Sample
from nightbench.records.findings import Finding
from nightbench.records.reruns import Rerun
from nightbench.records.runs import Pins

# A step that is still between the two levels after so many processes is skipped.
MAX_SAMPLES = 6
# The odds at which Wald's test decides.
LOG_ODDS = math.log(1000)
# Where good ends between the two levels, in a first search and a second. Not at a half, where two
# like steps would put the commits between them.
BOUNDARIES = (0.45, 0.6)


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


class Prober:
    """It keeps its samples, so that findings and probes of one state share them."""

    def __init__(self, reruns: Reruns, boundary: float, of_mixtures: bool = False) -> None:
        self._reruns, self._boundary, self._of_mixtures = reruns, boundary, of_mixtures
        self._samples: dict[str, list[Sample]] = defaultdict(list)

    def samples(self, pins: Pins) -> Sequence[Sample]:
        return self._samples[str(pins)]

    def probe(
        self, finding: Finding, ends: Rerun, pins: Pins, ahead: Iterable[Pins] = ()
    ) -> tuple[Side, tuple[float, ...]]:
        """Which of the two `ends` it is like, and its values. Those `ahead` may be probed next."""
        reruns, samples = self._reruns, self._samples[str(pins)]
        # One process can show that a commit is good or fails, but it takes two to show it slow.
        copies = 1 if finding.kind.is_failure else 2
        untried = (each for each in ahead if each != pins and not self.samples(each))
        next_up: Iterable[Pins] = itertools.chain(
            [pins] * (copies - 1), (each for each in untried for _ in range(copies))
        )
        values: list[float] = []
        for n in range(failure_rates.ANALYSES[-1] if ends.tries else MAX_SAMPLES):
            if n == len(samples):
                new = reruns.sampler.sample(
                    pins, reruns.wanted([finding]), reruns.in_suite, next_up
                )
                samples.append(replace(new, is_mixture=True) if self._of_mixtures else new)
            value = samples[n].value(*finding.key, ends.control_us)
            values += [] if value is None or finding.kind.is_failure else [value]
            side = self._side(finding, ends, samples[: n + 1], values)
            # One failure may be chance.
            if side != Side.BETWEEN and (side != Side.OTHER_FAILURE or n):
                break
        return side, tuple(values)

    def _side(
        self, finding: Finding, ends: Rerun, samples: Sequence[Sample], values: Sequence[float]
    ) -> Side:
        sample, detection = samples[-1], self._reruns.detection
        shows = sample.shows(finding, detection) if finding.kind.is_failure else None
        if shows is not None and ends.tries:
            tries = (each.shows(finding, detection) for each in samples)
            if (shows := failure_rates.is_bad(ends, [t for t in tries if t is not None])) is None:
                return Side.BETWEEN
        if shows is not None:
            return Side.BAD if shows else Side.GOOD
        if not sample.built:
            return Side.NO_BUILD
        if finding.kind.is_failure or not sample.passes(finding.series):
            return Side.OTHER_FAILURE
        scale = self._reruns.test(finding).scale((*ends.good, *ends.bad))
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
