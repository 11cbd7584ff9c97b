"""The explain stage: say what a culprit has changed, and which of its lines did that."""

import itertools
import json
import logging
import time
from collections.abc import Iterator, Sequence
from contextlib import closing, suppress
from dataclasses import dataclass, field, replace

from nightbench.artifacts import (
    findings_path,
    read_findings,
    read_judgement,
    trace_path,
    write_findings,
)
from nightbench.checks.explanation.perfetto import trace_of
from nightbench.checks.explanation.profiles import explain, shows, with_files
from nightbench.checks.explanation.side import Side
from nightbench.checks.incidents.grouping import incident_kind
from nightbench.checks.investigation.lab import OutOfTime
from nightbench.checks.investigation.samples import Pairs
from nightbench.config.suites import TestsSuite
from nightbench.home import write_whole
from nightbench.records.environments import ENVIRONMENT_PIN
from nightbench.records.explanations import Cause, ChangedFile, Explanation, Statement
from nightbench.records.findings import Finding, Series
from nightbench.records.job import Checks
from nightbench.records.kinds import Kind
from nightbench.records.lines import Lines
from nightbench.records.metrics import Metric
from nightbench.records.packages import PACKAGES_PIN
from nightbench.records.programs import LOSS
from nightbench.records.reruns import Rerun, Verdict
from nightbench.records.results import Clock, Status
from nightbench.records.runs import Pins
from nightbench.records.testing import SANITIZER, TESTS_PIN
from nightbench.report import wording as say
from nightbench.report.explanation import lines
from nightbench.tasks.execution.edited_tests import Edits
from nightbench.tasks.execution.mirror import Mirror
from nightbench.tasks.execution.paired_runs import Sampler
from nightbench.tasks.execution.progress import PROGRESS
from nightbench.tasks.execution.runtime import digest
from nightbench.tasks.execution.suite_runner import SuiteRunner
from nightbench.tasks.execution.suites import kind_of
from nightbench.tasks.lines.finder import LineFinder
from nightbench.warehouse.result_file import ResultFile

log = logging.getLogger(__name__)

# More pairs are profiled only while their wall times are unlike the confirmed slowdown.
PAIRS, MOST_PAIRS = 2, 4
# A finding of these kinds has passed its checks, so its profiles skip them.
COSTS = (Kind.SLOWER, Kind.MEMORY)
PROFILED_KINDS = (*COSTS, Kind.INCORRECT, Kind.PRECISION)
INTERRUPTED = "the search was interrupted"


def explain_night(runner: SuiteRunner) -> None:
    """It raises nothing: without its file, the night goes on with the findings as they were."""
    home, night_id = runner.home, runner.night.night_id
    try:
        if not (path := findings_path(home, night_id, "explain", runner.worker)).exists():
            findings = read_findings(home, night_id, runner.worker)
            try:
                for step in _steps(runner, findings, read_judgement(home, night_id).findings):
                    findings = step
            except KeyboardInterrupt:
                write_findings(path, findings)
                raise
            write_findings(path, findings)
    except Exception:
        log.exception("The findings could not be explained")


def explained(runner: SuiteRunner, findings: Sequence[Finding]) -> list[Finding]:
    return [list(findings), *_steps(runner, findings)][-1]


