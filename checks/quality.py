"""Data quality, through Great Expectations. A bad row becomes an error, and the rest still load."""

import functools
import logging
import math
import os
import warnings
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import pandas as pd

from nightbench.records import NightbenchError
from nightbench.records.results import (
    LARGEST,
    MIN_SAMPLES,
    SMALLEST,
    Cell,
    Result,
    Status,
    absentees,
    json_line,
)
from nightbench.records.runs import Expectation, Rejection


@dataclass(frozen=True)
class Returned:
    """What one run gave."""

    results: Sequence[Result]
    planned: Sequence[Cell] = ()
    unreadable: int = 0  # lines


@dataclass(frozen=True)
class Validated:
    """It has one result for every cell that was returned or planned."""

    results: list[Result]
    expectations: list[Expectation]
    rejected: list[Rejection]


def validate(runs: Sequence[Returned]) -> list[Validated]:
    """All in one pass, since Great Expectations takes long to start on even the smallest frame."""
    rows = [[*run.results, *absentees(run.results, run.planned)] for run in runs]
    places = [(n, row) for n, ours in enumerate(rows) for row in ours]
    returned = [
        k < len(run.results) for run, ours in zip(runs, rows, strict=True) for k in range(len(ours))
    ]
    expectations = [
        [
            Expectation(name="schema", passed=not run.unreadable, failures=run.unreadable),
            Expectation(name="has results", passed=bool(ours), failures=0),
        ]
        for run, ours in zip(runs, rows, strict=True)
    ]
    faults: list[dict[tuple[Cell, str], str]] = [{} for _ in runs]
    for name, fault, failing in _expect(_frame(places, returned)):
        counts = Counter(places[place][0] for place in failing)
        for n, ours in enumerate(expectations):
            ours.append(Expectation(name=name, passed=not counts[n], failures=counts[n]))
        for n, row in (places[place] for place in failing if fault):
            faults[n][_key(row)] = f"invalid value: {fault}"
    return list(map(_validated, rows, expectations, faults))


def _validated(
    rows: Sequence[Result], expectations: list[Expectation], faults: Mapping[tuple[Cell, str], str]
) -> Validated:
    kept, rejected = {}, []
    for row in rows:
        if fault := faults.get(key := _key(row), ""):
            rejected.append(Rejection(reason=fault, content=json_line(row).strip()))
        kept[key] = _as_error(row, fault) if fault else row
    return Validated(list(kept.values()), expectations, rejected)


def _key(row: Result) -> tuple[Cell, str]:
    """One cell may report a time and a throughput."""
    return row.cell, row.unit


def _as_error(row: Result, reason: str) -> Result:
    # A row that already failed keeps its own, more telling reason.
    reason = row.reason if row.status == Status.ERROR else reason
    blank = Result(**vars(row.cell), status=Status.ERROR, reason=reason)
    return replace(blank, version=row.version, unit=row.unit, bigger_is_better=row.bigger_is_better)


def _frame(rows: Sequence[tuple[int, Result]], returned: Sequence[bool]) -> pd.DataFrame:
    """Null means "does not apply": Great Expectations skips it, and so NaN is mapped to inf."""

    def numbers(row: Result) -> tuple[float | None, ...]:
        if row.status != Status.OK:
            return None, None, None, None
        if row.unit != "us":
            size = math.inf if row.value is None or math.isnan(row.value) else abs(row.value)
            return None, None, None, size
        given = [time for time in (row.median_us, row.value) if time is not None]
        times = [math.inf if math.isnan(time) else time for time in (*row.samples_us, *given)]
        shortest, longest = (pick(times, default=math.inf) for pick in (min, max))
        return shortest, longest, len(row.samples_us) or None, None

    columns = ["shortest", "longest", "samples", "magnitude"]
    frame = pd.DataFrame((numbers(row) for _, row in rows), columns=columns, dtype=float)
    frame["case"] = [row.case.strip() for _, row in rows]
    frame["cell"] = [repr((n, r.case, r.backend, r.clock, r.cache, r.unit)) for n, r in rows]
    frame["returned"] = returned
    return frame


def prepare() -> None:
    """Do now the slow work that the first validation would."""
    _expectations()


@functools.cache
def _expectations() -> tuple[Any, Any, dict[str, str]]:
    """Where frames go, the suite, and by expectation the fault of a row that fails it."""
    os.environ["GX_ANALYTICS_ENABLED"] = "false"
    logging.getLogger("great_expectations").setLevel(logging.ERROR)
    with warnings.catch_warnings(action="ignore"):
        import great_expectations as gx
        import great_expectations.expectations as gxe
        from great_expectations.data_context.types import base

    base.logger.setLevel(logging.ERROR)
    between: Any = gxe.ExpectColumnValuesToBeBetween
    suite: dict[str, tuple[str, Any]] = {
        "planned cases returned": (
            "",
            gxe.ExpectColumnValuesToBeInSet(column="returned", value_set=[True]),
        ),
        "cases have names": (
            "the case has no name",
            gxe.ExpectColumnValuesToNotBeInSet(column="case", value_set=[""]),
        ),
        "enough samples": (
            f"fewer than {MIN_SAMPLES} samples",
            between(column="samples", min_value=MIN_SAMPLES),
        ),
        "times are positive": (
            "a time is zero or negative",
            between(column="shortest", min_value=SMALLEST),
        ),
        "times are finite": (
            "a time is absent or not finite",
            between(column="longest", max_value=LARGEST),
        ),
        "values are finite": (
            "the value is not finite",
            between(column="magnitude", max_value=LARGEST),
        ),
        "keys are unique": (
            "the cell was reported more than once",
            gxe.ExpectColumnValuesToBeUnique(column="cell"),
        ),
    }
    context = gx.get_context(mode="ephemeral")
    context.variables.progress_bars = base.ProgressBarsConfig(globally=False)
    asset = context.data_sources.add_pandas("run").add_dataframe_asset("results")
    named = [each.copy(update={"description": name}) for name, (_, each) in suite.items()]
    return (
        asset.add_batch_definition_whole_dataframe("all"),
        gx.ExpectationSuite(name="results", expectations=named),
        {name: fault for name, (fault, _) in suite.items()},
    )


def _expect(frame: pd.DataFrame) -> Iterator[tuple[str, str, list[int]]]:
    """For each expectation: its name, the fault of a row that fails it, and the rows that do."""
    frames, suite, faults = _expectations()
    report = frames.get_batch({"dataframe": frame}).validate(suite, result_format="COMPLETE")
    outcomes = {each.expectation_config.description: each for each in report.results}
    for name, fault in faults.items():
        failing = outcomes[name].result.get("unexpected_index_list") or []
        if not (failing or outcomes[name].success or frame.empty):
            raise NightbenchError(f"cannot check that {name}: {outcomes[name].exception_info}")
        yield name, fault, failing
