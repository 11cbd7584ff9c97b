"""A GPU report's sampling table, which says how each cell was timed, or why it was not."""

import re
import statistics
from collections.abc import Mapping
from dataclasses import replace

from nightbench.records.results import MIN_SAMPLES, Result, Status
from nightbench.warehouse.importers.tenferro.lines import Line, Table
from nightbench.warehouse.importers.tenferro.terms import untimed
from nightbench.warehouse.parsing.source import Source

SAMPLING = re.compile(r"(?:Case|Problem) Backend Ops/sample")
FLOAT = r"\d+(?:\.\d+)?(?:e[-+]\d+)?"
CALLS, BATCHES, RATIO = "Ops/sample", "Raw batch ms", "Verification error/tolerance"
COUNTS = {CALLS: "calls_per_sample", "Samples": "samples"}
# For text that has only spaces between its cells.
HEADING = rf"{BATCHES}|{RATIO}|Median batch ms|Copy ratio|Setup and precision|Scope / reason|\S+"
# The tables of times are rounded to 0.001 ms, and the batches to six digits or fewer.
ROUNDING_US, ROUNDING = 0.5, 0.01

Row = Mapping[str, str]


def with_sampling(source: Source, table: Table, results: list[Result]) -> list[Result]:
    headings = table.header.cells or re.findall(HEADING, table.header.text)
    rows = {}
    for line in table.rows:
        cells = _cells(source, headings, line)
        rows[cells[0], cells[1]] = dict(zip(headings, cells, strict=True))
    for result in results:
        # Only this layout lists every cell, and only it says which untimed ones were verified.
        if RATIO in headings and (result.case, result.backend) not in rows:
            cause = f"is cut short: the sampling table lacks {result.case} on {result.backend}"
            raise source.bad(cause, table.rows[-1].place)
    return [
        _explained(result, row, row[headings[-1]]) if row else result
        for result in results
        for row in [rows.get((result.case, result.backend))]
    ]


def _cells(source: Source, headings: list[str], line: Line) -> list[str]:
    if len(line.cells) == len(headings):
        return line.cells
    columns = [r"((?:\S+, )*\S+)" if name == BATCHES else r"(\S+)" for name in headings[:-1]]
    if not (found := re.fullmatch(" ".join(columns) + "(?: (.*))?", line.text)):
        raise source.bad("is cut short or malformed: expected a row of sampling", line.place)
    return list(found.groups(""))


def _explained(result: Result, row: Row, remark: str) -> Result:
    counts = {name: int(row[key]) for key, name in COUNTS.items() if row.get(key, "").isdecimal()}
    result = replace(result, details=counts)
    if re.fullmatch(FLOAT, row.get(RATIO, "")):
        return replace(result, error_ratio=float(row[RATIO]))
    if result.status is Status.UNSUPPORTED and remark.strip("—"):
        return untimed(result, "unsupported", remark)
    calls = counts.get(COUNTS[CALLS])
    if calls and re.fullmatch(rf"{FLOAT}(?:, {FLOAT})*", row.get(BATCHES, "")):
        return _with_samples(result, [float(ms) * 1e3 / calls for ms in row[BATCHES].split(",")])
    return result


def _with_samples(result: Result, samples: list[float]) -> Result:
    """The samples' median replaces the rounded one, if it is what was rounded."""
    median = statistics.median(samples)
    if result.value is None or abs(median - result.value) > ROUNDING_US + ROUNDING * median:
        return result
    kept = tuple(samples) if len(samples) >= MIN_SAMPLES and min(samples) > 0 else ()
    return replace(result, value=median, samples_us=kept)
