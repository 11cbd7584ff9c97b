"""Two commits against each other, on one GPU and with no history: for a pull request."""

import logging
import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from nightbench.checks.planning import choice
from nightbench.checks.planning.order import Candidate
from nightbench.config import Config
from nightbench.home import Home, load_readable, save
from nightbench.records import FORMAT_VERSION
from nightbench.records.comparison import WORSE, Comparison, Row, SuiteFailure, Touched
from nightbench.records.kinds import Kind
from nightbench.records.plans import KnownSuite, Omission, Preview
from nightbench.records.reruns import Obstacle
from nightbench.records.runs import Pins
from nightbench.report.explanation import by_cause
from nightbench.tasks.commands.ends import Ends, Pinned, pinned
from nightbench.tasks.commands.paired_suite import PairedSuite, measure
from nightbench.tasks.commands.preview import steps
from nightbench.tasks.execution.packages import Unavailable, notes
from nightbench.tasks.execution.progress import PROGRESS
from nightbench.tasks.execution.runtime import digest
from nightbench.tasks.execution.suite_runner import SuiteRunner
from nightbench.tasks.explain import Explainer
from nightbench.tasks.lines.finder import LineFinder
from nightbench.tasks.planning.omissions import as_shown
from nightbench.tasks.planning.pairs import PROCESSES, PairPlanner
from nightbench.tasks.planning.survey import with_run

log = logging.getLogger(__name__)

# So many of the worst rows are explained.
MAX_EXPLAINED = 3


@dataclass(frozen=True)
class _Kept:
    """What an interrupted comparison leaves for the same command."""

    rows: Sequence[Row]
    suites: Sequence[KnownSuite]
    format_version: int = FORMAT_VERSION


def compare(
    config: Config,
    home: Home,
    named: Ends,
    budget_s: float | None,
    touched_first: bool = False,
    with_lines: bool = False,
) -> Comparison:
    """The default budget is the config's. After Ctrl-C it gives what it has, as `interrupted`."""
    with pinned(config, home, named) as ends:
        packages = _about_packages(
            ends.runner, config.suites_of(ends.runner.worker), ends.a, ends.b
        )
        rounds = _Rounds(ends, _budget_s(config, budget_s), touched_first)
        try:
            if touched_first or budget_s is not None:
                rounds.planner.list_cases()
            rounds.run()
            found = rounds.comparison(Omission.BUDGET)
            with PROGRESS.step("explaining"):
                rows = _with_explanations(ends.runner, ends.a, ends.b, list(found.rows))
                rows = _with_lines(ends, rows) if with_lines else rows
            found = replace(found, rows=tuple(rows))
            rounds.kept_path.unlink(missing_ok=True)
        except KeyboardInterrupt:
            found = replace(rounds.comparison(Omission.INTERRUPTION), interrupted=True)
            rounds.keep()
        return replace(found, packages=packages, only_in_a=ends.only_in_a())


def preview(config: Config, home: Home, named: Ends, budget_s: float | None) -> Preview:
    with pinned(config, home, named) as ends:
        night, due = ends.runner.night, PairPlanner(ends.runner, ends.a, ends.b, False).due()
        chosen = choice.within(due, _budget_s(config, budget_s) / PROCESSES)
        commits = [each.sha for each in (ends.sides.a, ends.sides.b) if each]
        left_out = choice.left_out_of(choice.without(due, chosen), Omission.BUDGET)
        return Preview(
            steps=tuple(steps(home, night, choice.works_of(chosen), commits, PROCESSES)),
            left_out=tuple(as_shown(home, night, left_out)),
        )


def _budget_s(config: Config, given: float | None) -> float:
    return config.detection.confirm_budget_s if given is None else given


