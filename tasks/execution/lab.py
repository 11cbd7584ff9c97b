"""A worker as the planner's lab: git, uv and the GPU answer its requests, within a time budget."""

import logging
import time
from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager, suppress
from dataclasses import replace
from functools import partial
from pathlib import PurePosixPath

from nightbench.checks.investigation.lab import Upgrade
from nightbench.checks.investigation.planner import Planner, has_work
from nightbench.config import Suite
from nightbench.config.suites import TestsSuite
from nightbench.records import NightbenchError
from nightbench.records.findings import Finding, Series
from nightbench.records.job import Checks
from nightbench.records.metrics import Metric
from nightbench.records.packages import PACKAGES_PIN, version_changes
from nightbench.records.plans import Portion
from nightbench.records.reruns import Span
from nightbench.records.results import Status
from nightbench.records.runs import MAIN, Cause, Commit, Pins, Point
from nightbench.records.testing import CANNOT_IMPORT, TESTS_PIN, file_of, is_test_file
from nightbench.report import wording as say
from nightbench.tasks.execution.edited_tests import Edits
from nightbench.tasks.execution.mirror import Mirror
from nightbench.tasks.execution.packages import Unavailable
from nightbench.tasks.execution.packages.stack import Stack
from nightbench.tasks.execution.packages.steps import Steps
from nightbench.tasks.execution.paired_runs import HANG_FACTOR, LEAST_HANG_S, Sampler
from nightbench.tasks.execution.progress import PROGRESS
from nightbench.tasks.execution.suite_runner import SuiteRunner
from nightbench.warehouse.result_file import RESULTS_NAME, read_results

log = logging.getLogger(__name__)

# The name of the reruns in the progress, and the processes that they usually take for one suite.
RERUNS, USUAL_PROCESSES = "reruns", 12
MOST_TOLD = 10


def planner_on(runner: SuiteRunner, findings: Sequence[Finding], budget_s: float) -> Planner:
    PROGRESS.expect(RERUNS, min(_usual_s(runner, findings), budget_s))
    log_progress = partial(_log_progress, Counter[str]())
    return Planner(WorkerLab(runner, budget_s), runner.config.detection, findings, log_progress)


def _usual_s(runner: SuiteRunner, findings: Sequence[Finding]) -> float:
    due = {(each.series.suite, each.series.case) for each in findings if has_work(each)}
    seconds = 0.0
    for suite, cases in Counter(suite for suite, _ in due).items():
        work = runner.night.plan.work(runner.worker, suite)
        share = min(cases / (work.cases or 1), 1)
        seconds += work.startup_s + share * (work.seconds - work.startup_s)
    return USUAL_PROCESSES * seconds


def _log_progress(told: Counter[str], batch: Sequence[Finding]) -> None:
    """`told` counts the findings of each culprit, which may have thousands."""
    findings = []
    for each in batch:
        told[sha := each.culprit.sha if each.culprit else ""] += 1
        if not sha or told[sha] <= MOST_TOLD:
            findings.append(each)
    probes = [
        f"Tried {say.short(probe.commit.sha)} for {each.series.case}: {probe.verdict}"
        for each in findings
        for probe in (each.bisection.probes if each.bisection else ())
    ]
    for line in (*probes, *say.at_most([say.progress(each) for each in findings])):
        log.info("  %s", line)


def _is_pinned(suite: Suite) -> bool:
    """Whether no rerun can choose its tests, since a `ref` or a command does."""
    return not isinstance(suite, TestsSuite) or bool(suite.ref or suite.command)


