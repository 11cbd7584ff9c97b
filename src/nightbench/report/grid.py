"""One run as a table: a row for each case, a column for each backend, and notes under it."""

import statistics
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

from nightbench.records.results import Result, Status


@dataclass(frozen=True)
class Grid:
    title: str
    columns: list[str]
    rows: list[list[str]]
    notes: list[str]


def median_and_iqr(result: Result) -> tuple[float | None, float | None]:
    if len(result.samples_us) < 2:
        return result.median_us, result.iqr_us
    low, middle, high = statistics.quantiles(result.samples_us, method="inclusive")
    return middle, high - low


def grids(results: Sequence[Result]) -> list[Grid]:
    """One for each clock and cache mode."""
    modes = defaultdict(list)
    for result in results:
        modes[result.clock, result.cache].append(result)
    return [
        _grid(f"{clock.capitalize()} clock, {cache} cache: median (IQR) in µs", ours)
        for (clock, cache), ours in modes.items()
    ]


def _grid(title: str, results: Sequence[Result]) -> Grid:
    backends = list(dict.fromkeys(result.backend for result in results))
    reasons: dict[str, int] = {}
    rows: dict[str, list[str]] = defaultdict(lambda: [""] * len(backends))
    for result in results:
        median, iqr = median_and_iqr(result)
        text = f"{median:.4g} ({iqr or 0:.2g})" if median else str(result.status)
        text += " tainted" * result.tainted
        if result.reason:
            text += f" [{reasons.setdefault(result.reason, len(reasons) + 1)}]"
        rows[result.case][backends.index(result.backend)] = text
    notes = [_sampling(each, [r for r in results if r.backend == each]) for each in backends]
    notes += [f"[{number}] {reason}" for reason, number in reasons.items()]
    return Grid(title, ["case", *backends], [[case, *cells] for case, cells in rows.items()], notes)


def _sampling(backend: str, results: Sequence[Result]) -> str:
    def counted(values: Sequence[object]) -> str:
        return ", ".join(f"{count} {value}" for value, count in Counter(values).most_common())

    def span(values: Sequence[int]) -> str:
        return " to ".join(map(str, sorted({min(values), max(values)})))

    text = f"{backend}: {counted([result.status for result in results])}"
    timed = [r for r in results if r.status == Status.OK and "stopped" in r.details]
    if not timed:
        return text
    methods, calls, warm_ups, stopped = (
        [result.details[key] for result in timed]
        for key in ("method", "calls_per_sample", "warm_ups", "stopped")
    )
    samples = span([len(result.samples_us) for result in timed])
    return (
        f"{text}. Method: {counted(methods)}. {samples} samples of {span(calls)} calls, "
        f"after {span(warm_ups)} to warm up. Stopped: {counted(stopped)}."
    )
