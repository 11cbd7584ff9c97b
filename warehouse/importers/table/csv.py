"""Splits a history CSV into fields.

Arrow parses it. The rest finds the header, and the line numbers that Arrow does not report. The
automatic detection in DuckDB and pandas would misread a damaged file instead of refusing it.
"""

import csv
import io
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice

import pyarrow as pa
import pyarrow.csv

from nightbench.warehouse.importers.table.columns import REQUIRED, Sheet, heading
from nightbench.warehouse.importers.table.mapping import Layout, find_columns
from nightbench.warehouse.importers.table.sheet import sheet_of
from nightbench.warehouse.parsing.source import Source

DELIMITERS = ",;\t|"
HEADER_WITHIN_LINES = 50
# Each block has dictionaries of its own, so it should be many times longer than they are.
BLOCK_BYTES = 8 * 2**20
# Arrow cannot read a row that is longer than a block.
MAX_LINE = BLOCK_BYTES


@dataclass(frozen=True)
class Header:
    line: int
    delimiter: str
    fields: list[str]
    # How many of the columns that are needed it has.
    known: int


def find_header(source: Source, layout: Layout | None = None) -> Header:
    """The first line, and the delimiter, that give most of the columns which are needed."""
    needed = set(map(heading, layout.columns if layout else REQUIRED))
    lines = islice(io.StringIO(source.head + "\n", newline=None), HEADER_WITHIN_LINES)
    candidates = (
        Header(number, each, fields, len(needed & set(map(heading, fields))))
        for number, line in enumerate(lines, 1)
        for each in DELIMITERS
        for fields in csv.reader([line], delimiter=each, skipinitialspace=True)
    )
    return max(
        candidates, key=lambda h: (h.known, sum(map(bool, h.fields)) > 1, -h.line, len(h.fields))
    )


def read_csv(source: Source, layout: Layout | None) -> Sheet:
    quotes = _count_quotes(source)
    if not source.head.strip():
        raise source.bad("is empty")
    header = find_header(source, layout)
    positions = find_columns(source, header.fields, layout, f"line {header.line}")
    if quotes % 2:
        # Arrow lets a quote that is never closed swallow the rest of the file.
        _check_rows(source, header, strict=True)
    try:
        table = _parse(source, header, {str(n): name for name, n in positions.items()})
    except pa.ArrowInvalid as error:
        _check_rows(source, header, strict=False)
        raise source.bad(f"cannot be read as CSV ({error})") from None

    def place(row: int) -> str:
        return f"line {next(islice(_lines(source, header, strict=False), row, None))}"

    fields = {name: table[str(n)] for name, n in positions.items()}
    return sheet_of(source, fields, layout, place, header.delimiter)


def _parse(source: Source, header: Header, wanted: dict[str, str]) -> pa.Table:
    repeated = pa.dictionary(pa.int32(), pa.string())
    types = {key: pa.string() if name == "value" else repeated for key, name in wanted.items()}
    with source.path.open("rb") as file:
        return pyarrow.csv.read_csv(
            file,
            pyarrow.csv.ReadOptions(
                skip_rows=header.line,
                column_names=[str(n) for n in range(len(header.fields))],
                block_size=BLOCK_BYTES,
                # With threads, Arrow reads far ahead of what it has converted.
                use_threads=False,
            ),
            pyarrow.csv.ParseOptions(
                delimiter=header.delimiter,
                newlines_in_values=True,
                invalid_row_handler=lambda row: "error" if _filled(row.text, header) else "skip",
            ),
            pyarrow.csv.ConvertOptions(column_types=types, include_columns=list(wanted)),
        )


def _filled(text: str, header: Header) -> bool:
    return bool(text.replace(header.delimiter, "").replace('"', "").strip())


def _count_quotes(source: Source) -> int:
    """Also refuses a line that is too long, before anything has to hold it."""
    quotes = length = 0
    try:
        with source.path.open(encoding="utf-8-sig") as file:
            for block in iter(lambda: file.read(2**20), ""):
                quotes += block.count('"')
                if length + len(block.partition("\n")[0]) > MAX_LINE:
                    raise source.bad(f"has a line longer than the limit of {MAX_LINE // 2**20} MiB")
                end = block.rfind("\n")
                length = length + len(block) if end < 0 else len(block) - end - 1
        return quotes
    except UnicodeDecodeError:
        raise source.bad('is not UTF-8: save it as UTF-8 ("CSV UTF-8" in a spreadsheet)') from None


def _check_rows(source: Source, header: Header, *, strict: bool) -> None:
    if not sum(1 for _ in _lines(source, header, strict=strict)):
        raise source.bad("has a header and no rows")


def _lines(source: Source, header: Header, *, strict: bool) -> Iterator[int]:
    """The line on which each row starts, which Arrow does not tell. Refuses a malformed row."""
    width, line = len(header.fields), header.line + 1
    with source.path.open(encoding="utf-8-sig", newline="") as file:
        below = islice(file, header.line, None)
        reader = csv.reader(below, delimiter=header.delimiter, strict=strict)
        try:
            for fields in reader:
                if len(fields) == width:
                    yield line
                elif _filled("".join(fields), header):
                    hint = f"quote a field that holds {header.delimiter!r}"
                    raise source.bad(
                        f"has {len(fields)} fields where the header has {width}: "
                        + ("it is cut short" if len(fields) < width else hint),
                        f"line {line}",
                    )
                line = header.line + reader.line_num + 1
        except csv.Error as error:
            cause = f"is cut short, or a quote is not closed ({error})"
            raise source.bad(cause, f"line {line}") from None