def _steps(
    runner: SuiteRunner, findings: Sequence[Finding], earlier: Sequence[Finding] = ()
) -> Iterator[list[Finding]]:
    """The findings, as the worst of each cause, kind and clock gets its profiles and its lines.

    Those whose rerun is as it was `earlier` have had their turn.
    """
    explainer = Explainer(runner, runner.config.detection.explain_budget_s)
    done, old = {f.id: f for f in findings}, {f.id: f.rerun for f in earlier}
    causes: dict[str, list[Finding]] = {}
    profiled: dict[object, Finding] = {}
    for finding in sorted(say.worst_first(findings), key=lambda f: list(Kind).index(f.kind)):
        rerun = finding.rerun
        is_new = finding.verdict == Verdict.CONFIRMED and rerun != old.get(finding.id)
        if not (is_new and rerun and rerun.span) or finding.kind == Kind.FASTER:
            continue
        cause = str((incident_kind(finding), rerun.span))
        clock = finding.series.clock if finding.kind == Kind.SLOWER else None
        if (key := (cause, finding.kind, clock, finding.metric == Metric.COMPILE)) not in profiled:
            explanation = explainer.explain(*rerun.span, *finding.key, finding.kind, rerun)
            profiled[key] = done[finding.id] = finding.knowing(explanation=explanation)
            yield list(done.values())
        if finding.culprit and not finding.guilty_requirements:
            causes.setdefault(cause, []).append(done[finding.id])
    finder = LineFinder(runner, runner.config.detection.lines_budget_s, checker=runner)
    for alike in causes.values():
        # Both clocks have the same lines, and the device's is the steadier.
        lead, *others = sorted(alike, key=lambda f: (not f.explanation, f.series.clock != "device"))
        why = lead.explanation or Explanation()
        done[lead.id] = lead.knowing(explanation=replace(why, lines=Lines(note=INTERRUPTED)))
        yield list(done.values())
        found = finder.lines(lead, runner.night.pins, others)
        done[lead.id] = lead.knowing(explanation=replace(why, lines=found))
        yield list(done.values())
    for finding in (done[each.id] for each in profiled.values()):
        told = lines(finding.explanation or Explanation(), say.unit_of(finding))
        for line in "\n".join(told).splitlines():
            log.info("  %s", line)


