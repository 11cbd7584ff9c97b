"""pytest-benchmark's JSON, from `--benchmark-json` or `--benchmark-save`."""

import re
from datetime import datetime
from typing import Any

from pydantic import BaseModel, Field

from nightbench.records.params import params_details, without_addresses
from nightbench.records.results import UNKNOWN, Result
from nightbench.records.runs import Run
from nightbench.warehouse.batch import Batch
from nightbench.warehouse.parsing.absent import Number
from nightbench.warehouse.parsing.source import Source
from nightbench.warehouse.parsing.units import measured, parse_unit, with_spread

NAME = "pytest-benchmark"

SECONDS = parse_unit("s")


class Stats(BaseModel):
    median: Number | None
    iqr: Number | None = None
    rounds: int | None = None
    data: list[float | str] = []  # Per call already. People cut it down to keep a file small.


class Benchmark(BaseModel):
    fullname: str
    stats: Stats
    params: Any = None


class Cpu(BaseModel):
    brand_raw: str | None = None
    brand: str | None = None


class Machine(BaseModel):
    cpu: Cpu = Cpu()
    node: str | None = None
    system: str | None = None
    release: str | None = None
    python_version: str | None = None
    python_implementation: object = None
    machine: object = None


class CommitInfo(BaseModel):
    id: str | None = None
    dirty: bool = False


class Report(BaseModel):
    machine_info: Machine = Machine()
    commit_info: CommitInfo = CommitInfo()
    benchmarks: list[Benchmark]
    measured_at: datetime | None = Field(None, alias="datetime")
    version: str | None = None


def recognises(source: Source) -> bool:
    head = source.head.lstrip()
    if re.match(r'\{\s*"(machine_info|commit_info)"', head):
        return True
    return head.startswith("{") and '"benchmarks"' in head and '"fullname"' in head


def read(source: Source) -> Batch:
    report = source.json(Report)
    if not report.benchmarks:
        raise source.bad("holds no benchmarks")
    cases = without_addresses(each.fullname for each in report.benchmarks)
    results = [_result(case, each) for case, each in zip(cases, report.benchmarks, strict=True)]
    return Batch.of([(_run(source, report), results)])


def _result(case: str, benchmark: Benchmark) -> Result:
    stats, has_params = benchmark.stats, isinstance(benchmark.params, dict)
    blank = Result(case=case, details=params_details(benchmark.params if has_params else {}))
    numbers = [each for each in stats.data if isinstance(each, float)]
    samples = numbers if len(numbers) == stats.rounds else []
    result = measured(blank, stats.median, SECONDS)
    return with_spread(result, stats.iqr, samples, SECONDS)


def _run(source: Source, report: Report) -> Run:
    machine, commit = report.machine_info, report.commit_info
    cpu = machine.cpu.brand_raw or machine.cpu.brand
    facts = {
        "host": machine.node,
        "cpu": cpu,
        "os": " ".join(filter(None, [machine.system, machine.release])),
        "python": machine.python_version,
        "pytest-benchmark": report.version,
    }
    more = {"arch": machine.machine, "python_implementation": machine.python_implementation}
    facts |= {key: str(value) for key, value in more.items() if value}
    return Run(
        device=source.options.device or cpu or UNKNOWN,
        # These two words stand in the id's place outside a repository, and when git failed.
        commit_sha=None if commit.id in {"", "unversioned", "unknown"} else commit.id,
        measured_at=report.measured_at,
        environment={key: value for key, value in facts.items() if value},
        note="measured on a dirty tree" if commit.dirty else "",
    )
