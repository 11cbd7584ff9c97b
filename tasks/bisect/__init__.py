"""Bisection: from a confirmed finding to its commit, or to the range that holds it."""

import logging
import time
from collections.abc import Sequence
from contextlib import closing
from dataclasses import replace

from nightbench.artifacts import findings_path, read_findings, write_findings
from nightbench.records.findings import Finding
from nightbench.records.reruns import Verdict
from nightbench.report import wording as say
from nightbench.tasks.bisect.commits import CommitSearch
from nightbench.tasks.bisect.packages import search_packages
from nightbench.tasks.confirm import by_commits, confirm_by, sampler_for
from nightbench.tasks.execution.suite_runner import SuiteRunner

log = logging.getLogger(__name__)


def bisect_night(runner: SuiteRunner) -> None:
    home, night_id = runner.home, runner.night.night_id
    if not (path := findings_path(home, night_id, "bisect", runner.worker)).exists():
        findings = read_findings(home, night_id, runner.worker)
        write_findings(path, bisect(runner, findings, runner.config.detection.bisect_budget_s))


def bisect(runner: SuiteRunner, findings: Sequence[Finding], budget_s: float) -> list[Finding]:
    """The findings, each confirmed one with its bisection. A drift has no one commit.

    Where a culprit accounts for only part of a change, findings for the rest come after them.
    What no commit caused is then tried with the earlier versions of any packages that changed.
    """
    runner, deadline = replace(runner, fresh=True), time.monotonic() + budget_s
    return search_packages(runner, _bisect_by(runner, findings, deadline), deadline)


def _bisect_by(runner: SuiteRunner, findings: Sequence[Finding], deadline: float) -> list[Finding]:
    done, remainders = list(findings), []
    confirmed = [
        n
        for n, each in enumerate(findings)
        if each.verdict == Verdict.CONFIRMED and not each.change.drift
    ]
    for (suite, good, bad, _), places in by_commits(
        runner, [findings[n] for n in confirmed]
    ).items():
        if good != bad:
            group = [findings[confirmed[n]] for n in places]
            log.info("Bisecting %d series of %s", len(group), suite)
            with closing(sampler_for(runner, group, deadline)) as sampler:
                search = CommitSearch(sampler, dict(good), dict(bad), group)
                for n, finding in zip(places, search.bisected(), strict=True):
                    done[confirmed[n]] = finding
            remainders += search.remainders
            for line in say.at_most([_culprit_line(done[confirmed[n]]) for n in places]):
                log.info("%s", line)
    remainders = [
        f for f in confirm_by(runner, remainders, deadline) if f.verdict == Verdict.CONFIRMED
    ]
    return done + (_bisect_by(runner, remainders, deadline) if remainders else [])


def _culprit_line(finding: Finding) -> str:
    assert finding.bisection
    if culprit := finding.culprit:
        return f"Culprit of {say.brief(finding)}: {say.short(culprit.sha)} {culprit.subject}"
    left = say.plural(len(finding.bisection.suspects), "suspect")
    return f"No one culprit of {say.brief(finding)}, and {left}: {finding.bisection.note}"
