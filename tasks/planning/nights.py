"""The plan of a night."""

import itertools
import math
from collections.abc import Collection
from dataclasses import replace

from nightbench.artifacts import read_nights
from nightbench.checks.planning import choice, order
from nightbench.checks.planning.touching import Touch
from nightbench.config import Config
from nightbench.home import Home
from nightbench.records.names import selects
from nightbench.records.plans import (
    OPEN_FINDING,
    KnownCase,
    KnownSuite,
    LeftOut,
    Omission,
    Plan,
    Portion,
    Selection,
    Work,
)
from nightbench.records.runs import Night
from nightbench.tasks.planning.code import Code
from nightbench.tasks.planning.survey import known_suites, patterns_of, require_suites, selected
from nightbench.warehouse import state


def planned(config: Config, home: Home, night: Night, selection: Selection, resume: bool) -> Night:
    """With `resume`, it leaves out what interrupted nights of the same commits have measured."""
    require_suites(config, selection.suites)
    budget_s = config.schedule.budget_s if selection.budget_s is None else selection.budget_s
    known, patterns = known_suites(config, home, night), patterns_of(selection, night)
    code, open_cases = Code(config, home, night, night.pins), _with_open_findings(home, night)

    def touches(suite: KnownSuite, case: KnownCase) -> Touch:
        touch = code.touch(suite, case, case.pins or suite.rest.pins)
        if (suite.suite, case.name) not in open_cases:
            return touch
        return replace(touch, distances={**touch.distances, OPEN_FINDING: 0})

    wanted = selected(known, selection.suites, patterns)
    every = [each for suite in wanted for each in order.candidates(suite, touches)]
    since = _interrupted_since(home, night) if resume else math.inf
    due = [each for each in every if each.case.measured_at < since]
    limit_s = math.inf if budget_s is None else budget_s
    works = choice.for_a_night(order.ordered(due, rotating=True), limit_s)
    if budget_s is None:  # Then the order matters less than that it is the same each night.
        works.sort(key=lambda work: [each.key for each in known].index((work.worker, work.suite)))
    why = Omission.MEASURED if len(due) < len(every) else Omission.SELECTION
    why = why if budget_s is None else Omission.BUDGET
    cases = {each.key: {case.name for case in each.cases} for each in known}
    listing = {each.key for each in known if each.has_tests}

    def narrowed(work: Work) -> Work:
        others = (name for name in cases[work.worker, work.suite] if not selects(patterns, name))
        without = tuple(sorted({*work.portion.without, *others}))
        portion = replace(work.portion, without=without, patterns=patterns)
        # Every night's plan is kept, and a suite may have 50,000 names that say nothing here.
        is_plain = portion.is_whole and budget_s is None and (work.worker, work.suite) in listing
        return replace(work, portion=Portion() if is_plain else portion)

    plan = Plan(works=tuple(map(narrowed, works)), why=why, budget_s=budget_s)
    return with_plan(night, plan, known, {each.key for each in wanted})


def with_plan(
    night: Night, plan: Plan, known: Collection[KnownSuite], wanted: Collection[object]
) -> Night:
    """A `known` suite that has no work is left out, by the user unless it is `wanted`."""
    assignments = tuple((work.worker, work.suite) for work in plan.works)
    left_out = (
        LeftOut(
            worker=each.worker,
            suite=each.suite,
            cases=tuple(case.name for case in each.cases),
            why=plan.why if each.key in wanted else Omission.SELECTION,
        )
        for each in known
        if each.key not in assignments
    )
    return replace(night, assignments=assignments, plan=replace(plan, left_out=tuple(left_out)))


def _with_open_findings(home: Home, night: Night) -> set[tuple[str, str]]:
    ours = (i for i in state.read_incidents(home) if i.project == night.project and i.is_active)
    watched = state.read_backlog(home, night.project).watched
    findings = [*watched, *(each for incident in ours for each in incident.findings)]
    return {(f.series.suite, name) for f in findings if not f.is_over for name in f.series.names}


def _interrupted_since(home: Home, night: Night) -> float:
    """When the first of the interrupted nights began that this one continues."""

    def is_continued(earlier: Night) -> bool:
        return earlier.interrupted and (earlier.pins, earlier.recipe) == (night.pins, night.recipe)

    key = night.project, night.purpose, night.branch
    ours = (n for n in reversed(read_nights(home)) if (n.project, n.purpose, n.branch) == key)
    starts = (each.started_at.timestamp() for each in itertools.takewhile(is_continued, ours))
    return min(starts, default=math.inf)
