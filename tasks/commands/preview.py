"""`--dry-run`: what a night or a backfill would measure. Nothing is built, run or kept."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace

from nightbench.checks.planning import choice
from nightbench.config import Config
from nightbench.home import Home
from nightbench.records.plans import LeftOut, Omission, Preview, Selection, Step, Work
from nightbench.records.runs import Night
from nightbench.tasks.commands.backfill import BETWEEN
from nightbench.tasks.pin import temporary_night
from nightbench.tasks.planning.nights import planned
from nightbench.tasks.planning.omissions import as_shown, naming, unselected
from nightbench.tasks.planning.ranges import RangePlanner, end_of


def of_a_night(config: Config, home: Home, ref: str | None, selection: Selection) -> Preview:
    with temporary_night(config, home, ref=ref) as pinned:
        night = planned(config, home, replace(pinned, purpose="night"), selection, resume=True)
    plan, commits = night.plan, [night.commit_sha] if night.commit_sha else []
    in_part = (
        LeftOut(worker=work.worker, suite=work.suite, cases=work.portion.without, why=plan.why)
        for work in plan.works
        if work.portion.without
    )
    left_out = as_shown(home, night, [*in_part, *plan.left_out])
    return Preview(steps=tuple(steps(home, night, plan.works, commits)), left_out=tuple(left_out))


def of_a_backfill(
    config: Config, home: Home, span: str, every: int, selection: Selection
) -> Preview:
    with temporary_night(config, home, ref=end_of(config, span)) as last:
        planner = RangePlanner(config, home, last, span, every, selection)
        left_s = math.inf if selection.budget_s is None else selection.budget_s
        found, left_out = list[Step](), list(unselected(planner.all_suites, planner.suites))
        for commits, detail in ((planner.ends, ""), (planner.middle, BETWEEN)):
            due = planner.due(commits)
            chosen = choice.within(due, left_s / len(commits)) if due and left_s > 0 else []
            found += steps(home, last, choice.works_of(chosen), commits)
            omitted = choice.left_out_of(choice.without(due, chosen), Omission.BUDGET)
            left_out += [replace(each, detail=detail) for each in omitted]
            if omitted:
                break
            left_s -= choice.cost_s(chosen) * len(commits)
    return Preview(steps=tuple(found), left_out=tuple(as_shown(home, last, left_out)))


def steps(
    home: Home, night: Night, works: Sequence[Work], commits: Sequence[str], runs: int = 0
) -> Iterator[Step]:
    """Each work has one run at each commit, unless `runs` says more."""
    shown = naming(home, night)
    for work in works:
        cases = shown(work.suite, work.portion.names)
        yield Step(work=work, cases=cases, commits=tuple(commits), runs=runs or len(commits) or 1)
