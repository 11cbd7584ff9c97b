"""Measuring past commits: the ends of their range first, and then its middle.

It goes in rounds, each of which is judged, rerun and bisected before the next begins. So a culprit
is known as soon as its case has been measured at both ends.
"""

import logging
import math
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

from nightbench.artifacts import outcome_path, plan_path, read_night
from nightbench.checks.failures import signature
from nightbench.checks.planning import choice
from nightbench.checks.planning.order import LEEWAY, Candidate
from nightbench.config import Config
from nightbench.home import Home, save
from nightbench.records import NightbenchError
from nightbench.records.incidents import Outcome
from nightbench.records.plans import KnownSuite, LeftOut, Omission, Selection
from nightbench.records.runs import SET_ASIDE, Night
from nightbench.tasks.execution.overlap import has_spare_cores
from nightbench.tasks.execution.progress import PROGRESS
from nightbench.tasks.execution.stage_times import load_stage_times
from nightbench.tasks.execution.suite_runner import SuiteRunner
from nightbench.tasks.measure import stored_run
from nightbench.tasks.pin import new_night_id, pin
from nightbench.tasks.pipeline import LocalDriver, Stage, run_suites
from nightbench.tasks.planning.listing import listed
from nightbench.tasks.planning.omissions import as_shown, unselected, with_note
from nightbench.tasks.planning.ranges import RangePlanner, end_of
from nightbench.warehouse.result_file import RESULTS_NAME, read_results

log = logging.getLogger(__name__)

# The first round takes about this long at each end. Each further one may take twice the last.
FIRST_ROUND_S = 20
# Where runs overlap, a round has so many times as much, since starting a suite then costs nothing.
# Its suites get no leeway, as they may all keep the GPU busy.
OVERLAP_GAIN = 3
# A round's runs get at most this share of the time that is left. The rest is for its reruns.
MEASURING_SHARE = 0.5
BETWEEN = "at the commits between the ends"


def plan_backfill(
    config: Config, home: Home, night_id: str, span: str, every: int = 1, dag_run: str | None = None
) -> list[Night]:
    """For the DAG, which has one round: a night for each commit that lacks anything, ends first."""
    last = pin(config, home, night_id, end_of(config, span), "backfill", dag_run=dag_run)
    if not last.backfill:
        planner = RangePlanner(config, home, last, span, every, Selection())
        due = planner.due(commits := [*planner.ends, *planner.middle])
        last, *earlier = (planner.pin(night_id, sha, due) for sha in commits)
        last = _as_last_of(home, last, earlier)
    return [last, *(read_night(home, each) for each in last.backfill or ())]


def _as_last_of(home: Home, last: Night, earlier: Sequence[Night]) -> Night:
    last = replace(last, backfill=tuple(each.night_id for each in earlier if each.assignments))
    save(plan_path(home, last.night_id), last)
    return last


