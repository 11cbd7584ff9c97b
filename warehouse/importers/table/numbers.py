"""Numbers as spreadsheets write them. One decimal mark holds for every column of a file."""

import re
import unicodedata
from collections.abc import Collection
from contextlib import suppress
from dataclasses import dataclass
from decimal import Decimal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from nightbench.warehouse.importers.table.columns import Array, Column, Sheet, first
from nightbench.warehouse.parsing.source import Source

POINT, COMMA = ".", ","
# Thousands separators that are never a decimal mark. NFKC makes any kind of space a plain one.
GAPS = " '\N{RIGHT SINGLE QUOTATION MARK}"
SEPARATORS = {POINT: COMMA + GAPS, COMMA: POINT + GAPS}
# The apostrophe is the one that an export puts before a sign.
SIGN = "('?[+-])?"
# A text that starts like this is meant as a number. Any other is a word, such as "n/a".
NUMERAL = rf"^{SIGN}([.,]?\d|(nan|inf|infinity)$)"


def _pattern(mark: str) -> str:
    gap = f"[{SEPARATORS[mark]}]"
    whole = rf"(\d+|[1-9]\d{{0,2}}({gap}\d{{2,3}})*{gap}\d{{3}})"
    return rf"^{SIGN}(({whole}([{mark}]\d*)?|[{mark}]\d+)(e[+-]?\d+)?|nan|inf|infinity)$"


PATTERNS = {mark: _pattern(mark) for mark in (POINT, COMMA)}


@dataclass(frozen=True)
class Numbers:
    value: Array  # nan where there is none
    words: Column  # what stands there instead of a number, or else ""
    is_percentage: Array


def read_numbers(sheet: Sheet) -> Numbers:
    """The column `value`. A word spoils only its row, but a malformed number is refused."""
    texts, _ = sheet.pop_texts("value")  # one for each row
    empty = np.asarray(pc.equal(texts, ""))
    if (
        value := _plain(sheet.source, sheet.delimiter, pc.if_else(empty, "nan", texts))
    ) is not None:
        return Numbers(value, Column(["", "empty"], empty.view(np.int8)), np.zeros_like(empty))
    numerals, is_word = _numerals(texts)
    words = [each or "empty" for each in texts.filter(is_word).to_pylist()]
    mark = _decimal_mark(sheet, numerals, texts)
    digits = pc.replace_substring_regex(numerals, f"[{SEPARATORS[mark]}]", "")
    return Numbers(
        pc.replace_substring(digits, COMMA, POINT).cast(pa.float64()).to_numpy(),
        Column.of(["", *words], np.cumsum(is_word) * is_word),
        np.asarray(pc.ends_with(texts, "%")) & ~is_word,
    )


def has_number(texts: pa.ChunkedArray) -> bool:
    return any(not _numerals(part)[1].all() for part in (texts[:1], texts))


def decimal_marks(source: Source, delimiter: str | None, texts: pa.ChunkedArray) -> list[str]:
    """The marks that a file with these values may have: both, if nothing settles it."""
    numerals, _ = _numerals(texts)
    marks = [mark for mark in PATTERNS if _fits(numerals, mark).all()]
    if len(marks) == 1:
        return marks
    if source.options.decimal:
        return [COMMA if source.options.decimal == "comma" else POINT]
    return [POINT] if delimiter in (COMMA, None) else [POINT, COMMA]


def readings(text: str, marks: Collection[str]) -> set[Decimal]:
    """The numbers that one field may stand for."""
    text = unicodedata.normalize("NFKC", text).strip().replace("\N{MINUS SIGN}", "-")
    found = set()
    for mark in marks:
        if re.match(PATTERNS[mark], text, re.IGNORECASE):
            with suppress(ArithmeticError):  # an exponent that no number has
                found.add(Decimal(re.sub(f"[{SEPARATORS[mark]}]", "", text).replace(COMMA, POINT)))
    return found


def _plain(source: Source, delimiter: str | None, texts: pa.ChunkedArray) -> Array | None:
    """The quick way, for a column that is written as programs write numbers."""
    # Spreadsheets write semicolons where 1.234 is more than a thousand.
    if delimiter != ";" and source.options.decimal != "comma":
        with suppress(pa.ArrowInvalid):
            return np.asarray(texts.cast(pa.float64()))
    return None


def _numerals(texts: pa.ChunkedArray) -> tuple[pa.ChunkedArray, Array]:
    """The texts with plain digits and signs, and "nan" for each word. And which are words."""
    texts = pc.utf8_trim_whitespace(pc.utf8_normalize(texts, "NFKC"))
    texts = pc.replace_substring(texts, "\N{MINUS SIGN}", "-")
    texts = pc.replace_substring_regex(texts, r"^\((\d.*)\)$", r"-\1")  # as accountants write it
    texts = pc.utf8_rtrim(texts, "% ")
    is_word = ~np.asarray(pc.match_substring_regex(texts, NUMERAL, ignore_case=True))
    return pc.if_else(is_word, "nan", texts), is_word


def _fits(numerals: pa.ChunkedArray, mark: str) -> Array:
    return np.asarray(pc.match_substring_regex(numerals, PATTERNS[mark], ignore_case=True))


def _decimal_mark(sheet: Sheet, numerals: pa.ChunkedArray, texts: pa.ChunkedArray) -> str:
    point, comma = _fits(numerals, POINT), _fits(numerals, COMMA)
    if not (point | comma).all():
        row = first(~(point | comma))
        raise sheet.bad(f"the value {texts[row].as_py()!r} is not a number", row)
    if not point.all() and not comma.all():
        other, row = sorted([first(~point), first(~comma)])
        raise sheet.bad(
            f"{texts[row].as_py()!r} and {texts[other].as_py()!r} have different decimal marks", row
        )
    if not (point & comma).all():
        return COMMA if comma.all() else POINT
    if sheet.source.options.decimal:
        return COMMA if sheet.source.options.decimal == "comma" else POINT
    marked = np.asarray(pc.match_substring_regex(numerals, "[.,]"))
    # A word in one row does not change how the others are read.
    if marked.any() and _plain(sheet.source, sheet.delimiter, numerals) is None:
        row = first(marked)
        raise sheet.bad(
            f"{texts[row].as_py()!r} may have a decimal mark or a thousands separator: "
            "give --decimal point or --decimal comma",
            row,
        )
    return POINT
