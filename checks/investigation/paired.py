"""The verdict on two commits that were measured in turn, and when to stop measuring.

The test is Student's t on the logarithms of the pairs' ratios. It is made only at the counts in
ANALYSES, and the error rate is split between those interim analyses and the series (Bonferroni).
So stopping at the first clear answer does not raise it.
"""

from collections.abc import Sequence

import numpy as np
from scipy.special import stdtrit

from nightbench.checks.history.changepoint.noise import LEAST_NOISE, logs
from nightbench.records.reruns import Rerun, Verdict

# With fewer than four pairs, a bimodal series too often looks changed in every pair.
ANALYSES = (4, 6, 9, 14)
ERROR_RATE = 0.02
# A control that differs between two commits by so many standard errors has itself changed.
CONTROL_ERRORS = 3


def paired(
    good: Sequence[float],
    bad: Sequence[float],
    threshold: float,
    tested: int,
    sign: int = 1,
    analyses: Sequence[int] = ANALYSES,
) -> Rerun:
    """Test whether `bad` is worse than `good` by `threshold`, as one of `tested` series.

    `sign` is -1 where smaller is worse. Pairs beyond the last analysis reached are not used.
    """
    reached = [count for count in analyses if count <= min(len(good), len(bad))]
    if not reached:
        return Rerun(verdict=Verdict.INCONCLUSIVE, good=tuple(good), bad=tuple(bad))
    good, bad = tuple(good[: reached[-1]]), tuple(bad[: reached[-1]])
    ratios = np.subtract(*logs(bad, good))
    mean, least = ratios.mean(), np.log1p(threshold)
    error = max(ratios.std(ddof=1), LEAST_NOISE) / np.sqrt(len(ratios))

    def margin(series: int) -> float:
        return float(error * stdtrit(len(ratios) - 1, 1 - ERROR_RATE / len(analyses) / series))

    verdict = Verdict.INCONCLUSIVE
    if sign * mean > margin(tested) and sign * mean >= least:
        verdict = Verdict.CONFIRMED
    elif sign * mean + margin(1) < least:
        verdict = Verdict.NOT_REPRODUCED
    return Rerun(
        verdict=verdict,
        good=good,
        bad=bad,
        ratio=float(np.exp(mean)),
        interval=(float(np.exp(mean - margin(1))), float(np.exp(mean + margin(1)))),
    )


def rules_out(rerun: Rerun, change: float) -> bool:
    """Whether a rerun that cannot settle a small change still contradicts the claimed one."""
    if rerun.verdict != Verdict.INCONCLUSIVE or not rerun.interval or not change:
        return False
    return bool((np.log(rerun.interval) / np.log1p(change)).max() < 0.5)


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
    if len(good) < ANALYSES[0] or not all(controls[0]) or not all(controls[1]):
        return good, bad, None
    old, new = np.array(controls, dtype=float)
    shifts, ratios = np.log(new / old), np.log(np.divide(bad, good))
    shifted = abs(shifts.mean()) > CONTROL_ERRORS * shifts.std(ddof=1) / np.sqrt(len(shifts))
    if shifted or (ratios - shifts).std() >= ratios.std():
        return good, bad, None
    usual = float(np.median(old))
    return (good / old * usual).tolist(), (bad / new * usual).tolist(), usual


def is_bad(values: Sequence[float], ends: Rerun) -> bool | None:
    """Whether a commit's values are the bad end's, or None while that is unclear (Wald's test)."""
    good, bad, own = logs(ends.good, ends.bad, values)
    gap = bad.mean() - good.mean()
    variance = max((good.var(ddof=1) + bad.var(ddof=1)) / 2, LEAST_NOISE**2)
    lean = (np.median(own) - (good.mean() + bad.mean()) / 2) * np.sign(gap)
    odds = len(own) * abs(gap) * lean / variance
    # Interference makes things slower, so one bad value is not enough, and two must agree.
    outvoted = (np.abs(own - good.mean()) < np.abs(own - bad.mean())).sum() * 2 >= len(own)
    if odds > np.log(1000) and len(own) > 1 and not outvoted:
        return True
    return False if odds < -np.log(1000) else None
