"""Rows go to stdout; progress and logs go to stderr."""

import csv
import json
import logging
import math
import re
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import is_dataclass
from datetime import date
from decimal import Decimal

from nightbench.cli.options import Format
from nightbench.records import FORMULA, FULL_SHA

UNLIMITED_WIDTH = 100_000


class StderrHandler(logging.Handler):
    """Looks sys.stderr up each time: a progress bar replaces it to keep lines above itself."""

    def emit(self, record: logging.LogRecord) -> None:
        print(printable(self.format(record)), file=sys.stderr, flush=True)


def print_rows(columns: Sequence[str], rows: Iterable[Sequence[object]], style: Format) -> None:
    if style == Format.JSON:
        # A name that occurs twice gets a number, as in a DuckDB subquery.
        counts = (columns[:n].count(name) for n, name in enumerate(columns))
        keys = [f"{name}_{n}" if n else name for name, n in zip(columns, counts, strict=True)]
        print_json([dict(zip(keys, row, strict=True)) for row in rows])
    elif style == Format.CSV:
        writer = csv.writer(sys.stdout, lineterminator="\n")
        writer.writerows(map(_csv_cell, row) for row in [columns, *rows])
    else:
        _print_table(columns, list(rows))


def print_records(columns: Sequence[str], records: Sequence[object], style: Format) -> None:
    """JSON has all their fields, and the other formats have these."""
    if style == Format.JSON:
        print_json(records)
    else:
        print_rows(columns, ([getattr(each, name) for name in columns] for each in records), style)


def print_json(value: object) -> None:
    text = json.dumps(_plain(value), indent=1, ensure_ascii=False)
    print(text.encode(errors="backslashreplace").decode(), flush=True)  # a path need not be UTF-8


def _plain(value: object) -> object:
    """`value`, converted to types that JSON has."""
    if isinstance(value, float | Decimal):
        if not math.isfinite(value):
            return None
        return int(value) if isinstance(value, Decimal) and value == int(value) else float(value)
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    if isinstance(value, dict):
        return {key: _plain(item) for key, item in value.items()}
    if is_dataclass(value):
        return _plain(vars(value))
    if isinstance(value, date):
        return value.isoformat()
    return value if value is None or isinstance(value, int | str) else str(value)


def _csv_cell(value: object) -> object:
    if isinstance(value, str) and re.match(FORMULA, value):
        return f"'{value}"
    plain = _plain(value)
    return json.dumps(plain) if isinstance(plain, bool | list | dict) else plain


def printable(text: str) -> str:
    """Escape control characters, so that names and logs cannot send codes to the terminal."""
    return "".join(c if c.isprintable() or c == "\n" else repr(c)[1:-1] for c in text)


def _table_cell(value: object) -> str:
    from nightbench.report.wording import short

    if isinstance(value, float):
        return f"{value:.5g}" if abs(value) < 1e5 else f"{value:.0f}"
    text = "" if value is None else str(value)
    return short(text) if FULL_SHA.fullmatch(text) else printable(text)


def _print_table(columns: Sequence[str], rows: Sequence[Sequence[object]]) -> None:
    from rich import box
    from rich.console import Console
    from rich.table import Table
    from rich.text import Text

    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
    for n, name in enumerate(columns):
        numeric = any(isinstance(row[n], int | float | Decimal) for row in rows)
        table.add_column(Text(name), justify="right" if numeric else "left", overflow="fold")
    for row in rows:
        table.add_row(*(Text(_table_cell(value)) for value in row))
    Console(width=None if sys.stdout.isatty() else UNLIMITED_WIDTH).print(table)


@contextmanager
def progress_bar(title: str) -> Iterator[Callable[[int, int], None]]:
    """Yields a function that takes the number of cells done and the number planned."""
    from rich.console import Console
    from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeElapsedColumn

    print(f"Measuring {title}", file=sys.stderr, flush=True)
    console = Console(stderr=True)
    columns = TextColumn(" "), BarColumn(), MofNCompleteColumn(), TimeElapsedColumn()
    # Drawing takes CPU time from whatever is being measured, so it is done rarely.
    with Progress(
        *columns,
        console=console,
        transient=True,
        refresh_per_second=2,
        disable=not console.is_terminal,
    ) as bar:
        line = bar.add_task(title, total=None)
        yield lambda done, planned: bar.update(line, completed=done, total=planned or None)
