"""The sequential paired test: whether two things that were measured in turn differ.

It is Student's t on the differences of the pairs' costs. It is made only at the counts in ANALYSES,
and the error rate is split between those interim analyses and the series (Bonferroni). So stopping
at the first clear answer does not raise it.

Fingerprints add two rules. Where both ran the same code, less evidence shows that nothing changed.
And what an autotuner's other choice does to a time is neither's doing.
"""

import math
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy.special import stdtrit

from nightbench.checks.history.changepoint.noise import LEAST_NOISE, Array
from nightbench.checks.investigation import likeness
from nightbench.checks.investigation.samples import Pair, Pairs
from nightbench.config import Detection
from nightbench.records.comparison import GATE
from nightbench.records.findings import Series
from nightbench.records.metrics import Metric
from nightbench.records.quantities import SPEED
from nightbench.records.reruns import Obstacle, Rerun, Verdict
from nightbench.records.scale import Scale

# With fewer than four pairs, a bimodal series too often looks changed in every pair.
ANALYSES = (4, 6, 9, 14)
ERROR_RATE = 0.02
# A control that differs between two commits by so many standard errors has itself changed.
CONTROL_ERRORS = 3
# A difference of so many standard errors proves nothing, but is worth more pairs.
HINT_ERRORS = 2
SAME_CODE = "both commits ran the same code, and the times agree"
HELD = "only an autotuner's choice differs, and both commits were timed with the same one"


def sequential(
    source: Iterable[Pair],
    wanted: set[Series],
    undecided: Callable[[Pairs], Collection[Series] | None],
) -> Iterator[Pairs]:
    """Take pairs for as long as any series is `undecided`, and yield those so far after each.

    `wanted` is what the `source` measures, and is narrowed to those series. Empty means all.
    """
    pairs: list[Pair] = []
    for pair in source:
        pairs.append(pair)
        if (left := undecided(pairs)) is None:
            break
        wanted.clear()
        wanted.update(left)
        yield pairs


