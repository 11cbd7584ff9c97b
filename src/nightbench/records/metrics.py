"""The numbers of a result that nights track. Each is declared here, and nowhere else."""

import statistics
from collections.abc import Callable
from dataclasses import dataclass
from enum import StrEnum

from nightbench.records.kinds import Kind
from nightbench.records.results import Result, trimmed_mean

# Below this share of the tolerance, error ratios count as equal.
LEAST_ERROR = 0.002
# And compile times below this, of which loading libraries and modules is a large part.
LEAST_COMPILE_US = 250_000
# And a test's durations below this.
LEAST_DURATION_US = 250_000


class Metric(StrEnum):
    """The values are stored in findings."""

    VALUE = "value"
    MEAN = "mean"
    PEAK_MEMORY = "peak_memory"
    ERROR_RATIO = "error_ratio"
    COMPILE = "compile"
    RELATIVE_ERROR = "relative_error"
    DURATION = "duration"

    @property
    def spec(self) -> "MetricSpec":
        return SPECS[self]


@dataclass(frozen=True, kw_only=True)
class MetricSpec:
    """How to read, judge and describe one metric. Smaller is better, except for some values."""

    # An expression over the table `measurements`, and the same number from a rerun's result.
    sql: str
    read: Callable[[Result], float | None]
    # For labels and charts. With no unit, it is in that of its series.
    title: str
    unit: str | None = None
    note: str = ""
    # The kind of its findings, and what a headline says of a case in which it got worse.
    kind: Kind = Kind.SLOWER
    worse: str = "slower"
    # The key of [detection] that gives its threshold, and the least that this may be.
    setting: str | None = "min_change"
    least_change: float = 0
    # It comes from the timing, and so is not trusted in a tainted result.
    timed: bool = False
    # The change point detector watches it. Otherwise it has a rule of its own in `checks`.
    change_points: bool = True
    # History alone cannot be believed, so a change counts only once a rerun has confirmed it.
    needs_confirming: bool = False


def _value(result: Result) -> float | None:
    value = result.median_us if result.value is None else result.value
    return statistics.median(result.samples_us) if value is None and result.samples_us else value


def _error_ratio(result: Result) -> float | None:
    return None if result.error_ratio is None else max(result.error_ratio, LEAST_ERROR)


def _compile_us(result: Result) -> float | None:
    return None if result.compile_us is None else max(result.compile_us, LEAST_COMPILE_US)


def _duration_us(result: Result) -> float | None:
    return None if result.duration_us is None else max(result.duration_us, LEAST_DURATION_US)


SPECS = {
    # The median time, or the value of a result that is no time.
    Metric.VALUE: MetricSpec(sql="value", read=_value, title="median", timed=True),
    Metric.MEAN: MetricSpec(
        sql="mean_us",
        read=lambda result: trimmed_mean(result.samples_us),
        title="mean",
        note="It leaves out one-off spikes, and shows a cost that falls on a minority of calls.",
        least_change=0.05,  # since it is noisier than the median
        timed=True,
    ),
    Metric.PEAK_MEMORY: MetricSpec(
        sql="peak_memory_bytes",
        read=lambda result: result.peak_memory_bytes,
        title="peak memory",
        unit="bytes",
        kind=Kind.MEMORY,
        worse="using more memory",
        setting="min_memory_change",
    ),
    Metric.ERROR_RATIO: MetricSpec(
        sql="error_ratio",
        read=_error_ratio,
        title="error ratio",
        unit="of the tolerance",
        note="Above 1 a result is incorrect.",
        kind=Kind.PRECISION,
        worse="less precise",
        setting=None,
        least_change=2,  # since it varies two- or threefold with the inputs and the order of a sum
        change_points=False,
    ),
    Metric.COMPILE: MetricSpec(
        sql=f"if(compile_us < {LEAST_COMPILE_US}, {LEAST_COMPILE_US}, compile_us)",
        read=_compile_us,
        title="compile time",
        unit="us",
        note="What the first call takes beyond a later one. Anything under 250 ms counts as that.",
        worse="slower to compile",
        setting="min_compile_change",
        # Cases share kernels and a compiler's start-up, for which the first of them pays.
        needs_confirming=True,
    ),
    # Unlike the error ratio, it stays as it is when a commit loosens the test's tolerance.
    Metric.RELATIVE_ERROR: MetricSpec(
        sql="relative_error",
        read=lambda result: result.relative_error,
        title="relative error",
        unit="of the values' size",
        kind=Kind.PRECISION,
        worse="less precise",
        setting=None,
        least_change=2,
        change_points=False,
        needs_confirming=True,  # since the test's inputs may be random, or may have been edited
    ),
    Metric.DURATION: MetricSpec(
        sql=f"if(duration_us < {LEAST_DURATION_US}, {LEAST_DURATION_US}, duration_us)",
        read=_duration_us,
        title="duration",
        unit="us",
        note="With its fixtures. Anything under 250 ms counts as that.",
        least_change=2,
        change_points=False,
        needs_confirming=True,
    ),
}
