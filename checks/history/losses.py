"""Suspects from the curve of a program's loss. Only a rerun can tell its change from its noise."""

import itertools
from collections.abc import Iterator, Sequence
from statistics import median

from nightbench.checks import curves
from nightbench.records.findings import Failure, Finding, Origin, Series
from nightbench.records.history import CountHistory, History, case_key
from nightbench.records.kinds import Kind
from nightbench.records.packages import package_changes
from nightbench.records.programs import LOSS


def curves_of(counts: CountHistory, series: Series) -> dict[int, curves.Curve]:
    """By column, oldest first."""
    return {
        n: each.curve for n, each in sorted(counts.get(case_key(series), {}).items()) if each.curve
    }


def changed_curves(
    history: History, counts: CountHistory, first_new: int, known: Sequence[Finding]
) -> Iterator[Finding]:
    """Not one that is `known`, as a backfill may have found it, or that undoes a known one."""
    for series in (each for each in history.series if each.case == LOSS):
        ours, gaps = curves_of(counts, series), list[float]()
        reported = [f.failure.curves for f in known if f.series == series and f.is_reported]
        for (good, old), (bad, new) in itertools.pairwise(ours.items()):
            noise, before, after = median(gaps or [0]), history.runs[good], history.runs[bad]
            gaps.append(gap := curves.distance(old, new))
            is_new_code = before.pins != after.pins or package_changes(
                before.environment, after.environment
            )
            is_known = any(
                not curves.differs(old, a, b) and not curves.differs(new, b, a)
                for both in filter(None, reported)
                for a, b in (both, both[::-1])
            )
            if (
                bad >= first_new
                and is_new_code
                and not is_known
                and gap > max(curves.ROUNDING, curves.BEYOND_NOISE * noise)
            ):
                yield Finding(
                    kind=Kind.INCORRECT,
                    origin=Origin.STEP,
                    series=series,
                    last_good=history.point(good),
                    first_bad=history.point(bad),
                    failure=Failure(
                        detail=curves.described(old, new, noise), curves=(tuple(old), tuple(new))
                    ),
                )