class Backfill:
    """Without Airflow."""

    def __init__(
        self, config: Config, home: Home, span: str, every: int, selection: Selection
    ) -> None:
        self._config, self._home, self._has_budget = config, home, selection.budget_s is not None
        self._deadline = time.monotonic() + (
            selection.budget_s or 0 if self._has_budget else math.inf
        )
        last = pin(config, home, new_night_id(), end_of(config, span), "backfill")
        self.planner = RangePlanner(config, home, last, span, every, selection)
        self._rounds: list[LocalDriver] = []
        # The suites that get no further run.
        self._dropped: list[LeftOut] = []
        self._failures: dict[tuple[str | None, str], list[str]] = {}
        self._listed: set[tuple[str, str]] = set()
        self._interrupted = self._has_results = False

    def run(
        self, report: bool, on_round: Callable[[Outcome], object]
    ) -> tuple[LocalDriver, Exception | None]:
        """Returns the last round, with the outcome of them all, and the error that ended them."""
        error = None
        for night in self._measured_rounds():
            self._rounds.append(
                driver := LocalDriver.resume(self._config, self._home, night, self._deadline)
            )
            if self._interrupted:
                driver.interrupt()
            else:
                driver.give_up(Omission.BUDGET)
            error = driver.run_night(Stage.LOAD.through(Stage.CONCLUDE))
            load_stage_times(self._home, night.backfill or ())
            self._interrupted |= driver.interrupted
            if error or self._interrupted or not driver.outcome:
                break
            on_round(driver.outcome)
        driver = self._rounds[-1]
        if driver.outcome:
            driver.outcome = self._outcome(driver.outcome)
            save(outcome_path(self._home, driver.night_id), driver.outcome)
        failure = driver.run_night([Stage.REPORT]) if report else None
        return driver, error or failure or self._why_nothing_ran()

    @property
    def has_compared(self) -> bool:
        """Whether any case is measured at both ends."""
        return self.planner.has_covered(self.planner.ends)

    @property
    def _left_s(self) -> float:
        return self._deadline - time.monotonic()

    def _list_cases(self) -> None:
        planner, last = self.planner, self.planner.last
        for key, suite in list(planner.suites.items()):
            if (
                self._has_budget
                and self._left_s > 0
                and not (self._waits(suite) or key in self._listed)
            ):
                self._listed.add(key)
                runner = SuiteRunner(self._config, self._home, last, suite.worker)
                planner.suites[key] = listed(runner, suite, last.pins, planner.patterns)

    def _waits(self, suite: KnownSuite) -> bool:
        """Collecting a suite of tests can take minutes, so benchmarks give the first result."""
        others = (each for each in self.planner.suites.values() if not each.has_tests)
        return suite.has_tests and not (self._rounds or suite.cases) and any(others)

    def _measured_rounds(self) -> Iterator[Night]:
        """The last night of each. If nothing is due, one night goes on with unfinished reruns."""
        planner, round_s = self.planner, FIRST_ROUND_S
        overlaps = all(map(has_spare_cores, self._config.workers.values()))
        gain, leeway = (OVERLAP_GAIN, 1) if overlaps else (1, LEEWAY)
        while chosen := self._choose(planner.ends, gain * round_s):
            yield self._measure_ends(chosen, leeway * round_s)
            round_s *= 2
        while not planner.due(planner.ends) and (chosen := self._choose(planner.middle, math.inf)):
            last = planner.pin(self._round_id, planner.ends[0], ())
            earlier = [planner.pin(self._round_id, sha, chosen) for sha in planner.middle]
            self._measure(earlier)
            yield _as_last_of(self._home, last, earlier)
        if not self._rounds:
            yield planner.pin(self._round_id, planner.ends[0], ())

    @property
    def _round_id(self) -> str:
        number = len(self._rounds) + 1
        return self.planner.last.night_id + (f"r{number}" if number > 1 else "")

    def _choose(self, commits: Sequence[str], round_s: float) -> list[Candidate]:
        planner = self.planner
        self._list_cases()
        due = planner.due(commits)
        due = [each for each in due if not self._waits(each.suite)] or due
        if not (due and self._has_budget):
            chosen = choice.in_whole_suites(due, round_s)
        elif not self._rounds and self._left_s > 0:  # What it costs is only a guess so far.
            chosen = choice.within(due, min(round_s, self._most_s(commits)))
        else:
            possible = [each for each in due if choice.cost_s([each]) <= self._most_s(commits)]
            chosen = choice.within(possible, min(round_s, self._most_s(commits)))
        parts = (planner.ends, planner.middle)
        due_s = sum(choice.cost_s(planner.due(part)) * len(part) for part in parts)
        PROGRESS.expect("later rounds", due_s - choice.cost_s(chosen) * len(commits))
        return chosen

    def _most_s(self, commits: Sequence[str]) -> float:
        """What a round's run at each of these may take."""
        return max(self._left_s, 0) * MEASURING_SHARE / len(commits)

    def _measure_ends(self, chosen: Sequence[Candidate], stop_s: float) -> Night:
        """The last commit goes first, and shows which cases the first one is to run."""
        planner, known = self.planner, self.planner.known_names()
        seconds = min(stop_s, self._most_s(planner.ends)) if self._has_budget else None
        self._measure([last := planner.pin(self._round_id, planner.ends[0], chosen, seconds)])
        chosen = planner.as_measured(chosen, known)
        earlier = [planner.pin(self._round_id, sha, chosen, seconds) for sha in planner.ends[1:]]
        self._measure(earlier)
        return _as_last_of(self._home, last, earlier)

    def _measure(self, nights: Sequence[Night]) -> None:
        nights = [] if self._interrupted else [each for each in nights if each.assignments]
        try:
            run_suites(self._config, self._home, *nights, deadline=self._deadline)
        except KeyboardInterrupt:
            if not any(self._home.runs.glob(f"{self.planner.last.night_id}*")):
                raise
            self._interrupted = True
        for night in nights:
            for worker, suite in night.assignments:
                self._learn(night, worker, suite)

    def _learn(self, night: Night, worker: str, suite: str) -> None:
        planner, key = self.planner, (worker, suite)
        if key not in planner.suites or not (run := stored_run(self._home, night.run_id(*key))):
            return
        planner.learn(
            night, run, found := read_results(self._home.runs / run.run_id / RESULTS_NAME)
        )
        self._has_results |= bool(found.results or run.failure)
        left_out = LeftOut(worker=worker, suite=suite, why=Omission.FAILING, detail=BETWEEN)
        if run.failure and not found.results and run.commit_sha in planner.ends:
            self._failures.setdefault(key, []).append(signature(run.failure))
        failures = self._failures.get(key, [])
        if run.note.startswith(SET_ASIDE) or len(failures) > len({*failures}):
            del planner.suites[key]
            if planner.middle or not run.failure:
                self._dropped.append(with_note(left_out, run.note))

    def _why_nothing_ran(self) -> NightbenchError | None:
        planner = self.planner
        if self._has_results or self._interrupted or planner.due(planner.ends) or self.has_compared:
            return None
        if self._dropped:
            return NightbenchError("no suite can run on this machine")
        return (
            NightbenchError(f"no case matches {', '.join(planner.patterns)}")
            if planner.patterns
            else None
        )

    def _outcome(self, last: Outcome) -> Outcome:
        outcomes = [each.outcome for each in self._rounds if each.outcome]
        reported = {f.id for each in (*last.incidents, *last.in_range) for f in each.findings}
        dismissed = {f.id: f for each in outcomes for f in each.dismissed if f.id not in reported}
        good_news = {i.id: i for each in outcomes for i in each.good_news}
        return replace(
            last,
            failed_suites=tuple(dict.fromkeys(s for each in outcomes for s in each.failed_suites)),
            dismissed=tuple(dismissed.values()),
            good_news=tuple(good_news.values()),
            left_out=tuple(as_shown(self._home, self.planner.last, self._left_out())),
        )

    def _left_out(self) -> Iterator[LeftOut]:
        planner, why = self.planner, Omission.INTERRUPTION if self._interrupted else Omission.BUDGET
        due = planner.due(planner.last.backfill_range)
        at_ends = planner.lacking(due, planner.ends)
        yield from choice.left_out_of(at_ends, why)
        rest = choice.without(due, at_ends)
        yield from (replace(each, detail=BETWEEN) for each in choice.left_out_of(rest, why))
        yield from self._dropped
        dropped = {(each.worker, each.suite) for each in self._dropped} | self._failures.keys()
        yield from unselected(
            [s for s in planner.all_suites if s.key not in dropped], planner.suites
        )
