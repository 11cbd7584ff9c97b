"""The columns of a history file that hold names and choices."""

import re
from collections.abc import Mapping
from typing import get_args

from nightbench.records import FORMULA
from nightbench.records.results import UNKNOWN, Cache, Cell, Clock, Status
from nightbench.warehouse.importers.table.columns import Column, Sheet, first, heading
from nightbench.warehouse.parsing import setups
from nightbench.warehouse.parsing.absent import PLACEHOLDER

# The columns of free text, each with the value that an empty field gets.
NAMES = {
    "project": UNKNOWN,
    "suite": UNKNOWN,
    "device": UNKNOWN,
    "backend": Cell.backend,
    **dict.fromkeys(["case", "version", "commit", "reason", "unit"], ""),
}
# Those in which "n/a" is the same as an empty field.
STATED = ("project", "suite", "device", "backend", "version", "commit")
# A column with more values holds something else, such as the machines of CI jobs.
MAX_SETUPS = 16
TRUTH = {"true": "true", "yes": "true", "1": "true", "false": "false", "no": "false", "0": "false"}
CHOICES: Mapping[str, Mapping[str, str]] = {
    "clock": {"": Cell.clock} | {clock: clock for clock in get_args(Clock)},
    "cache": {"": Cell.cache} | {cache: cache for cache in get_args(Cache)},
    "status": {"": Status.OK.value} | {status.value: status.value for status in Status},
    "bigger_is_better": {"": ""} | TRUTH,
    "tainted": {"": "false"} | TRUTH,
}
# A CSV export puts an apostrophe before text that a spreadsheet would run as a formula.
GUARD = re.compile(f"^'(?={FORMULA.removeprefix('^')})")


def read_labels(sheet: Sheet) -> dict[str, Column]:
    labels = {name: _names(sheet, name) for name in NAMES}
    facts = {name: sheet.pop(name).map(_stated) for name in setups.COLUMNS if name in sheet.fields}
    labels |= {name: column for name, column in facts.items() if len(column.values) <= MAX_SETUPS}
    if "" in labels["case"].values:
        raise sheet.bad("has no case", first(labels["case"].where(lambda case: not case)))
    return labels | {name: _choices(sheet, name) for name in CHOICES}


def _names(sheet: Sheet, name: str) -> Column:
    column = sheet.pop(name)
    if name in STATED:
        column = column.map(_stated)
    column = column.map(lambda text: text or NAMES[name])
    return column.map(_normalised) if sheet.delimiter else column


def _stated(field: str) -> str:
    return "" if PLACEHOLDER.fullmatch(field) else field


def _normalised(field: str) -> str:
    # A pasted no-break space would start a second series under a name that looks the same.
    return GUARD.sub("", field).replace("\N{NO-BREAK SPACE}", " ")


def _choices(sheet: Sheet, name: str) -> Column:
    column = sheet.pop(name).map(lambda text: re.sub(r"^([01])[.,]0+$", r"\1", _stated(text)))
    choices = CHOICES[name]
    unknown = column.where(lambda text: heading(text) not in choices)
    if unknown.any():
        row, known = first(unknown), ", ".join(filter(None, choices))
        raise sheet.bad(f"unknown {name} {column[row]!r} (known: {known})", row)
    return column.map(lambda text: choices[heading(text)])
