"""The CSV that Triton's `perf_report` saves: a row for each input, and a column for each line."""

import csv
import re
from itertools import takewhile

import pyarrow as pa

from nightbench.warehouse.batch import Batch
from nightbench.warehouse.importers import table
from nightbench.warehouse.importers.table.csv import Header, find_header, read_csv
from nightbench.warehouse.importers.table.mapping import Layout, ValueColumn
from nightbench.warehouse.importers.table.numbers import decimal_marks, readings
from nightbench.warehouse.importers.table.totals import is_summary
from nightbench.warehouse.parsing.absent import is_absent
from nightbench.warehouse.parsing.source import Source
from nightbench.warehouse.parsing.units import parse_unit

NAME = "triton"

# Newer releases add the label of the y axis, which may be a unit, to each line's name.
LABELLED = re.compile(r"(.+?) \(((?:[^()]|\([^()]*\))*)\)")


def recognises(source: Source) -> bool:
    if source.path.suffix.lower() != ".csv":
        return False
    header = find_header(source)
    names = _headings(header)
    is_labelled = LABELLED.fullmatch(names[-1] if names else "")
    return len(names) > 1 and not header.known and bool(source.options.unit or is_labelled)


def read(source: Source) -> Batch:
    header = find_header(source)
    names = _headings(header)
    below = csv.reader(source.text.splitlines()[header.line :], delimiter=header.delimiter)
    rows = [row for row in below if any(row) and not is_summary(row[0].strip())]
    columns = [[row[n].strip() for row in rows if row[n:]] for n in range(len(names))]
    marks = decimal_marks(source, header.delimiter, pa.chunked_array(columns[-1:], pa.string()))
    label = _label(names)

    def is_input(n: int) -> bool:
        if label:
            return not names[n].endswith(f" ({label})")
        return _are_inputs(columns[n], marks)

    inputs = 1 + len(list(takewhile(is_input, range(1, len(names) - 1))))
    # A label such as "Time (ms)" holds its unit in brackets.
    inner = LABELLED.fullmatch(label)
    if not (unit := source.options.unit or (inner[2] if inner else label)):
        raise source.bad("does not say what its values are: give --unit, such as --unit GB/s")
    lines = [
        ValueColumn(name, unit, backend=name.removesuffix(f" ({label})")) for name in names[inputs:]
    ]
    layout = Layout(title=source.path.stem, case=names[:inputs], values=lines)
    return table.read_sheet(read_csv(source, layout))


def _headings(header: Header) -> list[str]:
    """Without the empty columns that a spreadsheet leaves at the right."""
    names = [each.strip() for each in header.fields]
    while names and not names[-1]:
        names.pop()
    return names


def _are_inputs(texts: list[str], marks: list[str]) -> bool:
    """Triton writes inputs as floats too. Unlike results, they are whole or are no numbers."""
    numbers = [readings(text, marks) for text in texts]
    if not any(numbers):
        return not all(map(is_absent, texts)) or set(texts) == {"None"}
    return all(texts) and all(
        any(each.is_finite() and each == each.to_integral() for each in found)
        for found in filter(None, numbers)
    )


def _label(names: list[str]) -> str:
    """With one line, or where the lines agree on it. A line's own name may have brackets too."""
    last, before = (LABELLED.fullmatch(each) for each in (names[-1], names[-2]))
    agree = last and (before[2] == last[2] if before else len(names) == 2 or _is_unit(last[2]))
    return last[2] if last and agree else ""


def _is_unit(label: str) -> bool:
    return parse_unit(label).bigger_is_better is not None
