"""Google Benchmark's JSON, as `--benchmark_out` writes it."""

import math
import re
from collections import defaultdict
from dataclasses import replace
from datetime import datetime
from typing import Any, Literal

from pydantic import BaseModel, Field

from nightbench.records.params import params_details
from nightbench.records.results import Clock, Result, Status
from nightbench.records.runs import Run
from nightbench.warehouse.batch import Batch
from nightbench.warehouse.parsing.absent import Number
from nightbench.warehouse.parsing.source import Source
from nightbench.warehouse.parsing.units import MICROSECONDS, parse_unit, repeated

NAME = "google-benchmark"

# Older releases print what printf makes of a float. Strings are matched only to skip them.
NOT_FINITE = re.compile(r'"(?:[^"\\]|\\.)*+"?|(?P<bare>-?\b(?:nan(?:\(ind\))?|inf\b))')
# Aggregates that are not the time of a call.
NO_LATENCY = ("_stddev", "_cv", "_BigO", "_RMS")
BOOKKEEPING = {"family_index", "per_family_instance_index", "repetition_index", "repetitions"}


class Context(BaseModel, extra="allow"):
    # Some releases wrote the date in the machine's locale, so day and month are ambiguous.
    date: datetime | str | None = Field(None, union_mode="left_to_right")


class Row(BaseModel, extra="allow"):
    name: str
    run_type: str | None = None
    aggregate_name: str = ""
    real_time: Number | None = None
    time_unit: Literal["ns", "us", "ms", "s"] = "ns"
    error_occurred: bool = False
    error_message: str = ""
    skipped: bool = False
    skip_message: str = ""


class Report(BaseModel):
    context: Context = Context(date=None)
    benchmarks: list[Row]


def recognises(source: Source) -> bool:
    head = source.head.lstrip()
    if re.match(r'\{\s*"context"\s*:\s*\{\s*"date"', head):
        return True
    return head.startswith("{") and '"benchmarks"' in head and '"real_time"' in head


def read(source: Source) -> Batch:
    text = NOT_FINITE.sub(lambda found: "NaN" if found["bare"] else found[0], source.text)
    report = source.json(Report, text)
    if not report.benchmarks:
        raise source.bad("holds no benchmarks")
    names = {row.name for row in report.benchmarks}
    cases: dict[str, dict[str, list[Row]]] = defaultdict(lambda: defaultdict(list))
    for row in report.benchmarks:
        aggregate = _aggregate(row, names)
        if aggregate in {"", "median", "mean"}:
            case = row.name.removesuffix(f"_{aggregate}") if aggregate else row.name
            cases[case][aggregate].append(row)
    if not cases:
        raise source.bad("holds no latency, only aggregates such as the standard deviation")
    results = [
        _result(case, rows[""] or rows["median"] or rows["mean"]) for case, rows in cases.items()
    ]
    return Batch.of([(_run(source, report.context), results)])


def _aggregate(row: Row, names: set[str]) -> str:
    """Which statistic a row holds, or "" for a repetition."""
    stem, _, suffix = row.name.rpartition("_")
    if row.run_type:
        return (row.aggregate_name or suffix) if row.run_type == "aggregate" else ""
    # Old files have only the suffix. A mean comes with a deviation; a lone BM_mean is a benchmark.
    is_centre = suffix in {"mean", "median"} and not names.isdisjoint({stem, f"{stem}_stddev"})
    return suffix if is_centre or row.name.endswith(NO_LATENCY) else ""


def clock_of(case: str) -> Clock:
    """With UseManualTime, `real_time` is what the benchmark timed itself, as by CUDA events."""
    return "device" if re.search(r"/manual_time(/|_|$)", case) else "wall"


def _result(case: str, rows: list[Row]) -> Result:
    blank = Result(case=case, clock=clock_of(case))
    for row in rows:
        if row.error_occurred:
            return replace(blank, status=Status.ERROR, reason=f"crash: {row.error_message}")
        if row.skipped:
            return replace(blank, status=Status.UNSUPPORTED, reason=row.skip_message)
        if _not_finite(row.real_time):
            reason = "invalid value: real_time is not finite"
            return replace(blank, status=Status.ERROR, reason=reason)
    times = [row.real_time and row.real_time * MICROSECONDS[row.time_unit] for row in rows]
    details = _counters(rows[0]) | params_details(_arguments(case))
    return repeated(replace(blank, details=details), times, parse_unit("us"))


def _arguments(case: str) -> dict[str, int]:
    """As in BM_copy/8/stride:2. One without a name is called after its position."""
    found = enumerate(re.findall(r"/(?:(\w+):)?(-?\d{1,18})(?=/|$)", case))
    return {name or f"arg{n}": int(value) for n, (name, value) in found}


def _not_finite(value: object) -> bool:
    return isinstance(value, float) and not math.isfinite(value)


def _counters(row: Row) -> dict[str, Any]:
    """Counters have no unit, and are mostly sizes or repeat the time, so they go to `details`."""
    given = (row.model_extra or {}).items()
    counters = {k: None if _not_finite(v) else v for k, v in given if k not in BOOKKEEPING}
    counters.pop("run_name", None)
    return counters | {"time_unit": row.time_unit}


def _run(source: Source, context: Context) -> Run:
    # The load and the clock rate differ on every run, and would pass for a changed environment.
    environment = {
        "host" if key == "host_name" else key: str(value)
        for key, value in (context.model_extra or {}).items()
        if isinstance(value, str | int) and key not in {"mhz_per_cpu", "executable"}
    }
    # The file does not name the CPU, but the sizes of its caches tell most models apart.
    caches = (context.model_extra or {}).get("caches")
    if isinstance(caches, list):
        sizes = (str(each.get("size")) for each in caches if isinstance(each, dict))
        environment["caches"] = "/".join(sizes)
    if isinstance(context.date, str):
        return Run(environment=environment, note=f"the date {context.date!r} was not understood")
    return Run(environment=environment, measured_at=context.date)
