"""Whether a test fails more often at one commit than at another, from tries of both in turn."""

import math
from collections.abc import Sequence

from nightbench.checks.rates import chance_of_rise
from nightbench.records.reruns import Obstacle, Rerun, Verdict

# The counts of tries at which the test is made, and the error rate of each.
ANALYSES, ERROR_RATE = (6, 12, 20, 40), 0.005
# So many failures in a row at both commits show that neither is to blame.
AT_BOTH = 3
# More tries are made only while the rates differ by this much, which the last analysis can show.
LEAST_RISE = 1 / 6
# The odds at which a commit between the two is taken for one of them. A rerun checks the result.
LOG_ODDS = math.log(100)


def of_tries(
    old: Sequence[bool | None], new: Sequence[bool | None], is_flaky: bool = False
) -> Rerun:
    """Each says whether it failed, or is None if another failure hid that.

    While more tries could settle it, the answer's obstacle is noise. A search among the commits
    rests on the two rates, so a test that is known to be flaky gets enough tries to show them.
    """
    both = [pair for pair in zip(old, new, strict=True) if None not in pair]
    tries, (before, after) = len(both), (sum(bool(pair[n]) for pair in both) for n in (0, 1))

    def answer(verdict: Verdict, note: str = "", obstacle: Obstacle | None = None) -> Rerun:
        at_both = before == after == tries >= AT_BOTH
        return Rerun(
            verdict=verdict,
            tries=tries,
            failed=(before, after),
            at_both=at_both,
            obstacle=obstacle,
            note=note,
        )

    if len(old) - tries >= AT_BOTH:
        return answer(Verdict.INCONCLUSIVE, obstacle=Obstacle.OTHER_FAILURE)
    if before == after == tries >= AT_BOTH * (1 + is_flaky):
        return answer(Verdict.INCONCLUSIVE, "the last good commit fails now too")
    if tries in ANALYSES[2 * is_flaky :]:
        if chance_of_rise(before, tries, after, tries) <= ERROR_RATE:
            return answer(Verdict.CONFIRMED)
        if tries == ANALYSES[-1] or (after - before) / tries < LEAST_RISE:
            return answer(Verdict.NOT_REPRODUCED)
    return answer(Verdict.INCONCLUSIVE, obstacle=Obstacle.NOISE)


def is_bad(ends: Rerun, failed: Sequence[bool]) -> bool | None:
    """Which end's rate these tries have, by Wald's test. None while it takes more to tell."""
    if ends.failed == (0, ends.tries):
        return failed[0]
    good, bad = ((count + 0.5) / (ends.tries + 1) for count in ends.failed)
    odds = sum(math.log(bad / good if each else (1 - bad) / (1 - good)) for each in failed)
    return odds > 0 if abs(odds) >= LOG_ODDS or len(failed) >= ANALYSES[-1] else None
