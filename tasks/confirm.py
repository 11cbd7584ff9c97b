"""Confirmation: the suspect cases again, at the last good commit and the suspect one, in turn."""

import logging
import math
import time
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace

import numpy as np

from nightbench.artifacts import findings_path, read_findings, write_findings
from nightbench.checks.history.changepoint.noise import logs
from nightbench.checks.investigation.paired import ANALYSES, rules_out
from nightbench.checks.investigation.samples import (
    INTERMITTENT_PAIRS,
    STATUS_PAIRS,
    Pairs,
    Sample,
    paired_test,
    same_version,
)
from nightbench.records import NightbenchError
from nightbench.records.findings import Finding, Loss, Point
from nightbench.records.job import Checks
from nightbench.records.kinds import Kind
from nightbench.records.metrics import Metric
from nightbench.records.reruns import Rerun, Verdict
from nightbench.records.runs import MAIN, Pins
from nightbench.report import wording as say
from nightbench.tasks.execution.mirror import Mirror
from nightbench.tasks.execution.paired_runs import OutOfTime, Sampler
from nightbench.tasks.execution.suite_runner import SuiteRunner

log = logging.getLogger(__name__)

OUT_OF_TIME = "the time budget for reruns ran out"
SAME_COMMITS = "both runs measured the same commits"
ALL_TAINTED = "no untainted value came from both commits"
TOO_NOISY = "the measurements were too noisy to tell"


def confirm_night(runner: SuiteRunner) -> None:
    home, night_id = runner.home, runner.night.night_id
    if not (path := findings_path(home, night_id, "confirm", runner.worker)).exists():
        findings = read_findings(home, night_id, runner.worker)
        write_findings(path, confirm(runner, findings, runner.config.detection.confirm_budget_s))


def confirm(runner: SuiteRunner, findings: Sequence[Finding], budget_s: float) -> list[Finding]:
    """The findings, each with its rerun where it can have one."""
    deadline = time.monotonic() + budget_s
    done = confirm_by(runner, findings, deadline)
    # A spike just before a step, or a lucky run just after, puts its start at an innocent commit.
    confirmed = [f for f in done if f.verdict == Verdict.CONFIRMED and not f.is_over]
    cleared = [n for n, each in enumerate(done) if _needs_wider_ends(each, confirmed)]
    widened = [done[n].to_test(done[n].investigation.bracket) for n in cleared]
    wider = confirm_by(runner, widened, deadline)
    for n, finding in zip(cleared, wider, strict=True):
        if finding.verdict == Verdict.CONFIRMED:
            done[n] = finding
    # Among many suspects, one will pass the test by chance. It will rarely do so twice.
    narrow = [n for n, each in enumerate(done) if _is_narrowly_confirmed(each)]
    for n, again in zip(
        narrow, confirm_by(runner, [done[n] for n in narrow], deadline), strict=True
    ):
        first, second = (f.rerun.ratio if f.rerun else None for f in (done[n], again))
        if first and second and math.log(second) / math.log(first) < 0.5:
            done[n] = again
    return done


def _needs_wider_ends(finding: Finding, confirmed: Sequence[Finding]) -> bool:
    bracket, rerun = finding.investigation.bracket, finding.rerun
    if not (bracket and rerun) or rerun.verdict == Verdict.CONFIRMED:
        return False
    alike = (f for f in confirmed if (f.kind, f.key) == (finding.kind, finding.key))
    if any(other.runs <= finding.runs + 1 for other in alike):
        return False  # That one began between the wider ends, which would only find it again.
    cleared = rerun.verdict == Verdict.NOT_REPRODUCED or (
        rerun.at_both and not finding.kind.is_failure
    )
    return cleared and [end.pins for end in bracket] != [end.pins for end in finding.ends]


def _is_narrowly_confirmed(finding: Finding) -> bool:
    """Whether the rerun's interval reaches below half of what history, or the rerun itself, saw."""
    rerun = finding.rerun
    if not (rerun and rerun.verdict == Verdict.CONFIRMED and rerun.ratio and rerun.interval):
        return False
    size = max(abs(math.log(rerun.ratio)), finding.change.log_size)
    return min(abs(math.log(end)) for end in rerun.interval) < size / 2