@dataclass
class Explainer:
    """Explains series within one time budget. A case's clocks and metrics share its profiles."""

    runner: SuiteRunner
    budget_s: float
    _started: float = field(default_factory=time.monotonic)
    _sides: dict[object, tuple[Side, Side]] = field(default_factory=dict)

    def explain(
        self,
        good: Pins,
        bad: Pins,
        series: Series,
        metric: Metric,
        kind: Kind,
        rerun: Rerun | None = None,
    ) -> Explanation:
        """A profile that fails leaves a note, beside the changed files.

        `rerun` is what confirmed the change, if anything did.
        """
        on_host = kind == Kind.SLOWER and series.clock == "wall" and metric == Metric.VALUE
        ratio = rerun.ratio if rerun and on_host else None
        explanation = Explanation()
        sides: Sequence[Side] = ()
        profiles = kind_of(self.runner.config.suites[series.suite]).profiles
        if series.is_test and self.budget_s:
            with suppress(OutOfTime):
                explanation = Explanation(
                    statements=tuple(self.of_test(good, bad, series, kind, rerun))
                )
        elif (
            profiles
            and not (series.whole_suite or series.case == LOSS)
            and kind in PROFILED_KINDS
            and metric != Metric.COMPILE
            and self.budget_s
        ):
            try:
                sides = self.sides(good, bad, series, kind, ratio, bool(rerun and rerun.in_suite))
                if kind.is_failure and not sides[1].wrong:
                    explanation = Explanation(note="its result was right in the profiled process")
                else:
                    explanation = self.compare(good, bad, series, metric, sides)
            except OutOfTime:
                explanation = Explanation(note="the time budget for explaining ran out")
            except Exception as error:
                log.exception("%s could not be profiled", series.case)
                explanation = Explanation(note=f"profiling failed with {type(error).__name__}")
        return with_files(explanation, self.files(good, bad), *sides)

    def of_test(
        self, good: Pins, bad: Pins, series: Series, kind: Kind, rerun: Rerun | None
    ) -> Iterator[Statement]:
        """What compute-sanitizer finds in a failure, or whether an edit lets a loss pass."""
        config, runner = self.runner.config, replace(self.runner, fresh=True)
        suite = config.suites[series.suite]
        if not isinstance(suite, TestsSuite) or suite.command:
            return
        company = rerun.company if rerun else ()
        wanted = [series, *(replace(series, case=name, recorded=()) for name in company)]
        old, new = (pins.get(suite.repository_name) for pins in (good, bad))
        with closing(Sampler(runner, series.suite, self._started + self.budget_s)) as sampler:
            if kind == Kind.PRECISION and old and new and not suite.ref:
                mirror = Mirror.of(config, runner.home, suite.repository_name)
                if Edits(mirror, old, new).has_changed(series.case):
                    result = sampler.sample({**bad, TESTS_PIN: old}, wanted).results.get(series)
                    if result and result.status == Status.INCORRECT:
                        text = "the commit loosens the test too, which fails as it was before"
                        yield Statement(cause=Cause.TOLERANCE, text=text)
            elif kind in (Kind.INCORRECT, Kind.ERROR, Kind.FLAKY):
                files: list[ResultFile] = []
                sampler.profile, sampler.on_results = True, files.append
                sampler.sample(bad, wanted)
                if report := files[-1].header.environment.get(SANITIZER) if files else "":
                    yield Statement(cause=Cause.SANITIZER, text=f"{SANITIZER} reports: {report}")

    def sides(
        self, good: Pins, bad: Pins, series: Series, kind: Kind, ratio: float | None, whole: bool
    ) -> tuple[Side, Side]:
        """`ratio` is the slowdown that their wall times should show, alone or in the suite."""
        pairs = 1 if kind.is_failure else PAIRS
        checks = Checks.NONE if kind in COSTS else Checks.ALL
        key = str((good, bad, series.suite, series.case, series.backend, series.cache, checks))
        if key not in self._sides:
            on_gpu = self.runner.config.workers[self.runner.worker].device == "cuda"
            clocks: list[Clock] = ["wall", "device"] if on_gpu else ["wall"]
            wanted = [replace(series, clock=clock) for clock in clocks]
            runner, deadline = replace(self.runner, fresh=True), self._started + self.budget_s
            sampler = Sampler(runner, series.suite, deadline)
            with closing(sampler), PROGRESS.step(f"profiling {series.case} before and after"):
                sampler.profile, sampler.recheck = True, checks
                sampler.trust(good, bad)
                with sampler.gpu_for(good, bad):
                    alternating = sampler.alternate(good, bad, wanted, whole, likely=pairs)
                    taken = list(itertools.islice(alternating, pairs))
                    with suppress(OutOfTime):
                        while ratio and len(taken) < MOST_PAIRS:
                            if shows(*_sides_of(series, taken), ratio):
                                break
                            taken.append(next(alternating))
            self._sides[key] = _sides_of(series, taken)
        return self._sides[key]

    def compare(
        self, good: Pins, bad: Pins, series: Series, metric: Metric, sides: Sequence[Side]
    ) -> Explanation:
        of_package = any(good.get(pin) != bad.get(pin) for pin in (PACKAGES_PIN, ENVIRONMENT_PIN))
        explanation = explain(sides[0], sides[1], series.clock, metric, of_package)
        if explanation.before is None:
            return explanation
        name = digest(good, bad, series.suite, series.case, series.backend, series.cache)
        traces = f"{self.runner.night.night_id}.{self.runner.worker}/{name}"
        for which, side in zip(("before", "after"), sides, strict=True):
            path = trace_path(self.runner.home, traces, which)
            write_whole(path, json.dumps(trace_of(side)).encode())
        return replace(explanation, traces=traces)

    def files(self, good: Pins, bad: Pins) -> list[ChangedFile]:
        config, home = self.runner.config, self.runner.home
        return [
            file
            for name in self.runner.night.pins
            if good[name] != bad[name]
            for file in Mirror.of(config, home, name).changed_files(good[name], bad[name])
        ]


def _sides_of(series: Series, pairs: Pairs) -> tuple[Side, Side]:
    old, new = (
        Side(
            [
                result
                for pair in pairs
                for result in pair[n].results.values()
                if (result.case, result.backend) == (series.case, series.backend)
                and (result.clock == "wall" or result.cache == series.cache)
            ]
        )
        for n in (0, 1)
    )
    return old, new
