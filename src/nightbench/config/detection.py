"""The table [detection]: which changes count, and how long to investigate them."""

import math
from collections.abc import Collection
from typing import Annotated, Self

from pydantic import Field, model_validator

from nightbench.config.values import AnyCase, Budget, Change, OneOrMany, Section, Strings
from nightbench.records.environments import names_of
from nightbench.records.findings import Series
from nightbench.records.metrics import Metric
from nightbench.records.names import matches
from nightbench.records.programs import START_UP_CASES
from nightbench.records.quantities import SPEED, quantity
from nightbench.records.results import Clock
from nightbench.records.scale import TOLERANCE_AS_CHANGE

# Below this, two hosts with the same model of GPU already differ.
MIN_CHANGE = 0.015
# The device clock is steady enough for a rerun on one GPU to show this much.
MIN_DEVICE_CHANGE = 0.005
# A program starts once in each process, and spends that time on imports and the disk.
MIN_START_UP_CHANGE = 0.1
# For a metric that repeats exactly. Reordering a sum moves one by less.
MIN_EXACT_CHANGE = 0.001

Number = Annotated[float, Field(allow_inf_nan=False, strict=True)]


class Override(Section):
    cases: Strings = ("*",)
    suites: Strings = ("*",)
    backends: Strings = ("*",)
    clocks: Annotated[tuple[Annotated[Clock, AnyCase], ...], OneOrMany] = ("wall", "device")
    min_change: Change | None = None
    tolerance: Annotated[Number, Field(gt=0)] | None = None
    ignore: bool = False
    at_least: Number | None = None
    at_most: Number | None = None

    @model_validator(mode="after")
    def _agrees_with_itself(self) -> Self:
        if self.min_change and self.tolerance:
            raise ValueError("give 'min_change' or 'tolerance', and not both")
        if self.at_least is not None and self.at_most is not None and self.at_least > self.at_most:
            raise ValueError("'at_least' is above 'at_most'")
        return self

    @property
    def has_limit(self) -> bool:
        return self.at_least is not None or self.at_most is not None

    @property
    def only_limits(self) -> bool:
        return self.has_limit and not (self.min_change or self.tolerance or self.ignore)

    def covers(self, series: Series) -> bool:
        return (
            any(matches(name, self.cases) for name in series.names)
            and any(matches(name, self.suites) for name in names_of(series.suite))
            and matches(series.backend, self.backends)
            and series.clock in self.clocks
        )


class Detection(Section):
    min_change: Change | None = None  # by default, that of the series' clock
    min_memory_change: Change = 0.05
    min_compile_change: Change = 0.25
    confirm_budget_s: Budget = 1800
    bisect_budget_s: Budget = 3600
    explain_budget_s: Budget = 300
    lines_budget_s: Budget = 600
    overrides: tuple[Override, ...] = ()

    def threshold(
        self, series: Series, metric: Metric = Metric.VALUE, exact: bool = False
    ) -> float:
        """The least relative change that counts, which is infinite for an ignored series.

        `exact` says that the series' values repeat exactly.
        """
        spec = metric.spec
        if spec.setting is None:  # it is about correctness, which no setting turns off
            return spec.least_change
        override = self._override(series)
        if override and override.ignore:
            return math.inf
        if self.tolerance(series, metric):
            return TOLERANCE_AS_CHANGE
        usual = MIN_DEVICE_CHANGE if (series.clock, series.unit) == ("device", "us") else MIN_CHANGE
        if series.case in START_UP_CASES:
            usual = MIN_START_UP_CHANGE
        if exact and not SPEED.fullmatch(series.unit):
            usual = MIN_EXACT_CHANGE
        least: float = getattr(override, spec.setting, None) or getattr(self, spec.setting) or usual
        return max(least, spec.least_change)

    def tolerance(self, series: Series, metric: Metric = Metric.VALUE) -> float | None:
        """The least absolute change that counts, where that replaces the threshold."""
        override = self._override(series)
        return override.tolerance if override and metric.spec.setting == "min_change" else None

    def limits(self, series: Series) -> tuple[float, float]:
        """The least and the most that its value may be."""
        low, high = -math.inf, math.inf
        for each in (each for each in self.overrides if each.covers(series)):
            low = low if each.at_least is None else each.at_least
            high = high if each.at_most is None else each.at_most
        return low, high

    def idle_limits(self, series: Collection[Series]) -> tuple[str, ...]:
        """The case patterns of the limits that apply to none of these, and so guard nothing."""
        idle = (o for o in self.overrides if o.has_limit and not any(map(o.covers, series)))
        return tuple(", ".join(each.cases) for each in idle)

    def broken_limit(self, series: Series, value: float) -> str:
        """Such as "under at_least: 0.7, and the limit is 0.8", or "" if the value is allowed."""
        low, high = self.limits(series)
        if low <= value <= high:
            return ""
        side, limit = ("under at_least", low) if value < low else ("over at_most", high)
        measured, allowed = quantity(value, series.unit), quantity(limit, series.unit)
        return f"{side}: {measured}, and the limit is {allowed}"

    def _override(self, series: Series) -> Override | None:
        fitting = (e for e in reversed(self.overrides) if not e.only_limits and e.covers(series))
        return next(fitting, None)
