"""As much of an order as fits in a time, as work for each suite."""

import math
from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import replace

from nightbench.checks.planning.order import Candidate, startup_s
from nightbench.records.plans import KnownSuite, LeftOut, Omission, Portion, Work
from nightbench.records.results import WHOLE_SUITE


def cost_s(chosen: Collection[Candidate]) -> float:
    """Of one run of each, on the worker that has the most to do."""
    totals = defaultdict[str, float](float)
    for suite in {each.suite.key: each.suite for each in chosen}.values():
        totals[suite.worker] += startup_s(suite)
    for each in chosen:
        totals[each.suite.worker] += each.seconds
    return max(totals.values(), default=0)


def within(order: Sequence[Candidate], seconds: float = math.inf) -> list[Candidate]:
    """Each worker takes its first whatever that costs, or a costly case would never be measured."""
    chosen, started, spent = [], set[object](), dict[str, float]()
    for each in order:
        worker, key = each.suite.worker, each.suite.key
        total = spent.get(worker, 0) + each.seconds + startup_s(each.suite) * (key not in started)
        if worker not in spent or total <= seconds:
            chosen.append(each)
            started.add(key)
            spent[worker] = total
    return chosen


def without(order: Sequence[Candidate], chosen: Collection[Candidate]) -> list[Candidate]:
    taken = set(chosen)
    return [each for each in order if each not in taken]


def in_whole_suites(order: Sequence[Candidate], seconds: float) -> list[Candidate]:
    """The first suites that fit, each with all of its cases. A suite then starts only once."""
    chosen = list[Candidate]()
    for ours in _by_suite(order).values():
        if chosen and cost_s([*chosen, *ours]) > seconds:
            break
        chosen += ours
    return chosen


def for_a_night(order: Sequence[Candidate], seconds: float) -> list[Work]:
    """Each worker's first case is owed: it is measured even if the estimates were too low."""
    chosen = within(order, seconds)
    first = {each.suite.worker: each for each in reversed(chosen)}
    owed = {each.suite.key: each.case.name for each in first.values()}
    return [
        replace(w, portion=replace(w.portion, owed=owed.get((w.worker, w.suite))))
        for w in works_of(chosen)
    ]


def works_of(chosen: Sequence[Candidate]) -> list[Work]:
    return [_work(ours[0].suite, ours) for ours in _by_suite(chosen).values()]


def _work(suite: KnownSuite, chosen: Sequence[Candidate]) -> Work:
    names = [each.case.name for each in chosen if each.case.name != WHOLE_SUITE]
    known = {each.name for each in suite.cases if suite.divisible}
    return Work(
        worker=suite.worker,
        suite=suite.suite,
        portion=Portion(names=tuple(names), without=tuple(sorted(known.difference(names)))),
        cases=len(names),
        seconds=cost_s(chosen),
        startup_s=startup_s(suite),
        touched_by=tuple(dict.fromkeys(file for each in chosen for file in each.touch.files)),
        may_be_set_aside=suite.is_set_aside,
    )


def left_out_of(omitted: Sequence[Candidate], why: Omission) -> list[LeftOut]:
    found = []
    for (worker, suite), ours in _by_suite(omitted).items():
        known = ours[0].suite
        cases = [each.case for each in ours] if known.divisible else known.cases
        names = tuple(each.name for each in cases if each.name != WHOLE_SUITE)
        found.append(LeftOut(worker=worker, suite=suite, cases=names, why=why))
    return found


def _by_suite(candidates: Sequence[Candidate]) -> dict[tuple[str, str], list[Candidate]]:
    found = defaultdict(list)
    for each in candidates:
        found[each.suite.key].append(each)
    return found
