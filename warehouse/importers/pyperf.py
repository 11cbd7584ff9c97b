"""pyperf's JSON, which pyperformance writes too."""

import re
from datetime import datetime
from typing import Any

from pydantic import AliasChoices, BaseModel, Field

from nightbench.records.results import UNKNOWN, Result
from nightbench.records.runs import Run
from nightbench.warehouse.batch import Batch
from nightbench.warehouse.parsing.absent import Number
from nightbench.warehouse.parsing.source import Source
from nightbench.warehouse.parsing.units import parse_unit, repeated

NAME = "pyperf"

FACTS = {"hostname": "host", "cpu_model_name": "cpu", "platform": "os", "python_version": "python"}


class Level(BaseModel):
    """What all runs below a level share is stored once, at that level."""

    metadata: dict[str, Any] = Field(
        {}, validation_alias=AliasChoices("metadata", "common_metadata")
    )


class Process(Level):
    # Per call already. A run that only calibrated has none.
    values: list[Number] = Field([], validation_alias=AliasChoices("values", "samples"))


class Benchmark(Level):
    runs: list[Process] = Field(min_length=1)


class Report(Level):
    benchmarks: list[Benchmark] = Field(min_length=1)


class Facts(BaseModel, coerce_numbers_to_str=True):
    name: str
    unit: str = "second"
    date: datetime | None = None
    commit_id: str | None = None


def recognises(source: Source) -> bool:
    start = re.match(r'\s*\{\s*"benchmarks"\s*:\s*\[\s*\{\s*"(\w*metadata|runs)"', source.head)
    return bool(start and re.search(r'"runs"\s*:\s*\[', source.head))


def read(source: Source) -> Batch:
    report, results = source.json(Report), []
    described = [
        report.metadata | each.metadata | each.runs[0].metadata for each in report.benchmarks
    ]
    facts = [source.validated(Facts, each) for each in described]
    for benchmark, own in zip(report.benchmarks, facts, strict=True):
        values = [value for process in benchmark.runs for value in process.values]
        results.append(repeated(Result(case=own.name), values or [None], parse_unit(own.unit)))
    environment = {
        ours: str(described[0][key]) for key, ours in FACTS.items() if key in described[0]
    }
    run = Run(
        device=source.options.device or environment.get("cpu", UNKNOWN),
        commit_sha=facts[0].commit_id,
        measured_at=facts[0].date,
        environment=environment,
    )
    return Batch.of([(run, results)])
