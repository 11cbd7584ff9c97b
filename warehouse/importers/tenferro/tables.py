"""The tables of a GPU report. Where only spaces part the cells, their looks tell them apart."""

import re
from collections.abc import Iterator

from nightbench.records.results import Result
from nightbench.warehouse.importers.tenferro.cells import CELL, cell_result, is_cut
from nightbench.warehouse.importers.tenferro.lines import Line, Table
from nightbench.warehouse.importers.tenferro.sampling import SAMPLING, with_sampling
from nightbench.warehouse.parsing.source import Source

COLUMN = (
    r"(?:tenferro-rs CUDA [^\s,]+(?:, per call, incl\. AD prepare)?"
    r"|JAX CUDA(?: tree JIT| JIT| eager)?|\S+ CUDA|memcpy D2D|\S+)(?: \([^()]*\))?"
)
# From a column's heading to the name that its backend has in the raw records.
LABELS = {
    r" \(ms\)$|, per call.*": "",
    r"^tenferro-rs": "tenferro",
    r"^JAX CUDA JIT$": "jax-cuda",
    r"^PyTorch \((\w+) preferred\)$": r"\1",
    r"\(deferred batch throughput\)": "deferred-batch",
    r"[ _]": "-",
}
# By the headings before the backends: what a row has there, and the case's name from that.
LAYOUTS = {
    "Case": (r"(\S+)", "{}"),
    "Problem": (r"(\S+)", "{}"),
    "pattern label": (r"(\S+) .*?", "{}"),
    # The name that the same case has in records.jsonl.
    "suite benchmark dtype shape": (r"(\S+) (\S+) (\S+) (\d+)\S*", "linalg_ad_{}_{}_{}_{}"),
}
# A table with a row for each cell of the others. It holds no further results.
REMARKS = re.compile(r"(?:Case|Problem) Backend ")
# Prose never starts with a case's name.
ROW_START = re.compile(r"(?:small |large )?\w+_\w*(?: |$)")


def read_tables(source: Source, lines: list[Line], unit: str) -> list[Result]:
    results: list[Result] = []
    for table in _tables(lines):
        if not table.rows:
            raise source.bad("is cut short: a table has no rows", table.header.place)
        if SAMPLING.match(table.header.text):
            results = with_sampling(source, table, results)
        elif _has_results(table.header):
            results += _results(source, table, unit)
        elif not REMARKS.match(table.header.text):
            source.notes.append(
                f"The table at {table.header.place} is in no known layout, and was not read."
            )
    return results


def _tables(lines: list[Line]) -> list[Table]:
    tables: list[Table] = []
    for line in lines:
        if line.is_header or _has_results(line) or REMARKS.match(line.text):
            tables.append(Table(line, []))
        elif tables and _is_row(line, tables[-1].header):
            tables[-1].rows.append(line)
    return tables


def _is_row(line: Line, header: Line) -> bool:
    if line.cells or (header.cells and not line.may_be_cut):
        return bool(line.cells)
    return bool(ROW_START.match(line.text) or re.search(rf" (?:{CELL})$", line.text))


def _has_results(header: Line) -> bool:
    names_gpu = re.search(r"(?i)\bcu|ginkgo", header.text)
    return bool(_layout(header) and names_gpu and not REMARKS.match(header.text))


def _layout(header: Line) -> str:
    return next((lead for lead in LAYOUTS if header.text.startswith(f"{lead} ")), "")


def _backend(label: str) -> str:
    for pattern, replacement in LABELS.items():
        label = re.sub(pattern, replacement, label)
    return label.lower()


def _results(source: Source, table: Table, unit: str) -> Iterator[Result]:
    layout = _layout(table.header)
    (lead, name), skip = LAYOUTS[layout], len(layout.split())
    labels = table.header.cells or re.findall(COLUMN, table.header.text)
    backends = list(map(_backend, labels[skip:]))
    for row in table.rows:
        if len(row.cells) == len(labels):
            found = re.fullmatch(lead, " ".join(row.cells[:skip]))
            cells = row.cells[skip:]
        else:
            found = re.fullmatch(lead + f" ({CELL})" * len(backends), row.text)
            cells = list(found.groups()[-len(backends) :]) if found else []
        if not found or is_cut(row):
            cause = f"is cut short or malformed: expected a case and {len(backends)} results"
            raise source.bad(cause, row.place)
        case = name.format(*found.groups())
        for backend, cell in zip(backends, cells, strict=True):
            # A dash stands where upstream has no record at all.
            if cell != "-":
                yield cell_result(Result(case=case, backend=backend), cell, unit)