@dataclass(frozen=True, kw_only=True)
class PairedTest:
    """Whether one metric of a series is worse at the second commit, by at least its threshold."""

    series: Series
    metric: Metric
    detection: Detection
    bigger_is_better: bool = False
    # How many such tests share the error rate.
    tested: int = 1
    # Whether to test for an improvement instead.
    faster: bool = False
    # Whether the control's swings may be taken out.
    control: bool = False
    analyses: Sequence[int] = ANALYSES

    def scale(self, values: Sequence[float]) -> Scale:
        tolerance = self.detection.tolerance(self.series, self.metric)
        return Scale.of(values, self.bigger_is_better, tolerance)

    @property
    def gate(self) -> float:
        """The size of a change that no comparison may pass unseen."""
        return math.log1p(max(GATE, self.detection.threshold(self.series, self.metric)))

    def of_pairs(self, pairs: Pairs) -> Rerun:
        """From the pairs in which both commits gave it a value."""
        values = [[sample.value(self.series, self.metric) for sample in pair] for pair in pairs]
        usable = [pair for pair, both in zip(pairs, values, strict=True) if None not in both]
        good, bad = ([both[n] or 0 for both in values if None not in both] for n in (0, 1))
        found = self._with_control(good, bad, usable)
        if not usable or (self.metric, self.series.unit) != (Metric.VALUE, "us"):
            return found
        is_same = likeness.ran_the_same(self.series, usable)
        if likeness.was_retuned(self.series, usable):
            if not (ratios := likeness.held_ratios(self.series, usable)):
                return found
            held = self._with_control(good, np.multiply(good, ratios).tolist(), usable)
            if is_same:
                found = replace(held, note=HELD)
            # A slow first candidate can hide a change in the other code, so this clears nothing.
            elif found.verdict == Verdict.CONFIRMED and held.verdict != Verdict.CONFIRMED:
                return replace(found, verdict=Verdict.INCONCLUSIVE, obstacle=Obstacle.RETUNED)
        is_open = found.verdict == Verdict.INCONCLUSIVE
        return self._screened(found, usable) if is_same and is_open else found

    def _with_control(self, good: Sequence[float], bad: Sequence[float], pairs: Pairs) -> Rerun:
        if not self.control:
            return self.of_values(good, bad)
        old, new = ([pair[n].results[self.series].control_us for pair in pairs] for n in (0, 1))
        return self.of_values(*controlled(good, bad, (old, new)))

    def _screened(self, found: Rerun, pairs: Pairs) -> Rerun:
        """Of the same code, the estimate must be within the threshold, and not the whole interval.

        Noise can make a real change agree by luck, so a change of the gate's size must be ruled
        out. Before there is an interval, only a device time that is steady can do that.
        """
        scale, size = self.scale((*found.good, *found.bad)), abs(found.size)
        differences = scale.cost(found.bad) - scale.cost(found.good)
        if found.margin is None:
            samples = (each.results[self.series].samples_us for pair in pairs for each in pair)
            spreads = [np.ptp(np.quantile(scale.cost(s), (0.25, 0.75))) for s in samples if s]
            is_steady = max(*abs(differences), *spreads, 0) < self.gate / 2
            if self.series.clock != "device" or not is_steady:
                return found
        elif size + found.margin >= self.gate:
            return found
        if size < math.log1p(self.detection.threshold(self.series)):
            verdict, note = Verdict.NOT_REPRODUCED, found.note or SAME_CODE
            return replace(found, verdict=verdict, screened=True, obstacle=None, note=note)
        if found.margin is not None and size < HINT_ERRORS * _standard_error(differences):
            return replace(found, screened=True, obstacle=Obstacle.SCREENED)
        return found

    def of_values(
        self, good: Sequence[float], bad: Sequence[float], control_us: float | None = None
    ) -> Rerun:
        """Pairs beyond the last analysis reached are not used. Before the first, it estimates."""
        if not good:
            return Rerun(verdict=Verdict.INCONCLUSIVE, obstacle=Obstacle.TAINTED)
        count = max((n for n in self.analyses if n <= len(good)), default=len(good))
        good, bad = tuple(good[:count]), tuple(bad[:count])
        scale, repeats = self.scale((*good, *bad)), len({*good}) == len({*bad}) == 1
        exact = repeats and not SPEED.fullmatch(self.series.unit)
        differences = scale.cost(bad) - scale.cost(good)
        size, margin = float(differences.mean()), self._margin(differences, exact)
        least = math.log1p(self.detection.threshold(self.series, self.metric, exact))
        change, verdict = -size if self.faster else size, Verdict.INCONCLUSIVE
        if change >= least and change > self._margin(differences, exact, self.tested):
            verdict = Verdict.CONFIRMED
        elif change + margin < least:
            verdict = Verdict.NOT_REPRODUCED
        ratio, interval = None, None
        if min(*good, *bad) > 0:
            logs = np.log(np.divide(bad, good))
            ratio, width = math.exp(logs.mean()), math.exp(self._margin(logs, exact))
            interval = (ratio / width, ratio * width) if math.isfinite(width) else None
        return Rerun(
            verdict=verdict,
            good=good,
            bad=bad,
            size=size,
            margin=margin if math.isfinite(margin) else None,
            ratio=ratio,
            interval=interval,
            control_us=control_us,
            obstacle=Obstacle.NOISE if verdict == Verdict.INCONCLUSIVE else None,
        )

    def _margin(self, differences: Array, exact: bool, tested: int = 1) -> float:
        if (count := len(differences)) < self.analyses[0]:
            return math.inf
        error = max(differences.std(ddof=1), 0 if exact else LEAST_NOISE) / math.sqrt(count)
        return float(error * stdtrit(count - 1, 1 - ERROR_RATE / len(self.analyses) / tested))


def _standard_error(values: Array) -> float:
    return float(values.std(ddof=1) / math.sqrt(len(values)))


def controlled(
    good: Sequence[float],
    bad: Sequence[float],
    controls: tuple[Sequence[float | None], Sequence[float | None]],
) -> tuple[Sequence[float], Sequence[float], float | None]:
    """The values with the control's swings taken out, and the control time that they assume.

    They stay as they are unless that makes them steadier, or if the control itself may differ
    between the commits, as it does when the framework is what is tracked. The choice looks only
    at the spread, so it does not favour a verdict.
    """
    if len(good) < ANALYSES[0] or not all((*controls[0], *controls[1])) or min(*good, *bad) <= 0:
        return good, bad, None
    old, new = np.array(controls, dtype=float)
    shifts, ratios = np.log(new / old), np.log(np.divide(bad, good))
    shifted = abs(shifts.mean()) > CONTROL_ERRORS * _standard_error(shifts)
    if shifted or (ratios - shifts).std() >= ratios.std():
        return good, bad, None
    usual = float(np.median(old))
    return (good / old * usual).tolist(), (bad / new * usual).tolist(), usual