class _Rounds:
    """Each takes the cases that the planner puts first, and measures them to their verdicts."""

    def __init__(self, ends: Pinned, budget_s: float, touched_first: bool) -> None:
        self._ends, self._touched_first = ends, touched_first
        self._deadline = time.monotonic() + budget_s
        self.planner = PairPlanner(runner := ends.runner, ends.a, ends.b, touched_first)
        self._measured: list[PairedSuite] = []
        suites = [runner.fingerprint(name) for name in runner.config.suites]
        key = digest(ends.a, ends.b, runner.config.digest, suites)
        self.kept_path: Path = runner.home.cache / "comparisons" / key / "kept.json"
        self._earlier: list[Row] = []
        for kept in load_readable(filter(Path.exists, [self.kept_path]), _Kept):
            log.info(
                "Going on from the interrupted comparison, which settled %d rows", len(kept.rows)
            )
            self.planner.suites |= {each.suite: each for each in kept.suites}
            self._earlier += kept.rows
        self._cover(self._earlier)

    def run(self) -> None:
        ends, planner = self._ends, self.planner
        while (left_s := self._deadline - time.monotonic()) > 0 and (
            works := planner.next_round(left_s)
        ):
            suites = [
                PairedSuite(ends.runner, work, self._deadline, (ends.a, ends.b)) for work in works
            ]
            self._measured += suites
            now_s = PROCESSES * sum(each.seconds for each in works)
            PROGRESS.expect("round", now_s)
            PROGRESS.expect("later rounds", PROCESSES * choice.cost_s(planner.due()) - now_s)
            try:
                with PROGRESS.step("comparing", "round"):
                    measure(suites, ends.a, ends.b)
            finally:
                for suite in suites:
                    self._learn(suite)
            if any(each.is_cut_short for each in suites):
                break

    def _learn(self, suite: PairedSuite) -> None:
        planner, portion = self.planner, suite.work.portion
        for found in suite.first_files:
            planner.suites[suite.name] = with_run(planner.suites[suite.name], found, None)
        if not suite.is_cut_short:
            self._cover(suite.rows)
            covered = planner.covered[suite.name]
            covered.names |= {*suite.sampler.portion.names}
            if suite.verdicts.failure and not suite.rows:
                covered.add_all_but(())
            elif not suite.was_stopped:
                covered.add_all_but(portion.without)

    def _cover(self, rows: Sequence[Row]) -> None:
        for series in (row.series for row in rows):
            self.planner.covered[series.suite].names |= {*series.names}

    def keep(self) -> None:
        """The rows of the cases that have their verdicts, and need not be measured again."""
        suites = (s for s in self._measured if self.planner.suites[s.name].divisible)
        rows = [*self._earlier, *(row for each in suites for row in each.rows)]
        unsettled = {_case(row) for row in rows if row.reason == Obstacle.OUT_OF_TIME}
        settled = [row for row in rows if _case(row) not in unsettled]
        save(self.kept_path, _Kept(settled, list(self.planner.suites.values())))

    def comparison(self, why: Omission) -> Comparison:
        every, measured, runner = self.planner.every(), self._measured, self._ends.runner
        rows = [*self._earlier, *(row for suite in measured for row in suite.rows)]
        touched = {_named(each) for each in every if each.touch.files}
        # Once the touched cases have a verdict, those that are known to be untouched may wait.
        may_wait = self._touched_first and any(_names(row) & touched for row in rows)
        optional = {_named(e) for e in every if may_wait and e.suite.divisible} - touched
        rows = [
            row
            for row in rows
            if row.reason != Obstacle.OUT_OF_TIME or row.looks_worse or not _names(row) & optional
        ]
        judged = {name for row in rows for name in _names(row)}
        with_rows = {row.series.suite for row in rows}
        omitted = [
            each
            for each in self.planner.due()
            if _named(each) not in judged
            and (each.suite.divisible or each.suite.suite not in with_rows)
        ]
        unmeasured = [each.suite.suite for each in omitted if _named(each) not in optional]
        unmeasured += [
            each.name
            for each in measured
            if each.verdicts.is_unmeasured(each.is_cut_short)
            and any(row in rows for row in each.rows)
        ]
        failures = {
            suite.name: (
                SuiteFailure(suite.name, suite.verdicts.failure),
                suite.verdicts.has_broken,
            )
            for suite in measured
            if suite.verdicts.failure
        }
        cut_short = [
            *(s.name for s in measured if s.is_cut_short),
            *(e.suite.suite for e in omitted),
        ]
        files = tuple(sorted(self.planner.other_files(every)))
        return Comparison(
            sides=self._ends.sides,
            rows=tuple(rows),
            failures=tuple(each for each, is_new in failures.values() if is_new),
            shared_failures=tuple(each for each, is_new in failures.values() if not is_new),
            out_of_time=tuple(dict.fromkeys(cut_short)),
            unmeasured=tuple(dict.fromkeys(unmeasured)),
            left_out=tuple(as_shown(runner.home, runner.night, choice.left_out_of(omitted, why))),
            touched=Touched(count=len(touched), other_files=files) if self._touched_first else None,
        )


def _named(candidate: Candidate) -> tuple[str, str]:
    return candidate.suite.suite, candidate.case.name


def _names(row: Row) -> set[tuple[str, str]]:
    return {(row.series.suite, name) for name in row.series.names}


def _case(row: Row) -> tuple[str, str]:
    return row.series.suite, row.series.case


def _about_packages(
    runner: SuiteRunner, suites: Sequence[str], a: Pins, b: Pins
) -> tuple[str, ...]:
    """Raises if an environment cannot be made, since that is no commit's regression."""
    lines = []
    for suite in suites:
        for pins in (a, b):
            runner.environment_of(suite, pins).at({})
        with suppress(Unavailable):  # which fails the build
            lines += notes.of_a_comparison(runner.packages(suite, a), runner.packages(suite, b))
    return tuple(dict.fromkeys(lines))


def _with_explanations(runner: SuiteRunner, a: Pins, b: Pins, rows: list[Row]) -> list[Row]:
    explainer = Explainer(runner, runner.config.detection.explain_budget_s)
    worse = (row for row in rows if row.verdict in WORSE)
    worst = sorted(worse, key=lambda row: row.urgency)[:MAX_EXPLAINED]
    found = {
        id(row): explainer.explain(a, b, row.series, row.metric, Kind(row.verdict), row.rerun)
        for row in worst
    }
    return [replace(row, explanation=found.get(id(row))) for row in rows]


def _with_lines(ends: Pinned, rows: list[Row]) -> list[Row]:
    """For the worst row of each cause."""
    finder = LineFinder(ends.runner, ends.runner.config.detection.lines_budget_s)
    found = {
        id(row): finder.between(
            (ends.a, ends.b), (row.series, row.metric), Kind(row.verdict), why, row.rerun
        )
        for why, (row, *_) in by_cause(sorted(rows, key=lambda row: row.urgency))
    }
    return [replace(row, explanation=found.get(id(row), row.explanation)) for row in rows]
