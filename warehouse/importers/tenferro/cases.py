"""tenferro-benchmark's reports with one result in each row, such as those of `perf_issues`."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

from nightbench.records.params import with_params
from nightbench.records.results import UNKNOWN, Result
from nightbench.records.runs import Run
from nightbench.warehouse.batch import Batch
from nightbench.warehouse.importers.tenferro.lines import Line, facts_of, plain_lines
from nightbench.warehouse.importers.tenferro.metadata import Metadata, listed_gpu
from nightbench.warehouse.importers.tenferro.published import with_summary
from nightbench.warehouse.importers.tenferro.terms import REPORT_NOTE, timed, untimed
from nightbench.warehouse.parsing.absent import Number
from nightbench.warehouse.parsing.source import Source
from nightbench.warehouse.parsing.yaml import parse_yaml

NAME = "tenferro-report"

CASE = "Case ID"
SUITE = re.compile(r"^- (?:Suite|Manifest): `((?:cpu|gpu)/[\w/-]+)`", re.MULTILINE)
# There is one for each number of threads, and they name the same commit.
METADATA = re.compile(r"^```yaml\s*\n(timestamp:.*?)^```", re.MULTILINE | re.DOTALL)
MEDIAN, IQR = re.compile(r"Median .*\bns\b.*"), re.compile(r"IQR ns\b.*")
TIMED = {"ok", "passed", "noisy"}


def recognises(source: Source) -> bool:
    return bool(
        re.search(rf"^\| {CASE} \|", source.head, re.MULTILINE) and SUITE.search(source.head)
    )


def read(source: Source) -> Batch:
    lines = list(plain_lines(source, source.text))
    run = _run(source, lines)
    results = [_result(source, run, line, row) for line, row in _rows(source, lines)]
    if not results:
        raise source.bad("is cut short: it has no table of times", lines[-1].place)
    return Batch.of([with_summary(source, run, results)])


def _rows(source: Source, lines: list[Line]) -> Iterator[tuple[Line, dict[str, str]]]:
    header: list[str] = []
    for line in lines:
        if line.is_header:
            has_times = line.cells[0] == CASE and any(map(MEDIAN.fullmatch, line.cells))
            header = line.cells if has_times else []
            if not has_times:
                source.notes.append(
                    f"The table at {line.place} is in no known layout, and was not read."
                )
        elif header and line.cells:
            if len(line.cells) != len(header):
                cause = f"is cut short or malformed: expected {len(header)} cells"
                raise source.bad(cause, line.place)
            yield line, dict(zip(header, line.cells, strict=True))


def _result(source: Source, run: Run, line: Line, row: Mapping[str, str]) -> Result:
    def number(heading: re.Pattern[str]) -> float | None:
        text = next((text for name, text in row.items() if heading.fullmatch(name)), None)
        return None if text is None else source.validated(Number, text, line.place)

    is_threaded = run.suite.startswith("cpu/") and "Threads" in row
    blank = Result(
        case=with_params(row[CASE], {"threads": row["Threads"]} if is_threaded else {}),
        backend=row.get("Backend") or row.get("Provider") or "tenferro-rs",
    )
    status = row.get("Status") or row.get("Check") or "ok"
    word, reason = re.split(r"\W+|$", status, maxsplit=1)
    if word.lower() in TIMED:
        return timed(blank, number(MEDIAN), number(IQR), "ns")
    return untimed(blank, word.lower(), reason.removesuffix(")"))


def _run(source: Source, lines: list[Line]) -> Run:
    quoted, suite = METADATA.search(source.text), SUITE.search(source.text)
    if not (quoted and suite):
        raise source.bad("is cut short: it has no run metadata", lines[-1].place)
    first_line = source.text.count("\n", 0, quoted.start(1)) + 1
    facts = facts_of(lines)
    given = parse_yaml(source, dict[str, Any], quoted[1], first_line)
    metadata = given | {"suite_id": suite[1], "cuda": listed_gpu(facts)}
    run = source.validated(Metadata, metadata).run(facts.get("Model"))
    device = facts.get("Model", UNKNOWN) if run.suite.startswith("cpu/") else run.device
    return replace(run, device=device, note=f"{REPORT_NOTE} {run.note}".strip())