class WorkerLab:
    def __init__(self, runner: SuiteRunner, budget_s: float) -> None:
        self.runner, self.deadline = replace(runner, fresh=True), time.monotonic() + budget_s

    def _mirror(self, repository: str) -> Mirror:
        return Mirror.of(self.runner.config, self.runner.home, repository)

    def pins(self, finding: Finding, point: Point) -> Pins | None:
        """An imported run has a commit at best. Tonight's pins stand in for the rest."""
        tonights = self.runner.night.pins
        if finding.series.suite not in self.runner.config.suites or (
            tonights and not point.commit_sha
        ):
            return None
        theirs = {
            **tonights,
            **({MAIN: point.commit_sha} if point.commit_sha else {}),
            **point.pins,
        }
        suite = self.runner.config.suites[finding.series.suite]
        is_change = finding.series.is_test and not (finding.kind.is_failure or _is_pinned(suite))
        if is_change and (sha := finding.first_bad.pins.get(suite.repository_name)):
            theirs.setdefault(TESTS_PIN, sha)  # An edit of the test must not pass for the change.
        known_pins = (*tonights, PACKAGES_PIN, TESTS_PIN)
        pins = {name: sha for name, sha in theirs.items() if name in known_pins}
        for name in tonights:
            with suppress(NightbenchError):
                self._mirror(name).require(pins[name])
            if not (known := self._mirror(name).known([pins[name]])):
                return None
            pins[name] = known[pins[name]]
        return pins

    @contextmanager
    def sampler(self, findings: Sequence[Finding]) -> Iterator[Sampler]:
        first, failures = findings[0], [each for each in findings if each.kind.is_failure]
        log.info("Measuring %d series of %s again", len(findings), first.series.suite)
        causes = {Cause.of(f.failure.detail) if f.series.whole_suite else None for f in findings}
        sampler = Sampler(
            self.runner,
            first.series.suite,
            self.deadline,
            times_compilation=first.metric == Metric.COMPILE,
            only_builds=causes == {Cause.BUILD},
            expects_a_hang=Cause.TIMEOUT in causes,
            may_use_own_benchmarks=not failures,
            like=first.first_bad.run_id,
        )
        if failures or any(each.metric == Metric.ERROR_RATIO for each in findings):
            sampler.recheck = Checks.ALL
        is_of_tests = isinstance(self.runner.config.suites[first.series.suite], TestsSuite)
        if is_of_tests and all(f": {CANNOT_IMPORT} " in f.failure.detail[:30] for f in findings):
            sampler.portion = Portion(only_lists=True)
        hanging = [f.failure for f in findings if Cause.of(f.failure.detail) == Cause.TIMEOUT]
        if hanging and all(longest := [each.failure.longest_us or 0 for each in findings]):
            sampler.case_timeout_s = max(HANG_FACTOR * max(longest) / 1e6, LEAST_HANG_S)
        sampler.trust(*(point.pins for point in (first.last_good, first.first_bad) if point))

        def doing() -> str:
            return f"rerunning {len(findings)} series of {first.series.suite}, run {sampler.runs}"

        with closing(sampler), PROGRESS.step(doing):
            yield sampler

    def between(self, repository: str, good: str, bad: str) -> Mapping[str, Sequence[str]]:
        return self._mirror(repository).between(good, bad)

    def commits(self, repository: str, shas: Sequence[str]) -> list[Commit]:
        return list(self._mirror(repository).commits(shas).values())

    def ancestors(self, repository: str, sha: str, most: int) -> list[str]:
        listing = ("rev-list", "--first-parent", "--skip=1", f"--max-count={most}", sha)
        return self._mirror(repository).git(*listing).split()

    def edits_test(self, series: Series, repository: str, good: str, bad: str) -> bool:
        suite = self.runner.config.suites[series.suite]
        is_ours = repository == suite.repository_name and not _is_pinned(suite)
        is_movable = is_ours and is_test_file(PurePosixPath(file_of(series.case)))
        return is_movable and Edits(self._mirror(repository), good, bad).has_changed(series.case)

    def order(self, finding: Finding) -> list[str]:
        with suppress(OSError):  # It was imported, pruned, or measured elsewhere.
            run_id = (finding.detected or finding.first_bad).run_id
            night_id = (finding.detected or finding.first_bad).night_id
            if night_id and finding.worker:  # The point may name another shard's run.
                run_id = f"{night_id}.{finding.worker}.{finding.series.suite}"
            found = read_results(self.runner.home.runs / run_id / RESULTS_NAME)
            return [each.case for each in found.results if each.status != Status.UNSUPPORTED]
        return []

    def touching(self, repository: str, sha: str, later: str) -> Collection[str]:
        mirror = self._mirror(repository)
        diff = ("diff-tree", "-r", "-m", "-z", "--name-only", "--no-commit-id", sha)
        files = [file for file in mirror.git(*diff).split("\0") if file and "\n" not in file]
        paths = "".join(f":(literal){file}\n" for file in files)
        listing = ("rev-list", "--full-history", "--stdin")
        return set(mirror.git(*listing, stdin=f"{later}\n^{sha}\n--\n{paths}").split())

    def _steps(self, suite: str, pins: Pins) -> Steps:
        def with_pin(pin: str) -> Stack:
            return self.runner.packages(suite, {**pins, PACKAGES_PIN: pin})

        return Steps(with_pin, self.deadline)

    def required(self, suite: str, span: Span) -> Upgrade:
        try:
            old, new = (self.runner.packages(suite, pins).inventory.versions for pins in span)
        except Unavailable:
            return ()
        return version_changes(old, new)

    def upgrades(self, suite: str, pins: Pins, changes: Upgrade) -> tuple[list[Upgrade], str]:
        log.info("Trying %s as before", say.plural(len(changes), "changed package"))
        try:
            return self._steps(suite, pins).to_undo(changes)
        except Unavailable as error:
            return [], str(error)

    def releases(self, suite: str, pins: Pins, upgrade: Upgrade) -> Sequence[Mapping[str, str]]:
        if found := self._steps(suite, pins).releases(upgrade):
            between = say.listed_packages(upgrade, 2)
            log.info("Searching the %s from %s", say.plural(len(found), "release"), between)
        return found
