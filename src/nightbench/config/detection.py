"""The table [detection]: which changes count, and how long to investigate them."""

import math
from typing import Annotated

from nightbench.config.values import AnyCase, Budget, Change, OneOrMany, Section, Strings
from nightbench.records.findings import Series
from nightbench.records.job import matches
from nightbench.records.metrics import Metric
from nightbench.records.results import Clock


class Override(Section):
    cases: Strings = ("*",)
    suites: Strings = ("*",)
    backends: Strings = ("*",)
    clocks: Annotated[tuple[Annotated[Clock, AnyCase], ...], OneOrMany] = ("wall", "device")
    min_change: Change | None = None
    ignore: bool = False

    def covers(self, series: Series) -> bool:
        return (
            matches(series.case, self.cases)
            and matches(series.suite, self.suites)
            and matches(series.backend, self.backends)
            and series.clock in self.clocks
        )


# Below this, two hosts with the same model of GPU already differ.
MIN_CHANGE = 0.015
# The device clock is steady enough for a rerun on one GPU to show this much.
MIN_DEVICE_CHANGE = 0.005


class Detection(Section):
    min_change: Change | None = None  # by default, that of the series' clock
    min_memory_change: Change = 0.05
    min_compile_change: Change = 0.25
    confirm_budget_s: Budget = 1800
    bisect_budget_s: Budget = 3600
    explain_budget_s: Budget = 300
    overrides: tuple[Override, ...] = ()

    def threshold(self, series: Series, metric: Metric = Metric.VALUE) -> float:
        """The least relative change that counts, which is infinite for an ignored series."""
        spec = metric.spec
        if spec.setting is None:  # it is about correctness, which no setting turns off
            return spec.least_change
        fitting = (each for each in reversed(self.overrides) if each.covers(series))
        override = next(fitting, None)
        if override and override.ignore:
            return math.inf
        given = getattr(override, spec.setting, None) or getattr(self, spec.setting)
        is_device_time = (series.clock, series.unit) == ("device", "us")
        least: float = given or (MIN_DEVICE_CHANGE if is_device_time else MIN_CHANGE)
        return max(least, spec.least_change)
