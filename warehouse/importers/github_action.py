"""The data.js that github-action-benchmark keeps on a repository's pages branch."""

import re
from collections import defaultdict
from datetime import datetime

from pydantic import BaseModel, Field

from nightbench.records.params import without_addresses
from nightbench.records.results import Result
from nightbench.records.runs import Run
from nightbench.warehouse.batch import Batch
from nightbench.warehouse.importers.google_benchmark import NO_LATENCY, clock_of
from nightbench.warehouse.parsing.absent import Number
from nightbench.warehouse.parsing.source import Source
from nightbench.warehouse.parsing.units import Unit, parse_unit, repeated

NAME = "github-action-benchmark"

ASSIGNMENT = re.compile(r"\s*window\.BENCHMARK_DATA\s*=")
# With any other tool, the unit tells the direction.
BIGGER_IS_BETTER = {"customBiggerIsBetter": True, "customSmallerIsBetter": False}


class Benchmark(BaseModel):
    name: str
    value: Number | None  # JavaScript writes NaN as null.
    unit: str


class Commit(BaseModel):
    id: str


class Entry(BaseModel):
    commit: Commit
    date: datetime
    tool: str = ""
    benches: list[Benchmark]


class History(BaseModel):
    repository: object = Field(None, alias="repoUrl")
    entries: dict[str, list[Entry]]


def recognises(source: Source) -> bool:
    # With `external-data-json-path`, the action writes the same object as plain JSON.
    return bool(ASSIGNMENT.match(source.head) or re.match(r'\s*\{\s*"lastUpdate"', source.head))


def read(source: Source) -> Batch:
    text = source.text.rstrip().removesuffix(";")
    if assignment := ASSIGNMENT.match(text):
        # Blanked, not cut, so that an error's line and column are those of the file.
        text = re.sub(r"\S", " ", assignment[0]) + text[assignment.end() :]
    history = source.json(History, text)
    runs = [
        (_run(source, history, title, entry), results)
        for title, entries in history.entries.items()
        for entry in entries
        if (results := _results(source, entry))
    ]
    if not runs:
        raise source.bad("holds no benchmarks")
    return Batch.of(runs)


def _run(source: Source, history: History, title: str, entry: Entry) -> Run:
    suite = source.suite(title)
    if suite != title and len(history.entries) > 1:
        suite = f"{suite}/{title}"  # two titles may have the same cases
    facts = {"repository": history.repository, "tool": entry.tool}
    return Run(
        suite=suite,
        commit_sha=entry.commit.id,
        measured_at=entry.date,
        environment={key: str(value) for key, value in facts.items() if value},
    )


def _results(source: Source, entry: Entry) -> list[Result]:
    benches = [
        bench
        for bench in entry.benches
        if not (entry.tool == "googlecpp" and bench.name.endswith(NO_LATENCY))
    ]
    # Repetitions, as from `go test -count`, share a name.
    series: dict[tuple[str, Unit], list[float | None]] = defaultdict(list)
    for case, bench in zip(without_addresses(b.name for b in benches), benches, strict=True):
        # Go's further metrics, with their values, can trail the unit after a tab.
        written = bench.unit.partition("\t")[0]
        unit = parse_unit(written, BIGGER_IS_BETTER.get(entry.tool))
        series[case, unit].append(bench.value)
    google = entry.tool == "googlecpp"
    return [
        repeated(Result(case=case, clock=clock_of(case) if google else "wall"), values, unit)
        for (case, unit), values in series.items()
    ]
