"""The scale on which a metric's changes add up, and on which larger is always worse."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike, NDArray

# Zero has no logarithm, so whatever is nearer to it than this share of the largest value is zero.
ZERO = 0.001
# Where changes are absolute, one of the tolerance counts as much as this relative change does.
TOLERANCE_AS_CHANGE = 0.015


@dataclass(frozen=True)
class Scale:
    """A value's cost is its logarithm, mirrored below zero, so that changes are ratios.

    With a `tolerance` the cost is linear instead, and changes are differences.
    """

    zero: float
    bigger_is_better: bool = False
    tolerance: float | None = None
    # A linear cost starts here, which keeps it small.
    start: float = 0

    @classmethod
    def of(
        cls, values: Sequence[float], bigger_is_better: bool = False, tolerance: float | None = None
    ) -> "Scale":
        """One that suits these values."""
        has_one_sign = min(values) > 0 or max(values) < 0
        unit = (min if has_one_sign else max)(map(abs, values))
        return cls(ZERO * (unit or 1), bigger_is_better, tolerance, values[0])

    def cost(self, values: ArrayLike) -> NDArray[np.float64]:
        given = np.asarray(values, float)
        if self.tolerance:
            cost = (given - self.start) / self.tolerance * math.log1p(TOLERANCE_AS_CHANGE)
        else:
            cost = np.sign(given) * np.log(np.maximum(np.abs(given) / self.zero, 1))
        return np.asarray(-cost if self.bigger_is_better else cost)

    def value(self, cost: float) -> float:
        cost = -cost if self.bigger_is_better else cost
        if self.tolerance:
            return self.start + cost * self.tolerance / math.log1p(TOLERANCE_AS_CHANGE)
        return math.copysign(self.zero * math.exp(abs(cost)), cost) if abs(cost) > ZERO else 0

    def worsened(self, value: float, size: float) -> float:
        return self.value(float(self.cost(value)) + size)
