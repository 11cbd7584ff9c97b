"""The pipeline's stages around the real policy, with a world in place of git, GPUs and DuckDB."""

from collections import deque
from contextlib import suppress
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime, timedelta

import numpy as np

from nightbench.checks.incidents.conclusion import after_a_retry, conclude
from nightbench.checks.investigation.comparison import SuiteComparison
from nightbench.checks.investigation.lab import OutOfTime
from nightbench.checks.investigation.paired import sequential
from nightbench.checks.investigation.planner import Planner, afresh, has_work
from nightbench.checks.judging.night import Place, judge
from nightbench.config import Detection
from nightbench.records.comparison import Comparison, SuiteFailure
from nightbench.records.history import ABSENT, CODE, History
from nightbench.records.incidents import Backlog
from nightbench.records.metrics import Metric
from nightbench.records.plans import LeftOut, Plan
from nightbench.records.runs import ABSENT_ENDING, MAIN, Night, Run
from nightbench.report import wording as say
from simulation.machine import Lab, Machine

START = datetime(2026, 1, 1, tzinfo=UTC)


@dataclass(frozen=True)
class Measured:
    night: int
    run: Run
    results: dict
    effects: list


@dataclass
class Diary:
    """What nightbench did in one night."""

    measured: Measured | None = None
    judged: tuple = ()
    ended: bool = False  # whether it got as far as sending its email
    emailed: list = field(default_factory=list)
    incidents: list = field(default_factory=list)
    lines: list = field(default_factory=list)


