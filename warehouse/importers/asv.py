"""airspeed velocity's results folder: benchmarks.json, and below it one folder per machine."""

import itertools
import math
import re
from collections.abc import Iterator
from dataclasses import replace
from datetime import datetime
from typing import Any

from pydantic import BaseModel

from nightbench.records.params import params_details, parsed_param, without_addresses
from nightbench.records.results import UNKNOWN, Result, Status
from nightbench.records.runs import Run
from nightbench.warehouse.batch import Batch
from nightbench.warehouse.parsing.absent import Number
from nightbench.warehouse.parsing.source import Source
from nightbench.warehouse.parsing.units import Unit, measured, parse_unit, with_spread

NAME = "asv"

LAYOUT = 2
INDEX = "benchmarks.json"
DESCRIPTIONS = {INDEX: r'"(code|param_names)"\s*:', "machine.json": r'"(arch|machine)"\s*:'}
# A failed benchmark has one null for all its combinations, so the file's size does not bound them.
MAX_COMBINATIONS = 100_000


class Description(BaseModel):
    unit: str | None = None
    param_names: Any = None


class Row(BaseModel):
    """Each list has one entry per combination of `params`. Trailing nulls are left off a row."""

    result: list[Number | None] | None = None
    params: list[list[str]] | None = None
    version: str | None = None
    stats_q_25: list[float | None] | None = None
    stats_q_75: list[float | None] | None = None
    samples: list[list[float] | None] | None = None


class Report(BaseModel):
    commit_hash: str
    env_name: str
    date: datetime | None = None
    params: dict[str, Any] = {}
    result_columns: list[str]
    results: dict[str, list[Any]]


def recognises(source: Source) -> bool:
    head, name = source.head.lstrip(), source.path.name
    if not head.startswith("{"):
        return False
    if name in DESCRIPTIONS and re.search(DESCRIPTIONS[name], head):
        return True
    named_by_asv = re.fullmatch(r"[0-9a-f]{8}-.*py.*\.json", name)
    return bool(named_by_asv) or ('"commit_hash"' in head and '"env_name"' in head)


def read(source: Source) -> Batch:
    content = source.json(dict[str, Any])
    if source.path.name in DESCRIPTIONS and "commit_hash" not in content:
        return Batch.of([])
    if content.get("version") == 1:
        raise source.bad("is in the layout of asv before 0.5: convert it with `asv update`")
    if content.get("version", LAYOUT) != LAYOUT:
        raise source.bad(f"asv's layout {content['version']} needs a newer nightbench")
    report = source.validated(Report, content)
    described = _descriptions(source)
    results: list[Result] = []
    for name, fields in report.results.items():
        row = source.validated(Row, dict(zip(report.result_columns, fields, strict=False)), name)
        # One commit has a file for each environment of the matrix, and they are not comparable.
        blank = Result(case=name, backend=report.env_name, version=row.version or "")
        description = described.get(name, Description())
        unit = parse_unit(description.unit or _usual_unit(name))
        names = description.param_names if isinstance(description.param_names, list) else []
        results += _results(source, blank, row, unit, names)
    facts = {"host" if k == "machine" else k: str(v) for k, v in report.params.items() if v}
    run = Run(
        device=source.options.device or facts.get("cpu", UNKNOWN),
        commit_sha=report.commit_hash,
        # The commit's date: asv measures old commits in any order, often the newest first.
        measured_at=report.date,
        environment=facts,
    )
    return Batch.of([(run, results)] if results else [])


def _descriptions(source: Source) -> dict[str, Description]:
    index = source.companion(source.path.parent.parent / INDEX)
    if index is None:
        return {}
    entries = index.json(dict[str, Any])
    entries.pop("version", None)
    return index.validated(dict[str, Description], entries)


def _usual_unit(name: str) -> str:
    """benchmarks.json drops a deleted benchmark, but asv ties most units to the function's name."""
    function = name.rpartition(".")[2]
    if re.match(r"time(raw)?_|Time(raw)?[A-Z_]", function):
        return "seconds"
    return "bytes" if re.match(r"(peak)?mem_|(Peak)?Mem[A-Z_]", function) else UNKNOWN


def _results(
    source: Source, blank: Result, row: Row, unit: Unit, param_names: list[Any]
) -> Iterator[Result]:
    params = row.params or []
    count = math.prod(map(len, params))
    if count > MAX_COMBINATIONS:
        raise source.bad(f"has over {MAX_COMBINATIONS:,} combinations of parameters", blank.case)
    for column in (row.result, row.stats_q_25, row.stats_q_75, row.samples):
        if column is not None and len(column) != count:
            cause = f"has {len(column)} values for {count} combinations of parameters"
            raise source.bad(cause, blank.case)
    cases = without_addresses(
        f"{blank.case}({', '.join(each)})" if each else blank.case
        for each in itertools.product(*params)
    )
    for n, (case, values) in enumerate(zip(cases, itertools.product(*params), strict=True)):
        given = dict(zip(map(str, param_names), map(parsed_param, values), strict=False))
        blank = replace(blank, details=params_details(given))
        result = replace(blank, case=case, unit=unit.name, bigger_is_better=unit.bigger_is_better)
        value = row.result[n] if row.result else None
        if value is None:
            yield replace(result, status=Status.ERROR, reason="crash: asv recorded a failure")
        elif math.isnan(value):
            yield replace(result, status=Status.UNSUPPORTED, reason="skipped")
        else:
            low = row.stats_q_25[n] if row.stats_q_25 else None
            high = row.stats_q_75[n] if row.stats_q_75 else None
            iqr = None if low is None or high is None else high - low
            samples = row.samples[n] if row.samples else None
            yield with_spread(measured(result, value, unit), iqr, samples or [], unit)
