"""tenferro-benchmark's CPU reports, and the CSV in each of its CPU run folders."""

import csv
import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from datetime import UTC, datetime

from nightbench.records.params import with_params
from nightbench.records.results import UNKNOWN, Result
from nightbench.records.runs import Run
from nightbench.warehouse.batch import Batch
from nightbench.warehouse.importers.tenferro.cells import cell_result, is_cut
from nightbench.warehouse.importers.tenferro.lines import Line, plain_lines
from nightbench.warehouse.importers.tenferro.metadata import Metadata
from nightbench.warehouse.importers.tenferro.terms import timed, untimed
from nightbench.warehouse.parsing.absent import Number
from nightbench.warehouse.parsing.source import Source

NAME = "tenferro"

SUITE = re.compile(r"^(?:- )?Suite: `?cpu/", re.MULTILINE)
HEADINGS = [
    "suite",
    "benchmark",
    "dtype",
    "threads",
    "shape",
    "backend",
    "median_ms",
    "iqr_ms",
    "status",
]
# The report in a run folder that rounds what its CSV holds, and a CSV that repeats part of that.
REPORT, REPEATED = "cpu_ops_report.md", "publication_gate_*.csv"
# From the start of a column's heading in a report, to the name that the CSV has.
BACKENDS = {
    "tenferro-rs eager": "tenferro-eager",
    "tenferro-rs trace": "tenferro-trace",
    "Torch C++": "libtorch-cpu",
    "PyTorch": "pytorch-cpu",
    "JAX": "jax-cpu",
}

Facts = Mapping[str, str]


def recognises(source: Source) -> bool:
    is_repeated = source.path.match(REPEATED) and source.head.startswith("suite,op,phase,")
    return _is_csv(source) or is_repeated or bool(SUITE.search(source.head))


def _is_csv(source: Source) -> bool:
    return source.head.startswith(",".join(HEADINGS))


def read(source: Source) -> Batch:
    if _is_csv(source):
        report = source.companion(source.path.with_name(REPORT))
        facts = next((facts for facts, _ in _rows(report)), {}) if report else {}
        return Batch.of([(_run(source, {"Suite": "cpu/cpu_ops", **facts}), _of_csv(source))])
    has_csv = source.path.name == REPORT and any(source.path.parent.glob("cpu_ops_t*.csv"))
    if has_csv or source.path.match(REPEATED):
        return Batch.of([])
    runs: dict[tuple[str, ...], tuple[Run, list[Result]]] = {}
    for facts, results in _rows(source):
        key = tuple(facts.get(name, "") for name in ("Suite", "Timestamp", "tenferro-rs commit"))
        runs.setdefault(key, (_run(source, facts), []))[1].extend(results)
    if not runs:
        raise source.bad("is cut short: it has no table of times")
    return Batch.of(runs.values())


def _rows(source: Source) -> Iterator[tuple[Facts, list[Result]]]:
    """Each row of each table, with what the lines above it have said."""
    facts: dict[str, str] = {}
    header: list[str] = []
    for line in plain_lines(source, source.text):
        if not line.cells:
            key, _, value = line.text.partition(": ")
            facts[key] = value
        elif line.cells[-1].endswith(" (ms)"):
            header = line.cells
        elif line.is_header:
            header = []
            source.notes.append(
                f"The table at {line.place} is in no known layout, and was not read."
            )
        elif header:
            yield dict(facts), _of_row(source, header, line, facts)


def _of_row(source: Source, header: list[str], line: Line, facts: Facts) -> list[Result]:
    cells = dict(zip(header, line.cells, strict=False))
    times = {heading: text for heading, text in cells.items() if heading.endswith(" (ms)")}
    if len(line.cells) != len(header) or is_cut(line):
        raise source.bad(f"is cut short or malformed: expected {len(header)} cells", line.place)
    settings = {key.lower(): facts[key] for key in ("Strategy", "Threads") if key in facts}
    case = _case(cells) if "benchmark" in cells else with_params(line.cells[0], settings)
    return [
        cell_result(Result(case=case, backend=backend), text, "ms")
        for backend, text in zip(_backends(list(times)), times.values(), strict=True)
        if text != "-"
    ]


def _of_csv(source: Source) -> list[Result]:
    results = []
    reader = csv.DictReader(source.text.splitlines())
    for row in reader:
        if None in row or None in row.values():
            raise source.bad("is cut short or malformed", f"line {reader.line_num}")
        blank = Result(case=_case(row), backend=row["backend"])
        if row["status"] != "ok":
            results.append(untimed(blank, row["status"], None))
            continue
        median, iqr = (
            source.validated(Number, row[key], f"line {reader.line_num}") for key in HEADINGS[6:8]
        )
        results.append(timed(blank, median, iqr))
    return results


def _case(cells: Facts) -> str:
    params = {key: cells.get(key, "") for key in ("dtype", "threads", "shape")}
    return with_params(f"{cells.get('suite')}/{cells['benchmark']}", params)


def _backends(headings: list[str]) -> list[str]:
    """Where two headings start alike, the second keeps its own words."""
    names: list[str] = []
    for heading in headings:
        usual = (name for start, name in BACKENDS.items() if heading.startswith(start))
        own = heading.removesuffix(" (ms)").lower().replace(" ", "-")
        names.append(next((name for name in usual if name not in names), own))
    return names


def _run(source: Source, facts: Facts) -> Run:
    when: object = facts.get("Timestamp")
    with suppress(ValueError):
        when = datetime.strptime(str(when), "%Y%m%d_%H%M%S").replace(tzinfo=UTC)
    metadata = {
        "suite_id": facts["Suite"],
        "timestamp": None if when == UNKNOWN else when,
        "tenferro_rs": {"commit": facts.get("tenferro-rs commit")},
    }
    cpu = facts.get("Model")
    return replace(source.validated(Metadata, metadata).run(cpu), device=cpu or UNKNOWN)
