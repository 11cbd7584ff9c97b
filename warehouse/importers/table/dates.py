"""Parses the timestamps of a history file, with one order of day and month for the whole file."""

import re
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from decimal import Decimal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from dateutil import parser

from nightbench.warehouse.batch import naive_utc
from nightbench.warehouse.importers.table.columns import Array, Sheet, first
from nightbench.warehouse.importers.table.numbers import readings
from nightbench.warehouse.parsing.absent import is_absent

EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
SPREADSHEET_EPOCH = datetime(1899, 12, 30, tzinfo=UTC)
# By the number of digits: seconds, milliseconds, microseconds and nanoseconds.
EPOCH_TICK_US: dict[int, int | Decimal] = {
    9: 10**6,
    10: 10**6,
    13: 1000,
    16: 1,
    19: Decimal("0.001"),
}
YEAR_LAST = re.compile(r"(?<![\d:./-])(\d\d?)([./ -]) ?(\d\d?)\2 ?(\d{4}|\d\d)(?![\d:])")


def read_dates(sheet: Sheet) -> Array:
    """Each row's time in UTC, or NaT."""
    times = _read(sheet)
    if (
        beyond := (times < np.datetime64("0001-01-01")) | (times >= np.datetime64("10000-01-01"))
    ).any():
        raise sheet.bad("the timestamp is outside the years 1 to 9999", first(beyond))
    return times


def _read(sheet: Sheet) -> Array:
    texts, codes = sheet.pop_texts("timestamp")
    known = pc.if_else(pc.equal(texts, ""), None, texts)
    # Every row may have a time of its own, and only Arrow is quick enough for that.
    for kind in (pa.timestamp("us", "UTC"), pa.timestamp("us")):
        with suppress(pa.ArrowInvalid):
            return np.asarray(known.cast(kind).to_numpy(zero_copy_only=False)[codes])
    spellings = ["" if is_absent(text) else _plain_count(text) for text in texts.to_pylist()]
    day_first = _day_first(sheet, spellings, codes)
    moments = []
    for code, text in enumerate(spellings):
        try:
            moments.append(naive_utc(_parse(text, day_first)) if text else None)
        except (ValueError, OverflowError) as error:
            cause = "write it like 2026-03-04 02:00:00+00:00"
            cause = str(error) if isinstance(error, _UnknownZone) else cause
            raise sheet.bad(f"{text!r} is not a timestamp: {cause}", first(codes == code)) from None
    return np.array(moments, "datetime64[us]")[codes]


def _plain_count(text: str) -> str:
    """An epoch time or a serial, without the separators that a spreadsheet gave it."""
    # Of the two readings of 46,085 only one is large enough.
    counts = [each for each in readings(text, ".,") if each.is_finite() and 1e4 <= each < 1e19]
    if not counts:
        return text
    count = min(counts)
    # A spreadsheet shows a long number as 1.77E+09, which may be months off.
    return text if int(count.as_tuple().exponent) > 0 else f"{count:f}"


def _day_first(sheet: Sheet, texts: list[str], codes: Array) -> bool:
    # An example of each order that a date proves, and under None one that could be either.
    examples: dict[bool | None, int] = {}
    for code, text in enumerate(texts):
        if (date := YEAR_LAST.search(text)) and int(date[1]) != int(date[3]):
            proven = True if int(date[1]) > 12 else False if int(date[3]) > 12 else None
            examples.setdefault(proven, code)
    if True in examples and False in examples:
        other, code = sorted([examples[True], examples[False]])
        cause = f"{texts[code]!r} and {texts[other]!r} have day and month in different orders"
        raise sheet.bad(cause, first(codes == code))
    if list(examples) != [None]:
        return True in examples
    if sheet.source.options.day_first is None:
        raise sheet.bad(
            f"{texts[examples[None]]!r} may start with the day or the month: "
            "give --day-first or --month-first",
            first(codes == examples[None]),
        )
    return sheet.source.options.day_first


def _parse(text: str, day_first: bool) -> datetime:
    if number := re.fullmatch(r"(\d+)([.,]\d+)?", text):
        digits, count = len(number[1]), Decimal(text.replace(",", "."))
        if digits in EPOCH_TICK_US:
            return EPOCH + timedelta(microseconds=int(count * EPOCH_TICK_US[digits]))
        if digits == 5:
            return SPREADSHEET_EPOCH + timedelta(seconds=round(count * 86400))
        if digits not in (8, 12, 14):
            raise ValueError(text)
    date = YEAR_LAST.search(text)
    if date and date[2] == "-" and len(date[4]) == 2:
        raise ValueError("the year may be at either end")
    # dateutil reads GMT+2 as POSIX does, two hours behind. People mean ahead.
    text = re.sub(r"(GMT|UTC)(?=[+-]\d)", "", text)
    # dateutil takes what a date lacks from the default, so two defaults show whether it is whole.
    one, other = (
        parser.parse(text, default=default, dayfirst=day_first and bool(date), tzinfos=_zone)
        for default in (naive_utc(EPOCH), naive_utc(SPREADSHEET_EPOCH))
    )
    if one != other:
        raise ValueError(text)
    return one


class _UnknownZone(ValueError):
    pass


def _zone(name: str | None, offset: int | None) -> int | None:
    # Abbreviations are not unique: CST is in Chicago, Havana and Shanghai.
    if name and offset is None:
        raise _UnknownZone(f"give the zone {name} as an offset, like +01:00")
    return offset
