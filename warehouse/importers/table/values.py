"""What each row of a history file measured: `units.measured`, for whole columns."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from nightbench.records.results import LARGEST, SMALLEST, Status
from nightbench.warehouse.importers.table.columns import Array, Column, Sheet, first
from nightbench.warehouse.importers.table.numbers import Numbers, read_numbers
from nightbench.warehouse.parsing.absent import PLACEHOLDER
from nightbench.warehouse.parsing.units import parse_unit

# What remains of ns, us or ms in a truncated file.
TRUNCATED_UNITS = ("n", "u", "µ", "μ", "m")
MAX_REASON = 100
PERCENT = ("%", "percent", "pct")
SIGNS = {True: 1, False: -1, None: 0}


@dataclass(frozen=True)
class Values:
    value: Array  # nan where there is none
    unit: Column
    direction: Array  # as in SIGNS
    status: Column
    reason: Column


def read_values(sheet: Sheet, labels: Mapping[str, Column], series: Array) -> Values:
    given = read_numbers(sheet)
    written, direction, lost_unit = _units(sheet, labels, series, np.isnan(given.value))
    units = [parse_unit(text) for text in written.values]
    unit = Column.of([each.name for each in units], written.codes)
    is_time = unit.where(lambda name: name == "us")
    numbers = _of_percentages(sheet, given, written, is_time)
    _refuse_cut_unit(sheet, written)
    # In a file that states directions, as an export does, a second unit is a metric of its own.
    if not any(direction.values):
        _refuse_mixed(sheet, labels["case"], written, series, is_time)

    value = np.array([each.factor for each in units], float)[written.codes]
    inverse = np.array([each.inverse for each in units])[written.codes]
    with np.errstate(all="ignore"):
        np.divide(value, numbers, out=value, where=inverse)
        np.multiply(value, numbers, out=value, where=~inverse)
    invalid = ~(np.abs(value) <= LARGEST) | (is_time & (value < SMALLEST)) | lost_unit
    value[invalid] = np.nan

    # A row that says why it has no result keeps its own status and reason.
    failed = invalid & labels["status"].where(lambda status: status == Status.OK)
    shown, which = np.unique(numbers[failed] + 0.0, return_inverse=True)
    causes = ["its unit is absent", *given.words.values, *shown.tolist()]
    reasons = [f"invalid value: {each}"[:MAX_REASON] for each in causes]
    word = given.words.codes[failed].astype(np.int64)
    which = np.where(
        lost_unit[failed], 0, 1 + np.where(word, word, len(given.words.values) + which)
    )
    if failed.any():
        count = int(failed.sum())
        place = sheet.place_of(first(failed))
        sheet.source.notes.append(
            f"Values that are stored as errors: {count:,}. The first is at {place}"
            f" ({reasons[which[0]]})."
        )

    usual = np.array([SIGNS[each.bigger_is_better] for each in units], np.int8)[written.codes]
    signs = np.array([SIGNS[text == "true"] for text in direction.values], np.int8)
    stated = direction.where(bool) & ~is_time
    return Values(
        value,
        unit,
        np.where(stated, signs[direction.codes], usual),
        _replace(labels["status"], failed, [Status.ERROR.value], np.array(0)),
        _replace(labels["reason"], failed, reasons, which),
    )


def _units(
    sheet: Sheet, labels: Mapping[str, Column], series: Array, no_number: Array
) -> tuple[Column, Column, Array]:
    """Unit and direction, which a row without a result takes from its series.

    Also the rows that have a number, and "n/a" where their series has a unit.
    """
    unit, direction = labels["unit"], labels["bigger_is_better"]
    absent = unit.where(lambda text: bool(PLACEHOLDER.fullmatch(text)))
    given = unit.where(bool) & ~absent
    if given.all():
        return unit, direction, absent
    # In a series that has no other unit, "-" is the unit of a plain number.
    given |= absent & ~no_number & ~np.isin(series, series[given])
    if not (given | absent | no_number).all():
        raise sheet.bad("has a value and no unit", first(~(given | absent | no_number)))
    filled = []
    for column in (unit, direction):
        of_series = np.zeros(series.max() + 1, np.int32)
        np.maximum.at(of_series, series[given], column.codes[given].astype(np.int32) + 1)
        codes = np.where(given, column.codes.astype(np.int32) + 1, of_series[series])
        filled.append(Column.of(["", *column.values], codes))
    return filled[0].map(lambda text: text or "us"), filled[1], ~given & ~no_number


def _of_percentages(sheet: Sheet, numbers: Numbers, unit: Column, is_time: Array) -> Array:
    """12% is 0.12, unless the unit is a percentage too."""
    fraction = numbers.is_percentage & ~unit.where(lambda text: text.lower() in PERCENT)
    if (fraction & is_time).any():
        raise sheet.bad("has a percentage where a time belongs", first(fraction & is_time))
    return (
        np.where(fraction, numbers.value / 100, numbers.value) if fraction.any() else numbers.value
    )


def _refuse_cut_unit(sheet: Sheet, unit: Column) -> None:
    """A file that is cut inside its last field still has whole rows: only the unit shows it."""
    row = sheet.size - 1
    if unit[row] in TRUNCATED_UNITS and (unit.codes == unit.codes[row]).sum() == 1:
        raise sheet.bad(f"the unit {unit[row]!r} is cut short", row)


def _refuse_mixed(sheet: Sheet, case: Column, unit: Column, series: Array, is_time: Array) -> None:
    timed = np.zeros(series.max() + 1, bool)
    timed[series[is_time]] = True
    mixed = timed[series] & ~is_time
    if mixed.any():
        row = first(mixed)
        other = unit[first(is_time & (series == series[row]))]
        cause = f"{case[row]!r} is in {unit[row]!r} here and in {other!r} elsewhere"
        raise sheet.bad(f"{cause}, which do not convert: give each metric its own case", row)


def _replace(column: Column, rows: Array, texts: list[str], which: Array) -> Column:
    if not rows.any():
        return column
    codes = column.codes.astype(np.int32)
    codes[rows] = len(column.values) + which
    return Column.of([*column.values, *texts], codes)
