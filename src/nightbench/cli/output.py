"""Rows go to stdout; progress and logs go to stderr."""

import csv
import json
import logging
import math
import re
import sys
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import is_dataclass
from datetime import date
from decimal import Decimal
from typing import TYPE_CHECKING

from nightbench.cli.options import Format
from nightbench.records import FORMULA, FULL_SHA

if TYPE_CHECKING:
    from nightbench.records.plans import Preview
    from nightbench.tasks.execution.progress import Status

UNLIMITED_WIDTH = 100_000
# Drawing takes CPU time from whatever is being measured, so it is done rarely.
DRAW_EVERY_S = 1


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
def showing_progress(budget_s: float | None = None) -> Iterator[None]:
    """In a terminal as a line that is kept up to date, and otherwise as a line now and then."""
    from nightbench.tasks.execution.progress import PROGRESS

    PROGRESS.start(math.inf if budget_s is None else budget_s)
    if not sys.stderr.isatty():
        with PROGRESS.logged():
            yield
        return
    from rich.console import Console
    from rich.progress import BarColumn, Progress, TextColumn
    from rich.table import Column

    text = TextColumn(
        "{task.description}", markup=False, table_column=Column(no_wrap=True, ratio=1)
    )
    with Progress(
        BarColumn(12),
        text,
        console=Console(stderr=True),
        transient=True,
        expand=True,
        auto_refresh=False,
        redirect_stdout=sys.stdout.isatty(),
    ) as bar:
        line = bar.add_task("", total=1)

        def draw(status: "Status") -> None:
            done = status.spent_s / (status.spent_s + status.left_s) if status.left_s else 0
            bar.update(line, description=printable(str(status)), completed=done, refresh=True)

        with PROGRESS.watched(draw, DRAW_EVERY_S):
            yield


def print_preview(preview: "Preview", as_json: bool) -> None:
    from nightbench.report import omissions
    from nightbench.report.json_output.plans import Plan
    from nightbench.report.wording import some
    from nightbench.tasks.execution.progress import duration

    plan = Plan.of(preview)
    if as_json:
        print_json(plan)
        return
    rows = [
        (
            s.suite,
            s.worker,
            len(s.cases) or "all",
            len(s.commits),
            round(s.seconds),
            some(s.touched_by, 2),
        )
        for s in plan.steps
    ]
    _print_table(["suite", "worker", "cases", "commits", "seconds", "touched by"], rows)
    print(f"That may take {duration(plan.seconds)}, without builds and reruns.")
    if not all(step.cases for step in plan.steps):
        print("The time of a suite that has never run is only a guess.")
    for line in omissions.lines(preview.left_out):
        print(printable(line))