class Nights:
    def __init__(self, world, real_noise=None):
        self.world, self.machine = world, Machine(world, real_noise)
        limits = (
            {"cases": case.name, "at_least": case.at_least}
            for case in world.cases.values()
            if case.at_least
        )
        self.detection = Detection(overrides=tuple(limits))
        self.stored, self.diaries = {}, []
        self.incidents, self.backlog, self._unjudged = [], Backlog(), set()

    def play(self, n):
        day, self.n = self.world.days[n], n
        self.diaries.append(diary := Diary())
        self._position = {sha: place for place, sha in enumerate(self.world.ancestors(day.head))}
        if day.backfills:
            self._backfill(day)
        night = self._night(f"n{n}", day.head)
        if day.retries_an_incident and (active := [i for i in self.incidents if i.is_active]):
            self._bisect_again(self._night(f"r{n}", day.head), active[-1])
        diary.measured = self._measure(night, day, day.fails == "measure", day.spikes)
        if day.fails == "judge":
            self._unjudged.add(diary.measured.run.run_id)
        else:
            self._settle(night, day)
        if day.fails not in ("judge", "notify"):
            diary.ended, diary.emailed = True, [each for each in self.incidents if each.needs_alert]
            self.incidents = [
                replace(i, told=i.state) if i in diary.emailed else i for i in self.incidents
            ]
            diary.lines += [f"EMAIL {say.headline(each)} [{each.id}]" for each in diary.emailed]
        diary.incidents = self.incidents

    def compare(self, a, b, budget=None):
        lab, wanted, is_cut_short = Lab(self.machine, self.n, budget), set(), True
        suite = SuiteComparison(self.detection, lambda case: True)
        with suppress(OutOfTime):
            deque(
                sequential(lab.alternate({MAIN: a}, {MAIN: b}, wanted), wanted, suite.undecided), 0
            )
            is_cut_short = False
        return Comparison(
            rows=tuple(suite.final_rows(is_cut_short)),
            failures=(SuiteFailure("ops", suite.failure),) if suite.has_broken else (),
            unmeasured=("ops",) if suite.is_unmeasured(is_cut_short) else (),
        )

    def _night(self, night_id, sha, **more):
        return Night(
            night_id=night_id,
            project="lib",
            ref=MAIN,
            started_at=START + timedelta(self.n),
            pins={MAIN: sha},
            branch_tip=sha,
            case_pins={},
            assignments=(("gpu0", "ops"),),
            cases_of=night_id,
            **more,
        )

    def _measure(self, night, day, is_lost=False, spikes=None):
        effects = self.machine.effects(day, night.commit_sha)
        results, failure = self.machine.run(effects, self.world.cases, spikes, night.commit_sha)
        names = {name for each in self.world.days for name in each.packages} | {"base"}
        packages = {f"package {name}": "2" if name in day.packages else "1" for name in names}
        run = Run(
            run_id=night.run_id("gpu0", "ops") + ABSENT_ENDING * is_lost,
            suite="ops",
            device="unknown" if failure or is_lost else "gpu",
            commit_sha=night.commit_sha,
            measured_at=START + timedelta(self.n, len(self.stored)),
            night_id=night.night_id,
            worker="gpu0",
            pins=night.pins,
            environment={} if is_lost else {"driver": str(day.driver), **packages},
            failure="missing: its worker did not answer" if is_lost else failure,
        )
        self.stored[run.run_id] = Measured(self.n, run, {} if is_lost else results, effects)
        return self.stored[run.run_id]

    def _backfill(self, day):
        """Of the commits that no night has reached yet."""
        line, seen = (
            self.world.first_parents(day.head),
            {e.run.commit_sha for e in self.stored.values()},
        )
        start = max((n for n, sha in enumerate(line) if sha in seen), default=0)
        renames = (
            e
            for sha in (line[start], day.head)
            for e in self.world.commits[sha].effects
            if e.kind == "rename"
        )
        if len(line) - start < 2 or any(renames):
            return
        earlier = [self._night(f"b{self.n}-{sha}", sha) for sha in line[start + 1 : -1]]
        ids, span = tuple(each.night_id for each in earlier), tuple(line[start:])
        last = self._night(f"b{self.n}", day.head, purpose="backfill", backfill_range=span)
        self._measure(last, day)
        self.diaries[-1].lines.append(f"a backfill of {span[0]}..{span[-1]}, its ends:")
        self._settle(last, day)
        for night in earlier:
            self._measure(night, day)
        if earlier:
            self.diaries[-1].lines.append("the commits between:")
            left_out = Plan(left_out=(LeftOut(worker="gpu0", suite="ops"),))
            last = replace(last, night_id=f"b{self.n}r2", assignments=(), plan=left_out)
            self._settle(replace(last, backfill=ids), day)
        self.diaries[-1].lines.append("the night itself:")

    def _settle(self, night, day):
        place = Place(at_head=True, late_runs=frozenset(self._unjudged))
        judgement = judge(night, place, self, self.detection, self.incidents, self.backlog)
        self._unjudged.clear()
        findings = self.diaries[-1].judged = judgement.findings
        if judgement.workers and day.fails != "confirm":
            findings = self._planner(findings, day.confirm_budget).confirm()
            if day.fails != "bisect":
                findings = self._planner(findings, day.bisect_budget).bisect()
        done = conclude(
            night, judgement, findings, self.incidents, self.backlog, {}, night.started_at
        )
        self.incidents, self.backlog = done.incidents, done.backlog
        latest = {
            f.id: f
            for f in (
                *findings,
                *self.backlog.watched,
                *(f for i in self.incidents for f in i.findings),
            )
        }
        self.diaries[-1].lines += [latest[each.id] for each in findings]

    def _planner(self, findings, budget, builds=True):
        return Planner(Lab(self.machine, self.n, budget, builds), self.detection, findings)

    def _bisect_again(self, night, incident):
        """`nightbench bisect`, with little time or a broken compiler."""
        budget, builds = self.machine.random.choice([(4, True), (20, True), (None, False)])
        findings = self._planner(
            list(filter(has_work, map(afresh, incident.findings))), budget, builds
        ).confirm()
        findings = self._planner(findings, budget, builds).bisect()
        self.incidents, self.backlog = after_a_retry(
            incident, findings, self.incidents, self.backlog, night
        )
        self.diaries[-1].lines.append(f"someone bisects [{incident.id}] again")

    # The store that judging reads.

    def runs(self, suite="ops"):
        ours = (each.run for each in self.stored.values() if each.run.commit_sha in self._position)
        return sorted(ours, key=lambda run: (self._position[run.commit_sha], run.measured_at))

    def dropped_runs(self, suite):
        return [
            each.run for each in self.stored.values() if each.run.commit_sha not in self._position
        ]

    def counts(self, columns):
        return {}

    def history(self, runs):
        cells = [
            (self.machine.series(name, result.version), column, result)
            for column, run in enumerate(runs)
            for name, result in self.stored[run.run_id].results.items()
        ]
        rows = {series: row for row, series in enumerate(dict.fromkeys(cell[0] for cell in cells))}
        nothing = np.full((len(rows), len(runs)), np.nan)
        values, status, reasons = (
            nothing.copy(),
            np.full(nothing.shape, ABSENT, np.int8),
            [""] * len(rows),
        )
        for series, column, result in cells:
            row = rows[series]
            status[row, column], reasons[row] = CODE[result.status], result.reason or reasons[row]
            values[row, column] = result.value
        return History(
            series=list(rows),
            rows=rows,
            runs=runs,
            columns={run.run_id: column for column, run in enumerate(runs)},
            status=status,
            metrics=dict.fromkeys(Metric, nothing) | {Metric.VALUE: values},
            control=nothing,
            bigger_is_better=np.array(
                [self.world.cases[s.case].bigger_is_better for s in rows], bool
            ),
            has_direction=np.ones(len(rows), bool),
            reasons=reasons,
        )
