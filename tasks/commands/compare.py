"""Two commits against each other, on one GPU and with no history: for a pull request."""

import logging
import time
from collections.abc import Collection, Iterator, Mapping, Sequence, Set
from contextlib import closing, nullcontext, suppress
from dataclasses import replace

from nightbench.checks.investigation.comparison import SuiteComparison
from nightbench.checks.investigation.lab import OutOfTime
from nightbench.checks.investigation.paired import sequential
from nightbench.checks.investigation.samples import Pairs
from nightbench.config import Config
from nightbench.home import Home
from nightbench.records import NightbenchError
from nightbench.records.comparison import WORSE, Comparison, Row, SuiteFailure, Touched
from nightbench.records.findings import Series
from nightbench.records.kinds import Kind
from nightbench.records.names import selects
from nightbench.records.reruns import Obstacle
from nightbench.records.runs import Pins
from nightbench.report.wording import label
from nightbench.tasks.commands.ends import Ends, only, pinned
from nightbench.tasks.commands.touched import files_by_case
from nightbench.tasks.execution.packages import Unavailable, notes
from nightbench.tasks.execution.paired_runs import Sampler
from nightbench.tasks.execution.suite_runner import SuiteRunner
from nightbench.tasks.explain import Explainer

log = logging.getLogger(__name__)

# So many of the worst rows are explained.
MAX_EXPLAINED = 3


def compare(
    config: Config, home: Home, named: Ends, budget_s: float, touched_first: bool = False
) -> Comparison:
    with pinned(config, home, named) as ends:
        runner, old, new = ends.runner, ends.a, ends.b
        names = config.suites_of(runner.worker)
        packages = _about_packages(runner, names, old, new)
        deadline = time.monotonic() + budget_s
        known = {n: files_by_case(runner, n, old, deadline) for n in names if touched_first}
        changed = ends.changed_files() if known else set()
        first = list(_touched_suites(runner, known, changed, deadline))
        _measure(first, old, new)
        # The history may name a case that is gone. Then the whole suite is measured as usual.
        failed = {suite.name for suite in first if suite.verdicts.failure}
        first = [suite for suite in first if suite.name not in failed]
        done = {suite.name: {series.case for series in suite.verdicts.rows} for suite in first}
        rest = [_Suite(runner, name, deadline, done.get(name, ())) for name in names]
        _measure(rest, old, new)
        suites = [*first, *rest]
        # Once the touched cases have a verdict, other cases that are known may be left out.
        optional = [s for s in rest if first and known[s.name] and s.name not in failed]
        rows = [
            row
            for suite in suites
            for row in suite.verdicts.final_rows(suite.is_cut_short)
            if suite not in optional or row.reason != Obstacle.OUT_OF_TIME or row.looks_worse
        ]
        rows = _with_explanations(runner, old, new, rows)
    touched = None
    if touched_first:
        ran = {file for files in known.values() for each in files.values() for file in each}
        judged = {(r.series.suite, r.series.case) for r in rows}
        touched = Touched(
            cases=tuple(case for cases in done.values() for case in sorted(cases)),
            left_out=tuple(
                case
                for suite in optional
                for case in sorted(known[suite.name])
                if suite.is_cut_short and suite.wants(case) and (suite.name, case) not in judged
            ),
            other_files=tuple(sorted(changed - ran)),
        )
    failures = [
        (SuiteFailure(suite.name, suite.verdicts.failure), suite.verdicts.has_broken)
        for suite in suites
        if suite.verdicts.failure
    ]
    return Comparison(
        sides=ends.sides,
        rows=tuple(rows),
        failures=tuple(each for each, is_new in failures if is_new),
        shared_failures=tuple(each for each, is_new in failures if not is_new),
        out_of_time=tuple(dict.fromkeys(suite.name for suite in suites if suite.is_cut_short)),
        unmeasured=tuple(
            dict.fromkeys(s.name for s in suites if s.is_unmeasured and s not in optional)
        ),
        only_in_a=ends.only_in_a(),
        touched=touched,
        packages=packages,
    )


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


