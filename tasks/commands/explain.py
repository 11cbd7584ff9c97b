"""The explanation of a difference between two commits, on demand."""

import time
from collections.abc import Iterator
from contextlib import closing
from dataclasses import replace
from pathlib import Path

from nightbench.checks.investigation.lab import OutOfTime
from nightbench.checks.investigation.samples import Pair, Sample
from nightbench.config import Config
from nightbench.home import Home, write_whole
from nightbench.records import NightbenchError
from nightbench.records.comparison import Explained, Sides
from nightbench.records.explanations import Cause, Statement
from nightbench.records.findings import Series, relative_change
from nightbench.records.kinds import Kind
from nightbench.records.metrics import Metric
from nightbench.records.reruns import Span
from nightbench.records.results import FAILS, Status
from nightbench.records.runs import Pins
from nightbench.report.explanation import by_cause, patch_of
from nightbench.tasks.commands.ends import Ends, pinned
from nightbench.tasks.execution.paired_runs import Sampler
from nightbench.tasks.execution.progress import PROGRESS
from nightbench.tasks.execution.runtime import digest
from nightbench.tasks.execution.suite_runner import SuiteRunner
from nightbench.tasks.execution.suites import kind_of
from nightbench.tasks.explain import Explainer
from nightbench.tasks.lines.finder import LineFinder


def explain(
    config: Config, checking: Config, home: Home, named: Ends, budget_s: float | None
) -> tuple[Sides, list[Explained], bool]:
    """For each series of the config's cases: its failure, or its time and any more memory.

    A patch is tried with the suites of `checking`. `budget_s` is for all of it. The last value
    says that Ctrl-C ended the search for lines.
    """
    started, detection = time.monotonic(), config.detection
    with pinned(checking, home, named) as ends:
        narrow = ends.runner.config.model_copy(update={"suites": config.suites})
        runner, span = replace(ends.runner, config=narrow, environments={}), (ends.a, ends.b)
        found = _profiled(
            runner, span, detection.explain_budget_s if budget_s is None else budget_s
        )
        left_s = detection.lines_budget_s
        if left_s and budget_s is not None:
            left_s = started + budget_s - time.monotonic()
        head_name = "the working tree" if named.working_tree else ""
        finder = LineFinder(runner, left_s, ends.runner, head_name)
        worse = [each for each in found if each.kind]
        for why, (worst, *_) in by_cause(sorted(worse, key=_urgency)):
            assert worst.kind
            try:
                why = finder.between(span, (worst.series, worst.metric), worst.kind, why)
            except KeyboardInterrupt:
                return ends.sides, found, True
            found[found.index(worst)] = worst = replace(worst, explanation=why)
            if patch := patch_of(worst):
                write_whole(patch_path(home, patch), patch.encode())
    return ends.sides, found, False


def patch_path(home: Home, patch: str) -> Path:
    return home.profiles / digest(patch) / "revert.patch"


def _urgency(each: Explained) -> float:
    return -abs(relative_change(each.explanation.before, each.explanation.after) or 0)


def _profiled(runner: SuiteRunner, span: Span, budget_s: float) -> list[Explained]:
    explainer, found, failures = Explainer(runner, budget_s), list[Explained](), list[str]()
    for name, suite in runner.config.suites.items():
        sampler = Sampler(runner, name, time.monotonic() + budget_s)
        with closing(sampler), PROGRESS.step(f"looking for the cases in {name}"):
            new = _sample(sampler, span[1])
            old = Sample() if kind_of(suite).profiles else _sample(sampler, span[0])
        failures += filter(None, [new.failure])
        for series, result in new.results.items():
            if result.status != Status.UNSUPPORTED and sampler.names.is_selected(*series.names):
                found += _of_series(explainer, span, series, (old, new))
    if not found:
        raise NightbenchError(f"there is no such case to explain. {' '.join(failures[:1])}".strip())
    return found


def _of_series(explainer: Explainer, span: Span, series: Series, pair: Pair) -> Iterator[Explained]:
    """The `pair` gives the values of a suite that has no profiles."""
    result, detection = pair[1].results[series], explainer.runner.config.detection
    if result.status in FAILS:
        why = explainer.explain(*span, series, Metric.VALUE, kind := Kind(result.status))
        if not (why.statements or why.note):
            why = replace(why, statements=(Statement(cause=Cause.ERRORS, text=result.reason),))
        yield Explained(series=series, metric=Metric.VALUE, explanation=why, kind=kind)
        return
    for metric in (Metric.VALUE, Metric.PEAK_MEMORY):
        why = explainer.explain(*span, series, metric, Kind.SLOWER)
        if (before := pair[0].value(series, metric)) is not None:
            why = replace(why, before=before, after=pair[1].value(series, metric))
        sign = -1 if result.bigger_is_better and metric == Metric.VALUE else 1
        rise = sign * ((why.after or 0) - (why.before or 0))
        is_worse = rise > abs(why.before or 0) * detection.threshold(series, metric)
        if why.statements and why.after is not None and not is_worse:
            why = replace(why, statements=(), note="its change is below the threshold")
        if metric == Metric.VALUE or is_worse:
            worse_as = metric.spec.kind if is_worse else None
            yield Explained(series=series, metric=metric, explanation=why, kind=worse_as)


def _sample(sampler: Sampler, pins: Pins) -> Sample:
    """One run, which also shows which series there are."""
    try:
        return sampler.sample(pins)
    except OutOfTime:
        raise NightbenchError("the time budget ran out: give a larger --budget") from None
