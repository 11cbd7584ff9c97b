"""Nights whose budget covers only some cases, with the real planner and the real judge."""

import math
import random
from dataclasses import replace

import numpy as np

from nightbench.checks.planning import choice, order
from nightbench.checks.planning.touching import Touch
from nightbench.harness.processes import allowance
from nightbench.records.kinds import Kind
from nightbench.records.plans import KnownCase, KnownSuite
from nightbench.records.results import WHOLE_SUITE, Result
from simulation.nights import Nights
from simulation.rules import LARGE, fails, findings_of
from simulation.world import Case, Effect, World


class BudgetedWorld(World):
    """Regressions that stay, among commits that touch some cases every day."""

    def __init__(self, seed):
        super().__init__(seed)
        draw = self.random
        names = [f"op{n}" for n in range(draw.randint(4, 9))]
        self.cases = {name: Case(name, 10.0, self._noise()) for name in names}
        self.seconds = {name: draw.choice([0.2, 1, 1, 3, 30]) for name in names}
        self.budget_s = draw.choice([0, 3, 8, 20])
        self.lists_cases = draw.random() < 0.5
        self.busy_cases = draw.sample(names, draw.randint(0, len(names) - 1))
        # Whether a diff shows which cases a regression touches.
        self.diffs_tell = draw.random() < 0.5
        # How much of its time a case is seen to cost.
        self.seen_share = draw.choice([1, 1, 0.05])
        self.commits, self.head = {"c0": self.commits["c0"]}, "c0"
        self.machine, self.packages, self.never_reruns, self.days = (), {}, False, []
        unharmed = draw.sample(names, 3)
        for night in range(4 * len(names) + 4):
            self._events = []
            if unharmed and night < 2 * len(names) and draw.random() < 0.3:
                kind, size = draw.choice([("slow", 1.5), ("slow", 3), ("wrong", 1)])
                self._commit(Effect(kind, (unharmed.pop(),), math.log(size)))
            self._commit()
            self.days.append(self._day(is_busy=False))


class BudgetedNights(Nights):
    def __init__(self, seed):
        super().__init__(BudgetedWorld(seed))
        world, self._draw = self.world, random.Random(seed)
        self.known = KnownSuite(worker="gpu0", suite="ops", lists_cases=world.lists_cases)
        self.left_out = {}  # by run id

    def _touches(self, suite, case):
        world, head = self.world, self.world.days[self.n].head
        since = world.commits[case.pins.get("main", head)].effects
        changed = {name for each in world.commits[head].effects - since for name in each.cases}
        files = {
            "busy.py": world.busy_cases,
            f"{case.name}.py": changed if world.diffs_tell else (),
        }
        return Touch({file: 0 for file, cases in files.items() if case.name in cases})

    def _measure(self, night, day, is_lost=False, spikes=None):
        every = order.ordered(order.candidates(self.known, self._touches), rotating=True)
        [work] = choice.for_a_night(every, self.world.budget_s)
        portion = replace(work.portion, seconds=max(self.world.budget_s - work.startup_s, 0))
        costs, is_stopped = self._run(portion)
        whole = super()._measure(night, day)
        run = replace(whole.run, partial=is_stopped)
        results = {name: whole.results[name] for name in costs}
        self.stored[run.run_id] = replace(whole, run=run, results=results)
        self.left_out[run.run_id] = set(self.world.cases if is_stopped else portion.without)
        self._learn(run, {name: each * self.world.seen_share for name, each in costs.items()})
        return self.stored[run.run_id]

    def _run(self, portion):
        """In the suite's own order, with the harness's own rule for when to stop."""
        clock, costs = [1.0], {}
        timer = allowance.Allowance(portion, lambda: clock[0])
        for name in filter(portion.includes, self.world.cases):
            if not timer.admits(name):
                break
            costs[name] = self.world.seconds[name] * self._draw.choice([1, 1, 4])
            clock[0] += costs[name]
            timer.charged(Result(case=name))
        return costs, timer.has_refused

    def _learn(self, run, costs):
        now = {"measured_at": self.n + 1, "pins": run.pins}
        listed = self.world.cases if self.world.lists_cases else ()
        cases = {name: KnownCase(name=name) for name in listed}
        cases |= {each.name: each for each in self.known.cases}
        cases |= {name: KnownCase(name=name, seconds=each, **now) for name, each in costs.items()}
        rest = self.known.rest if run.partial else KnownCase(name=WHOLE_SUITE, seconds=1, **now)
        self.known = replace(self.known, cases=tuple(cases.values()), rest=rest, startup_s=1)

    def history(self, runs):
        history = super().history(runs)
        unasked = [[s.case in self.left_out[run.run_id] for run in runs] for s in history.series]
        return replace(history, unasked=np.array(unasked, bool).reshape(history.status.shape))


def broken_rules(seed):
    nights = BudgetedNights(seed)
    for night in range(len(nights.world.days)):
        nights.play(night)
    world, runs = nights.world, list(nights.stored.values())
    findings = findings_of(nights.incidents)
    if any(each.kind == Kind.MISSING for each in findings):
        yield "a case that was left out is called missing"
    if any(each.is_over for each in findings if each.culprit):
        yield "an incident ended, though nothing was fixed"
    for name in world.cases:
        turns = [each.night for each in runs if name in each.results]
        # It may have to wait for every other case, and for a look at the suite's end.
        if max(np.diff([-1, *turns, len(runs)])) > len(world.cases) + 1:
            yield "a case waits for too long"
            continue
        first, last = runs[turns[0]].effects, runs[-1].effects
        rise = nights.machine.cost(name, last) - nights.machine.cost(name, first)
        told = findings_of((each for each in nights.incidents if each.told), name)
        if fails(name, last) and not told:
            yield "a wrong result stays hidden"
        if rise >= LARGE and not any(each.culprit for each in told):
            yield "a slowdown stays hidden"
