"""Which reruns a finding needs, in what order, and what their answers make of it."""

import math
import statistics
from dataclasses import dataclass, replace

from nightbench.checks.history.levels import LARGE
from nightbench.checks.incidents.states import Event, after
from nightbench.checks.investigation.failure_rates import LEAST_RISE
from nightbench.records.findings import Finding, Loss, Origin, State, Strength
from nightbench.records.kinds import Kind
from nightbench.records.reruns import Obstacle, Rerun, Verdict
from nightbench.records.runs import Point

# A case this much worse than in any earlier run is tried in its whole suite on its first night.
FAR_BEYOND = math.log(2)
# A later night may get past these, so they answer nothing.
PASSING_OBSTACLES = (Obstacle.OUT_OF_TIME, Obstacle.NO_BUILD, Obstacle.TAINTED)


@dataclass(frozen=True)
class Trial:
    span: tuple[Point, Point]
    in_suite: bool


def next_trial(finding: Finding) -> Trial | None:
    """Each span with its case alone and then, if that shows too little, as the night ran it."""
    if not (finding.is_watched or finding.state in (State.UNEXPLAINED, State.ENVIRONMENT)):
        return None
    spans, done = finding.investigation.spans, finding.investigation.reruns_done
    # A suite may refuse to run a case that it no longer has.
    is_gone = finding.failure.loss == Loss.VANISHED and not finding.series.is_test
    if finding.series.whole_suite or is_gone:
        conditions = [True]
    else:
        conditions = [False, True] if done >= len(spans) and _needs_its_suite(finding) else [False]
    trials = [Trial(span, in_suite) for in_suite in conditions for span in spans]
    return next(iter(trials[done:]), None)


def _needs_its_suite(finding: Finding) -> bool:
    """That costs far more, so it waits until the finding has lasted, unless that is far out."""
    rerun, change = finding.rerun, finding.change
    if not rerun or finding.returned:
        return False
    if finding.series.is_test:  # Then it is tried after the tests that ran before it.
        return finding.is_failing_test and rerun.tries > 0 and not rerun.failed[1]
    if finding.kind.is_failure:
        return (
            rerun.in_suite or _shows_nothing(finding, rerun)
        ) and finding.strength >= Strength.LARGE
    if change.size <= 0 or not rerun.bad:
        return False
    new_level, alone = change.scale.cost([change.levels[1], statistics.median(rerun.bad)])
    worst = change.scale.cost([*finding.chart.past, change.levels[0]]).max()
    is_worth_it = finding.strength >= Strength.CHANGE_POINT or new_level - worst >= FAR_BEYOND
    if not rerun.at_both:
        return rerun.in_suite or (is_worth_it and _shows_nothing(finding, rerun))
    # Before an email says that no commit caused it, or if the machine accounts for only a part.
    is_reported_next = finding.strength >= Strength.LARGE and finding.origin != Origin.NEW_SERIES
    return rerun.in_suite or is_reported_next or (is_worth_it and new_level - alone >= LARGE)


def _shows_nothing(finding: Finding, rerun: Rerun) -> bool:
    """A rerun that noise left unsettled counts too, if it saw under half of the change."""
    if rerun.obstacle != Obstacle.NOISE or not finding.change.size:
        return rerun.verdict == Verdict.NOT_REPRODUCED and not rerun.at_both
    # A few spikes can make the mean look like the change.
    good, bad = finding.change.scale.cost(
        [statistics.median(rerun.good), statistics.median(rerun.bad)]
    )
    share = min(rerun.size / finding.change.size, (bad - good) / finding.change.size)
    return bool(share < 0.5) and not rerun.at_both


def with_answer(finding: Finding, answer: Rerun) -> Finding:
    """The finding after one more trial."""
    if answer.verdict == Verdict.CONFIRMED:
        return after(finding.knowing(rerun=answer, stalled=0, explanation=None), Event.REPRODUCED)
    known, done = finding.rerun, finding.investigation.reruns_done
    if answer.obstacle in PASSING_OBSTACLES:
        says_more = not known or (
            known.obstacle in PASSING_OBSTACLES and len(answer.good) >= len(known.good)
        )
        return finding.knowing(rerun=answer) if says_more else finding
    # The first span says whether the good commit has it too. The others can only cast doubt.
    is_first = done % len(finding.investigation.spans) == 0
    casts_doubt = (
        answer.obstacle
        and known
        and _shows_nothing(finding, known)
        and not _shows_nothing(finding, answer)
    )
    if is_first or casts_doubt or answer.obstacle == Obstacle.CANNOT_RUN:
        finding = finding.knowing(rerun=answer if is_first else replace(answer, at_both=False))
    if answer.in_suite and answer.at_both:  # The packages may have been tried with it alone.
        finding = finding.knowing(package_search=None)
    finding = finding.knowing(reruns_done=done + 1, stalled=0)
    return after(finding, *_events(finding))


def _events(finding: Finding) -> list[Event]:
    """Only the last trial can clear the commits."""
    if next_trial(finding) or not (rerun := finding.rerun):
        return []
    if finding.kind.is_failure and _shows_nothing(finding, rerun):
        return [Event.NO_CHANGE if finding.failure.curves else Event.COMES_AND_GOES]
    is_the_edit = finding.origin == Origin.NEW_SERIES and (
        rerun.at_both or rerun.obstacle == Obstacle.EDITED
    )
    if is_the_edit:
        return [Event.NO_CHANGE]
    if not (finding.change.size or finding.kind.is_failure):  # Only a count has risen.
        return [] if may_blame_a_package(finding) else [Event.NO_CHANGE]
    if rerun.at_both:
        return [Event.AT_BOTH]
    # A remainder's spans leave out the culprit's, so their reruns cannot clear the whole range.
    is_cleared = finding.origin != Origin.REMAINDER and _shows_nothing(finding, rerun)
    return [Event.AT_NEITHER] * is_cleared


def may_blame_a_package(finding: Finding) -> bool:
    """Whether packages changed, and a rerun with their earlier versions could show it gone."""
    search = finding.investigation.package_search
    if not finding.context.packages or (search and search.finished):
        return False
    if finding.state == State.CONFIRMED:
        return search is not None
    # A package may have made a test flaky, if it then fails often enough to show that.
    rerun = finding.rerun
    is_frequent = rerun and rerun.tries and rerun.failed[1] >= max(rerun.tries * LEAST_RISE, 2)
    is_chance = finding.state == State.FLAKY and not is_frequent
    is_open = not (finding.is_over or finding.returned or is_chance)
    return (
        is_open
        and finding.origin != Origin.DRIFT
        and (finding.kind not in (Kind.FASTER, Kind.MISSING) or finding.series.is_test)
    )


def may_blame_a_requirement(finding: Finding) -> bool:
    """Whether its culprit changes packages too, which have not been tried by themselves."""
    bisection, is_open = finding.bisection, finding.state == State.CONFIRMED
    is_untried = bool(bisection and bisection.required and not bisection.packages)
    return is_untried and is_open and finding.kind != Kind.FASTER
