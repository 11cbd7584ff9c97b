"""Reading nightbench's own result file, which any program may have written."""

import json
from dataclasses import dataclass, fields, replace
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from nightbench.config import describe
from nightbench.home import adapter
from nightbench.records.results import RESULT_FILE_VERSION, Cell, Header, Result, Status
from nightbench.records.runs import Rejection
from nightbench.warehouse.importers.units import measured, parse_unit

MANIFEST_NAME = "manifest.json"
RESULTS_NAME = "results.jsonl"

RESULT_KEYS = {field.name for field in fields(Result)}


@dataclass(frozen=True)
class ResultFile:
    header: Header
    results: list[Result]
    # Lines that could not be read. Each also stands in `results`, as an error.
    unreadable: list[Rejection]


def read_results(path: Path) -> ResultFile:
    header, results, unreadable = Header(), [], []
    with path.open(encoding="utf-8-sig", errors="replace") as lines:
        for number, line in enumerate(lines, 1):
            if not line.strip():
                continue
            content = None
            try:
                content = json.loads(line)
                record = _record(content)
            except (ValueError, RecursionError) as error:
                reason = f"line {number}: {_cause(error)}"
                unreadable.append(Rejection(reason=reason, content=line.strip()))
                record = _stand_in(content, f"invalid value: {reason}")
            if isinstance(record, Header):
                header = _merged(header, record)
            else:
                results.append(record)
    if cause := header.disturbance:
        results = [replace(r, tainted=True, reason=r.reason or cause) for r in results]
    return ResultFile(header, results, unreadable)


def _record(content: Any) -> Header | Result:
    if not isinstance(content, dict):
        raise ValueError("a line must be a JSON object")
    if "nightbench" in content:
        header: Header = adapter(Header).validate_python(content)
        if header.nightbench > RESULT_FILE_VERSION:
            raise ValueError(f"format version {header.nightbench} needs a newer nightbench")
        return header
    if unknown := content.keys() - RESULT_KEYS:
        raise ValueError(f"unknown key {min(unknown)!r}; further facts go in 'details'")
    result: Result = adapter(Result).validate_python(content)
    if result.value is not None and result.status == Status.OK:
        unit = parse_unit(result.unit, content.get("bigger_is_better"))
        return result if result.unit == "us" else measured(result, result.value, unit)
    return result


def _cause(error: Exception) -> str:
    if isinstance(error, ValidationError):
        return describe(error.errors()[0])
    if isinstance(error, json.JSONDecodeError):
        return f"not JSON at column {error.colno} ({error.msg})"
    return "nested too deeply" if isinstance(error, RecursionError) else str(error)


def _stand_in(content: Any, reason: str) -> Result:
    """An error for the cell that a bad line was about, as far as that can be told."""
    try:
        cell = adapter(Cell).validate_python(content)
    except ValidationError:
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
    )
