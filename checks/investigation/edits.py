"""The commit that edits a benchmark cannot be judged, but those on either side of it can."""

from contextlib import suppress
from dataclasses import replace

from nightbench.checks.history.levels import MODERATE, strength_of_part
from nightbench.checks.investigation.candidates import Commits
from nightbench.checks.investigation.lab import OutOfTime
from nightbench.checks.investigation.probes import Bounds, Side
from nightbench.checks.investigation.rerun import Reruns
from nightbench.checks.investigation.samples import same_benchmark
from nightbench.records.findings import Finding, Origin, State
from nightbench.records.reruns import Obstacle, Rerun, Span
from nightbench.records.runs import Point


def has_met_an_edit(rerun: Rerun | None) -> bool:
    return rerun is not None and rerun.obstacle in (Obstacle.EDITED, Obstacle.CANNOT_RUN)


def around_the_edit(finding: Finding, reruns: Reruns, commits: Commits, span: Span) -> Finding:
    """With the edit and its two sides in place of the span, if time allows for finding it."""
    series, steps = finding.series, commits.steps(span)
    if reruns.in_suite or len(steps) < 2:
        return finding
    bounds, spans = Bounds(0, len(steps) - 1), finding.investigation.spans
    with suppress(OutOfTime):
        latest = reruns.sampler.sample(span[1], [series], False, ())
        while (n := bounds.next()) is not None:
            sample = reruns.sampler.sample(steps[n].after, [series], False, ())
            is_edited = sample.passes(series) and same_benchmark((sample, latest), series)
            side = Side.BAD if is_edited else Side.GOOD
            bounds = bounds.after(n, side if sample.built else Side.NO_BUILD)
        before, after = steps[bounds.low].before, steps[bounds.high].after
        parts = (before, after), (after, span[1]), (span[0], before)
        new = tuple((Point.at(good), Point.at(bad)) for good, bad in parts if good != bad)
        place = finding.investigation.reruns_done
        return finding.knowing(spans=spans[:place] + new + spans[place + 1 :])
    return finding


def beside_the_side(finding: Finding, side: Rerun) -> Finding:
    """What is still unknown of a finding, once a rerun of one side of its edit has confirmed it."""
    rest, spans = finding.change.size - side.size, finding.investigation.spans
    unknown = replace(
        finding,
        id=f"{finding.id}+",
        origin=Origin.NEW_SERIES if finding.origin == Origin.NEW_SERIES else Origin.REMAINDER,
        state=State.SUSPECT,
        strength=strength_of_part(finding, rest),
        detected=None,
        change=finding.change.sized(rest if rest >= MODERATE else 0),
    )
    place = finding.investigation.reruns_done % len(spans)
    return unknown.knowing(spans=spans[:place] + spans[place + 1 :], reruns_done=0)