def confirm_by(runner: SuiteRunner, findings: Sequence[Finding], deadline: float) -> list[Finding]:
    done, runner = list(findings), replace(runner, fresh=True)
    for (suite, good, bad, _), places in by_commits(runner, findings).items():
        group = [findings[n] for n in places]
        # No commit is to blame then, and only a change that has lasted can be reported.
        if good == bad and all(not f.kind.is_failure and f.runs < 2 for f in group):
            reruns = [Rerun(verdict=Verdict.NOT_REPRODUCED, note=SAME_COMMITS)] * len(group)
        else:
            log.info("Measuring %d series of %s again, at both commits", len(group), suite)
            sampler = sampler_for(runner, group, deadline)
            sampler.trust(dict(good), dict(bad))
            reruns = rerun(sampler, dict(good), dict(bad), group)
        for n, answer in zip(places, reruns, strict=True):
            done[n] = findings[n].with_rerun(answer)
        for line in say.at_most([_verdict_line(done[n]) for n in places]):
            log.info("  %s", line)
    return done


def _verdict_line(finding: Finding) -> str:
    rerun = finding.rerun
    assert rerun
    details = ", ".join(filter(None, [say.summarised(rerun)[2] if rerun.ratio else "", rerun.note]))
    label = say.label(finding.series, finding.metric)
    return f"{label}: {finding.verdict}" + (f" ({details})" if details else "")


def sampler_for(runner: SuiteRunner, group: Sequence[Finding], deadline: float) -> Sampler:
    """For one of the groups that `by_commits` makes."""
    sampler = Sampler(runner, group[0].series.suite, deadline, group[0].metric == Metric.COMPILE)
    if any(f.kind.is_failure or f.metric == Metric.ERROR_RATIO for f in group):
        sampler.recheck = Checks.ALL
    return sampler


def round_of(finding: Finding) -> int:
    """The order of reruns, whose budget may run out. Each round has processes of its own."""
    if finding.metric == Metric.COMPILE:
        return 2
    return int(finding.change.by_count or finding.is_over or finding.kind == Kind.FASTER)


# A suite, the pins of both ends, and the round.
Ends = tuple[str, tuple[tuple[str, str], ...], tuple[tuple[str, str], ...], int]


def by_commits(runner: SuiteRunner, findings: Sequence[Finding]) -> dict[Ends, list[int]]:
    """The places of the findings that a rerun can test, by suite and both ends. Worst first."""
    groups = defaultdict(list)
    pins: dict[str, Pins | None] = {}

    def urgency(n: int) -> tuple[float, ...]:
        kind, change = findings[n].kind, findings[n].change
        costly = kind == Kind.MISSING  # it may need the whole suite
        severity = not kind.is_failure, list(Kind).index(kind), -change.log_size
        return round_of(findings[n]), change.by_count, costly, *severity

    for n in sorted((n for n, each in enumerate(findings) if each.needs_rerun), key=urgency):
        finding = findings[n]
        ends = finding.ends
        pins |= {end.run_id: _pins(runner, end) for end in ends if end.run_id not in pins}
        good, bad = (pins[end.run_id] for end in ends)
        if good and bad and finding.series.suite in runner.config.suites:
            ours = finding.series.suite, tuple(good.items()), tuple(bad.items()), round_of(finding)
            groups[ours].append(n)
    return groups


def _pins(runner: SuiteRunner, point: Point) -> Pins | None:
    """An imported run has a commit at best. Tonight's pins stand in for the rest."""
    if not point.commit_sha or not runner.night.pins:
        return None
    theirs = {MAIN: point.commit_sha, **point.pins}
    pins = {}
    for name, tonights in runner.night.pins.items():
        mirror, sha = Mirror.of(runner.config, runner.home, name), theirs.get(name, tonights)
        with suppress(NightbenchError):
            mirror.require(sha)
        if not (known := mirror.known([sha])):
            return None
        pins[name] = known[sha]
    return pins