def _touched_suites(
    runner: SuiteRunner,
    known: Mapping[str, Mapping[str, Collection[str]]],
    changed: Set[str],
    deadline: float,
) -> Iterator["_Suite"]:
    """Each suite that has cases which run a changed file, narrowed to those."""
    for name, files in known.items():
        wanted = runner.config.suites[name].cases
        if cases := [c for c, ran in files.items() if changed & {*ran} and selects(wanted, c)]:
            config = only(runner.config, runner.worker, {name: runner.config.suites[name]}, cases)
            yield _Suite(replace(runner, config=config), name, deadline)


def _measure(suites: Sequence["_Suite"], a: Pins, b: Pins) -> None:
    """Suites take turns, so that a noisy one cannot spend the whole budget."""
    turns = {suite: suite.pairs_until_settled(a, b) for suite in suites}
    for suite in suites:
        suite.build(a, b)
    with suppress(OutOfTime), suites[0].sampler.gpu_for(a, b) if suites else nullcontext():
        while turns:
            for suite, turn in list(turns.items()):
                if not suite.uses_its_turn(turn):
                    del turns[suite]
    for suite in turns:
        suite.is_cut_short = True


def _with_explanations(runner: SuiteRunner, a: Pins, b: Pins, rows: list[Row]) -> list[Row]:
    explainer = Explainer(runner, runner.config.detection.explain_budget_s)
    worse = (row for row in rows if row.verdict in WORSE)
    worst = sorted(worse, key=lambda row: row.urgency)[:MAX_EXPLAINED]
    for row in worst:  # Explaining takes a while.
        log.info("%s: %s", label(row.series), row.verdict)
    found = {
        id(row): explainer.explain(a, b, row.series, row.metric, Kind(row.verdict), row.rerun)
        for row in worst
    }
    return [replace(row, explanation=found.get(id(row))) for row in rows]


class _Suite:
    """Measures one suite for a comparison, in turns."""

    def __init__(
        self, runner: SuiteRunner, name: str, deadline: float, judged: Collection[str] = ()
    ) -> None:
        """`judged` are cases that have their verdict already."""
        self.name, self.judged, self.is_cut_short = name, frozenset(judged), False
        self._deadline = deadline
        self.sampler = Sampler(runner, name, deadline, may_use_own_benchmarks=True)
        self.verdicts = SuiteComparison(runner.config.detection, self.wants)

    @property
    def is_unmeasured(self) -> bool:
        return self.verdicts.is_unmeasured(self.is_cut_short)

    def build(self, *ends: Pins) -> None:
        """Before the GPU is reserved. Each environment may have builds of its own."""
        for pins in ends:
            if time.monotonic() < self._deadline:
                self.sampler.runner.build(self.name, pins)

    def wants(self, *names: str) -> bool:
        """A case, by the name that people see and any that it is recorded under."""
        return self.judged.isdisjoint(names) and self.sampler.names.is_selected(*names)

    def uses_its_turn(self, steps: Iterator[Pairs]) -> bool:
        """Measures the pairs that were set up together, and says whether it needs more."""
        with closing(self.sampler):
            return any(not self.sampler.has_waiting_runs for _ in steps)

    def pairs_until_settled(self, a: Pins, b: Pins) -> Iterator[Pairs]:
        def undecided(pairs: Pairs) -> Collection[Series] | None:
            if not pairs[-1][0].built:
                cause = pairs[-1][0].failure
                raise NightbenchError(f"the first commit does not build for {self.name}: {cause}")
            log.info("Measured pair %d of %s", len(pairs), self.name)
            left = self.verdicts.undecided(pairs)
            self.sampler.recheck = self.verdicts.checks
            return left

        wanted: set[Series] = set()
        self.sampler.recheck = self.verdicts.checks
        return sequential(self.sampler.alternate(a, b, wanted), wanted, undecided)
