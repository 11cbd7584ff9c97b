"""Sizes add up: what a rerun does not account for is a finding of its own."""

import hashlib
import math
import statistics
from collections.abc import Iterator, Sequence
from dataclasses import replace

from nightbench.checks.history.levels import BEYOND_NOISE, strength_of_part
from nightbench.config import Detection
from nightbench.records.findings import Change, Finding, Investigation, Origin, State
from nightbench.records.packages import PACKAGES_PIN, PackageChange
from nightbench.records.reruns import Span
from nightbench.records.runs import Point


def accounted(
    finding: Finding,
    beside: Sequence[Span],
    sibling: Finding | None,
    detection: Detection,
    is_whole: bool,
) -> list[Finding]:
    """A confirmed finding at the size of its rerun, and any remainder.

    The remainder's cause may lie in the spans `beside` the rerun's. A `sibling` is an earlier
    remainder of the same change, which this one takes in. `is_whole` says that the rerun is the
    first, of the whole change, and so may also correct what history made of it.
    """
    rerun, change = finding.rerun, finding.change
    if (
        not (rerun and rerun.margin is not None and rerun.size > 0)
        or finding.origin == Origin.DRIFT
    ):
        return [finding]
    noise = max(change.spread, float(change.scale.cost(rerun.good).std(ddof=1)))
    threshold = math.log1p(detection.threshold(*finding.key, change.exact))
    least, rest = max(threshold, rerun.margin + BEYOND_NOISE * noise), change.size - rerun.size
    # The old level of a new series is that of another, until its first rerun replaces it.
    is_borrowed = finding.origin == Origin.NEW_SERIES and is_whole
    if rest > least and not is_borrowed:
        finding = replace(finding, change=change.sized(rerun.size))
    elif (is_whole and -rest > least) or is_borrowed or not change.size:
        finding, rest = replace(finding, change=_corrected(finding)), 0
    else:
        rest = 0
    if finding.guilty_packages or not beside:
        sibling = None  # which would learn nothing
    if not (rest or sibling):
        return [finding]
    rest += sibling.change.size if sibling else 0
    new_id = hashlib.sha256(f"{finding.id} {rerun.span}".encode()).hexdigest()[:16]
    remainder = replace(
        finding,
        id=sibling.id if sibling else new_id,
        kind=finding.metric.spec.kind,
        origin=Origin.REMAINDER,
        state=sibling.state if sibling and sibling.is_reported else State.SUSPECT,
        strength=strength_of_part(finding, rest),
        detected=None,
        change=change.sized(rest),
        context=replace(finding.context, packages=tuple(_other_changes(finding))),
        investigation=Investigation(spans=_spans_of_the_rest(finding, beside, sibling)),
    )
    return [finding, remainder]


def _other_changes(finding: Finding) -> Iterator[PackageChange]:
    """The packages that are not guilty, and the releases after a guilty one."""
    guilty = {each.name: each for each in finding.guilty_packages}
    for change in finding.context.packages:
        if not (part := guilty.get(change.name)):
            yield change
        elif part.new != change.new:
            yield replace(change, old=part.new)


def _spans_of_the_rest(
    finding: Finding, beside: Sequence[Span], sibling: Finding | None
) -> tuple[tuple[Point, Point], ...]:
    """Wherever the finding's cause was sought, but for the span of its rerun."""
    assert finding.rerun and finding.rerun.span
    known, (good, bad) = _pins(finding), finding.rerun.span
    spans: list[Span]
    if finding.guilty_packages:  # The commits, without the packages' part.
        undone = {PACKAGES_PIN: good[PACKAGES_PIN]}
        spans = [({**a, **undone}, {**b, **undone}) for a, b in known]
    elif sibling:
        spans = [*_pins(sibling), *beside]
    elif finding.origin == Origin.REMAINDER:
        place = finding.investigation.reruns_done % len(known)
        spans = [*known[:place], *(beside or [(good, good)]), *known[place + 1 :]]
    else:  # Its last span is the widest.
        wide_good, wide_bad = ({**good, **end} for end in known[-1])
        start, end = (beside[0][0], beside[1][1]) if beside else (good, bad)
        spans = [*(beside or [(good, good)]), (wide_good, start), (end, wide_bad)]
    # The first stays even if it is empty, since it shows whether the machine got slower.
    return tuple((Point.at(a), Point.at(b)) for n, (a, b) in enumerate(spans) if not n or a != b)


def _pins(finding: Finding) -> list[Span]:
    return [(good.pins, bad.pins) for good, bad in finding.investigation.spans]


def _corrected(finding: Finding) -> Change:
    """History has one of the two levels wrong. Keep the one that the rerun agrees with."""
    change, rerun = finding.change, finding.rerun
    assert rerun
    measured = statistics.median(rerun.good), statistics.median(rerun.bad)
    good_gap, bad_gap = abs(change.scale.cost(measured) - change.scale.cost(change.levels))
    before = change.scale.worsened(change.levels[1], -rerun.size) if bad_gap < good_gap else None
    return change.sized(rerun.size, before)