def rerun(
    sampler: Sampler, good: Pins, bad: Pins, findings: Sequence[Finding], same_cases: bool = False
) -> list[Rerun]:
    """One answer for each finding. An inconclusive one says what limited it.

    A case is dropped once it has its answer. That can move the times of the others in its process,
    which `same_cases` prevents.
    """
    pairs: list[tuple[Sample, Sample]] = []
    answers: dict[int, Rerun] = {}
    wanted = {finding.series for finding in findings}

    def answer(finding: Finding) -> Rerun:
        if finding.kind.is_failure:
            return _status_verdict(finding, pairs)
        found = _metric_verdict(sampler, finding, pairs, len(findings))
        if good == bad and found.ratio:
            return replace(found, verdict=Verdict.NOT_REPRODUCED, note=SAME_COMMITS)
        return found

    def is_final(finding: Finding, found: Rerun) -> bool:
        limit = _status_pairs(finding) if finding.kind.is_failure else ANALYSES[-1]
        hopeless = not finding.kind.is_failure and len(pairs) >= ANALYSES[0] and not found.good
        return found.verdict != Verdict.INCONCLUSIVE or len(pairs) >= limit or hopeless

    note = OUT_OF_TIME
    with suppress(OutOfTime), sampler.gpu_for(good, bad):
        for pair in sampler.alternate(good, bad, wanted, needs_whole_suite(findings)):
            pairs.append(pair)
            if not pair[0].built:
                note = "the last good commit does not build now"
                break
            for n, finding in enumerate(findings):
                if n not in answers and is_final(finding, found := answer(finding)):
                    answers[n] = found
            if len(answers) == len(findings):
                break
            if not same_cases:
                wanted &= {each.series for n, each in enumerate(findings) if n not in answers}
    return [answers.get(n) or replace(answer(f), note=note) for n, f in enumerate(findings)]


def needs_whole_suite(findings: Sequence[Finding]) -> bool:
    """A suite may refuse to run a case that it no longer has."""
    return any(finding.failure.loss == Loss.VANISHED for finding in findings)


def _metric_verdict(sampler: Sampler, finding: Finding, pairs: Pairs, tested: int) -> Rerun:
    found = paired_test(
        same_version(pairs, finding.series) if finding.change.no_baseline else pairs,
        *finding.key,
        threshold=sampler.runner.config.detection.threshold(*finding.key),
        tested=tested,
        sign=-1 if finding.change.bigger_is_better != (finding.kind == Kind.FASTER) else 1,
        # A change that history saw only in the plain time has moved the control as well.
        control=bool(finding.change.control_us)
        or finding.change.by_count
        or (finding.metric.spec.timed and any(old.has_fixed_control for old, _ in pairs)),
    )
    if not found.good:
        return replace(found, note=ALL_TAINTED)
    found = _with_levels(finding, found)
    # What is over, or is good news, is not worth the search for a smaller change.
    is_last = len(pairs) >= ANALYSES[-1] or finding.is_over or finding.kind == Kind.FASTER
    if is_last and rules_out(found, finding.change.size):
        note = "it rules out a change of even half that size"
        return replace(found, verdict=Verdict.NOT_REPRODUCED, note=note)
    return replace(found, note=TOO_NOISY) if found.verdict == Verdict.INCONCLUSIVE else found


def _with_levels(finding: Finding, found: Rerun) -> Rerun:
    """Says whether both commits now lie at the finding's new level."""
    if not (finding.change.size and found.ratio):
        return found
    usual = finding.change.control_us
    scale = usual / found.control_us if usual and found.control_us else 1
    old, new = np.log(finding.change.levels) - np.log(scale)
    good, bad = ((side - old) / (new - old) for side in logs(found.good, found.bad))
    # Nearly all, since a series with two levels has some processes at each.
    return replace(found, at_both=bool(np.quantile([good, bad], 0.1) > 0.5))


def _status_pairs(finding: Finding) -> int:
    return INTERMITTENT_PAIRS if finding.failure.intermittent else STATUS_PAIRS


def _status_verdict(finding: Finding, pairs: Pairs) -> Rerun:
    old, new = ([pair[side].shows(finding) for pair in pairs] for side in (0, 1))
    if False in new:
        note = f"it passed {new.count(False)} of {len(new)} times at the same commit"
        return Rerun(verdict=Verdict.NOT_REPRODUCED, note=note)
    if True in old and False in old:
        note = "it both passed and failed at the last good commit"
        return Rerun(verdict=Verdict.NOT_REPRODUCED, note=note)
    if old.count(False) == new.count(True) == _status_pairs(finding):
        return Rerun(verdict=Verdict.CONFIRMED)
    if True in old:
        note = "the last good commit fails now too"
        return Rerun(verdict=Verdict.INCONCLUSIVE, at_both=True, note=note)
    return Rerun(verdict=Verdict.INCONCLUSIVE, note="another failure hides it")
