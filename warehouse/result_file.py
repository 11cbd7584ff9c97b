"""Reading nightbench's own result file, which any program may have written."""

import json
from collections.abc import Iterator
from dataclasses import dataclass, fields, replace
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from nightbench.config import describe
from nightbench.home import adapter
from nightbench.records.results import RESULT_FILE_VERSION, Cell, Header, Result, Status
from nightbench.records.runs import Rejection
from nightbench.warehouse.parsing.json import parse_json
from nightbench.warehouse.parsing.units import measured, parse_unit

MANIFEST_NAME = "manifest.json"
RESULTS_NAME = "results.jsonl"

RESULT_KEYS = {field.name for field in fields(Result)}
# Room for three million samples.
MAX_LINE = 64 * 2**20
# How many characters of an unreadable line are stored.
MAX_REJECTED = 2**16
# A rerun names its cases in an environment variable.
MAX_NAME = 10_000
MAX_INTEGER = 2**63 - 1


@dataclass(frozen=True)
class ResultFile:
    header: Header
    results: list[Result]
    # Lines that could not be read. Each also appears in `results`, as an error.
    unreadable: list[Rejection]


def read_results(path: Path) -> ResultFile:
    header, results, unreadable, passed_over = Header(), [], [], list[str]()
    for number, line in enumerate(_lines(path), 1):
        if not line.strip():
            continue
        content = None
        try:
            if len(line) > MAX_LINE:
                raise ValueError(f"is longer than the limit of {MAX_LINE // 2**20} MiB")
            content = parse_json(line)
            record = _record(content)
        except ValueError as error:
            reason = f"line {number}: {_cause(error)}"
            unreadable.append(Rejection(reason=reason, content=line[:MAX_REJECTED].strip()))
            record = _error_result(content, f"invalid value: {reason}")
        if isinstance(record, Header):
            header = _merged(header, record)
            passed_over += record.passed_over
        else:
            results.append(record)
    if cause := header.disturbance:
        results = [replace(r, tainted=True, reason=r.reason or cause) for r in results]
    if header.stopped:
        returned = {each.cell for each in results}
        unreached = (cell.case for cell in header.planned if cell not in returned)
        planned = tuple(cell for cell in header.planned if cell in returned)
        left_out = tuple(dict.fromkeys([*header.left_out, *unreached]))
        header = replace(header, planned=planned, left_out=left_out)
    return ResultFile(replace(header, passed_over=tuple(passed_over)), results, unreadable)


def _lines(path: Path) -> Iterator[str]:
    """The file's lines. One that is too long is cut to just over MAX_LINE characters."""
    with path.open(encoding="utf-8-sig", errors="replace") as file:
        while line := file.readline(MAX_LINE + 1):
            yield line
            while line and not line.endswith("\n"):
                line = file.readline(2**20)


def _record(content: Any) -> Header | Result:
    if not isinstance(content, dict):
        raise ValueError("a line must be a JSON object")
    if "nightbench" in content:
        header: Header = adapter(Header).validate_python(content)
        if header.nightbench > RESULT_FILE_VERSION:
            raise ValueError(f"format version {header.nightbench} needs a newer nightbench")
        for cell in header.planned:
            _check_names(cell)
        return header
    if unknown := content.keys() - RESULT_KEYS:
        raise ValueError(f"unknown key {min(unknown)!r}; further facts go in 'details'")
    result: Result = adapter(Result).validate_python(content)
    _check_integers(result)
    _check_names(result)
    if result.unit == "us":
        return replace(result, bigger_is_better=False)
    stated = result.bigger_is_better if content.get("bigger_is_better") is not None else None
    unit = parse_unit(result.unit, stated)
    if result.value is not None and result.status == Status.OK:
        return measured(result, result.value, unit)
    return replace(result, bigger_is_better=unit.bigger_is_better)


def _check_integers(result: Result) -> None:
    for key, value in (pair for each in (result, *result.kernels) for pair in vars(each).items()):
        numbers = value if key in ("grid", "block") and value else [value]
        if any(isinstance(each, int) and abs(each) > MAX_INTEGER for each in numbers):
            raise ValueError(f"{key} cannot be stored: the limit is 2**63 - 1")


def _check_names(cell: Cell) -> None:
    for key, name in (("case", cell.case), ("backend", cell.backend)):
        if "\0" in name:
            raise ValueError(f"{key}: a name cannot hold a NUL character")
        if len(name) > MAX_NAME:
            raise ValueError(f"{key}: is longer than the limit of {MAX_NAME:,} characters")


def _cause(error: Exception) -> str:
    if isinstance(error, ValidationError):
        return describe(error.errors()[0])
    if isinstance(error, json.JSONDecodeError):
        return f"not JSON at column {error.colno} ({error.msg})"
    return str(error)


def _error_result(content: Any, reason: str) -> Result:
    """An error for the cell that a bad line was about, as far as that can be told."""
    try:
        cell = adapter(Cell).validate_python(content)
        _check_names(cell)
    except ValueError:
        cell = Cell(case="(unreadable line)")
    return Result(**vars(cell), status=Status.ERROR, reason=reason)


def _merged(header: Header, more: Header) -> Header:
    return replace(
        header,
        suite=more.suite or header.suite,
        device=more.device or header.device,
        measured_at=header.measured_at or more.measured_at,
        environment={**header.environment, **more.environment},
        disturbance=header.disturbance or more.disturbance,
        planned=header.planned + more.planned,
        left_out=header.left_out + more.left_out,
        stopped=header.stopped or more.stopped,
    )
