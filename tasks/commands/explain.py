"""The explanation of a difference between two commits, on demand."""

import time
from contextlib import closing
from dataclasses import replace

from nightbench.checks.investigation.lab import OutOfTime
from nightbench.checks.investigation.samples import Sample
from nightbench.config import Config
from nightbench.home import Home
from nightbench.records import NightbenchError
from nightbench.records.comparison import Explained, Sides
from nightbench.records.kinds import Kind
from nightbench.records.metrics import Metric
from nightbench.records.results import Status
from nightbench.records.runs import Pins
from nightbench.tasks.commands.ends import Ends, pinned
from nightbench.tasks.execution.paired_runs import Sampler
from nightbench.tasks.explain import Explainer


def explain(
    config: Config, home: Home, named: Ends, budget_s: float
) -> tuple[Sides, list[Explained]]:
    """For each series of the config's cases: its wrong result, or its time and any more memory."""
    found = []
    failures: list[str] = []
    with pinned(config, home, named) as ends:
        runner, a, b = ends.runner, ends.a, ends.b
        explainer = Explainer(runner, budget_s)
        for suite in config.suites:
            with closing(Sampler(runner, suite, time.monotonic() + budget_s)) as sampler:
                sample = _sample(sampler, b)
            failures += filter(None, [sample.failure])
            for series, result in sample.results.items():
                if result.status == Status.UNSUPPORTED or not sampler.names.is_selected(
                    *series.names
                ):
                    continue
                kind = Kind.INCORRECT if result.status == Status.INCORRECT else Kind.SLOWER
                for metric in (Metric.VALUE, Metric.PEAK_MEMORY):
                    why = explainer.explain(a, b, series, metric, kind)
                    least = (why.before or 0) * (1 + config.detection.threshold(series, metric))
                    if why.statements and why.after is not None and why.after <= least:
                        why = replace(why, statements=(), note="its change is below the threshold")
                    if metric == Metric.VALUE or (why.after or 0) > least:
                        found.append(Explained(series=series, metric=metric, explanation=why))
    if not found:
        raise NightbenchError(f"there is no such case to explain. {' '.join(failures[:1])}".strip())
    return ends.sides, found


def _sample(sampler: Sampler, pins: Pins) -> Sample:
    """One run, to learn which series there are."""
    try:
        return sampler.sample(pins)
    except OutOfTime:
        raise NightbenchError("the time budget ran out: give a larger --budget") from None
