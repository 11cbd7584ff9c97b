"""The plan of a backfill: which cases to measure next, and at which commits of its range."""

import logging
import re
from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace

from nightbench.artifacts import plan_path
from nightbench.checks.planning import choice, order
from nightbench.checks.planning.order import Candidate
from nightbench.config import Config
from nightbench.home import Home, save
from nightbench.records import NightbenchError, PermanentError
from nightbench.records.plans import Plan, Selection, Work
from nightbench.records.results import WHOLE_SUITE
from nightbench.records.runs import MAIN, Night, Run
from nightbench.tasks.execution.mirror import Mirror
from nightbench.tasks.planning.code import Code
from nightbench.tasks.planning.coverage import Covered, coverage
from nightbench.tasks.planning.nights import with_plan
from nightbench.tasks.planning.survey import (
    known_suites,
    patterns_of,
    require_suites,
    selected,
    with_run,
)
from nightbench.warehouse.result_file import ResultFile

log = logging.getLogger(__name__)


def end_of(config: Config, span: str) -> str:
    start, dots, end = span.partition("..")
    if not dots or not start or end.startswith("."):
        raise PermanentError(f"{span!r} is no range: write it as A..B, such as v1.0..main")
    return end or (config.repository.ref if config.repository else span)


class RangePlanner:
    def __init__(
        self, config: Config, home: Home, last: Night, span: str, every: int, selection: Selection
    ) -> None:
        """`last` is pinned at the range's end. The range runs along first parents."""
        self._home, self._mirror = home, Mirror.of(config, home)
        if not (shas := _commits(self._mirror, span.partition("..")[0], last.pins[MAIN])):
            raise PermanentError(f"there are no commits in {span}: put the older one first")
        shas = list(dict.fromkeys([shas[0], *shas[::-every][::-1]]))
        self.last = last = replace(last, backfill=(), backfill_range=tuple(shas))
        self.ends, self.middle = list(dict.fromkeys([shas[-1], shas[0]])), _halving(shas[1:-1])
        require_suites(config, selection.suites)
        self.patterns = patterns_of(selection, last)
        self.all_suites = known_suites(config, home, last)
        wanted = selected(self.all_suites, selection.suites, self.patterns)
        self.suites = {each.key: each for each in wanted}
        self._code, self._covered = (
            Code(config, home, last, last.pins, same_benchmarks=True),
            coverage(config, home, last),
        )
        self._nights = {sha: self._at(sha) for sha in shas}
        due = self.due(shas)
        if done := sum(not self.lacking(due, [sha]) for sha in shas):
            log.info("%d of the commits are measured already, with these cases", done)

    def _at(self, sha: str) -> Night:
        last = self.last
        if sha == last.commit_sha:
            return last
        fork = last.forked_from and self._mirror.forked_from(sha, last.branch_tip or sha)
        night = replace(last, ref=sha, pins={**last.pins, MAIN: sha}, backfill_range=())
        return replace(night, branch=fork and last.branch, forked_from=fork)

    def _at_suite(self, sha: str, key: tuple[str, str]) -> Covered:
        return self._covered[sha, self._nights[sha].branch, *key]

    def due(self, commits: Collection[str]) -> list[Candidate]:
        """The cases that any of these commits lacks, in the order in which to measure them."""
        first = self._nights[self.last.backfill_range[0]].pins
        every = [
            each
            for suite in self.suites.values()
            for each in order.candidates(suite, lambda s, case: self._code.touch(s, case, first))
        ]
        return self.lacking(order.ordered(every, rotating=False), commits)

    def lacking(self, chosen: Sequence[Candidate], commits: Collection[str]) -> list[Candidate]:
        return [
            each
            for each in chosen
            if any(each.case.name not in self._at_suite(sha, each.suite.key) for sha in commits)
        ]

    def pin(
        self, round_id: str, sha: str, chosen: Sequence[Candidate], seconds: float | None = None
    ) -> Night:
        """A night for those of the cases that the commit lacks. Each suite stops after `seconds`.

        The ids of a round's nights continue that of its last, which is judged for them all.
        """
        is_last, index = sha == self.last.commit_sha, self.last.backfill_range.index(sha)
        works = (self._work(w, sha, seconds) for w in choice.works_of(self.lacking(chosen, [sha])))
        night = replace(
            self._nights[sha], night_id=round_id if is_last else f"{round_id}-{index:04}"
        )
        night = with_plan(night, Plan(works=tuple(works)), self.all_suites if is_last else (), ())
        if night.assignments or is_last:
            save(plan_path(self._home, night.night_id), night)
        return night

    def _work(self, work: Work, sha: str, seconds: float | None) -> Work:
        suite, is_last = self.suites[work.worker, work.suite], sha == self.last.commit_sha
        at_end = self._at_suite(self.last.backfill_range[-1], suite.key)
        # If the last commit's run was stopped, an earlier one's must not go further than that.
        others = is_last or not (work.portion.names and seconds) or WHOLE_SUITE in at_end
        portion = replace(work.portion, patterns=self.patterns, others=others)
        has_worked = any(case.seconds is not None or case.measured_at for case in suite.cases)
        return replace(
            work,
            portion=replace(portion, seconds=seconds if is_last or others else None),
            may_be_set_aside=is_last and not has_worked and len(self.all_suites) > 1,
        )

    def learn(self, night: Night, run: Run, found: ResultFile) -> None:
        """A case that it was asked for and lacks is not asked for again, unless time ran out."""
        assert run.worker and run.commit_sha
        key, portion = (run.worker, run.suite), night.plan.work(run.worker, run.suite).portion
        covered = self._at_suite(run.commit_sha, key)
        covered.names |= {each.case for each in found.results}
        if not found.header.stopped:
            covered.names |= {*portion.names}
            if run.failure and not found.results:  # Its other cases would fail too.
                covered.add_all_but(())
            elif portion.others:
                covered.add_all_but(portion.without)
        if run.commit_sha == self.last.commit_sha:
            self.suites[key] = with_run(self.suites[key], found, run.seconds)

    def as_measured(
        self, chosen: Sequence[Candidate], before: Collection[object]
    ) -> list[Candidate]:
        """Of the chosen cases, and those that were not known `before`, what the last commit has."""
        names = {(each.suite.key, each.case.name) for each in chosen}
        keys = {key for key, _ in names}
        return [
            each
            for each in self.due(self.last.backfill_range)
            if (name := (each.suite.key, each.case.name)) in names
            or (name[0] in keys and name not in before)
            if each.case.name in self._at_suite(self.last.backfill_range[-1], each.suite.key)
        ]

    def has_covered(self, commits: Collection[str]) -> bool:
        """Whether any case has a result at all of these."""
        return any(
            all(case.name in self._at_suite(sha, key) for sha in commits)
            for key, suite in self.suites.items()
            for case in suite.cases
        )

    def known_names(self) -> set[object]:
        return {(key, case.name) for key, suite in self.suites.items() for case in suite.cases}


def _commits(mirror: Mirror, start: str, end: str) -> list[str]:
    """In a repository of three commits, HEAD~10..HEAD is all three."""
    try:
        first = mirror.resolve(start)
    except NightbenchError:
        if not (back := re.fullmatch(r"(.+)~\d+", start)):
            raise
        mirror.resolve(back[1])
        log.info("%s lies before the first commit, so that is where this starts", start)
        return mirror.git("rev-list", "--first-parent", "--reverse", end).split()
    parents = mirror.between(first, end, first_parent=True)
    # That is A itself, unless B left A's branch earlier.
    baseline = next(iter(parents.values()), [])[:1]
    return [*baseline, *parents]


def _halving(shas: Sequence[str]) -> list[str]:
    """The middle, then the quarters, and so on. Wherever that is cut short, it is evenly spread."""

    def depths(part: Sequence[str], depth: int) -> Iterator[tuple[int, str]]:
        if part:
            yield depth, part[half := len(part) // 2]
            yield from depths(part[:half], depth + 1)
            yield from depths(part[half + 1 :], depth + 1)

    return [sha for _, sha in sorted(depths(shas, 0), key=lambda pair: pair[0])]
