"""Spells each part of a case's name one way, so that a table saved anew continues its series."""

import re
from collections.abc import Collection

import pyarrow as pa

from nightbench.warehouse.importers.table.columns import Column
from nightbench.warehouse.importers.table.numbers import readings
from nightbench.warehouse.parsing.markdown import LINK, without_markup

DIGITS = re.compile(r"[-+]?\d[\d.,\s']*")
# An id such as 007, a hash such as 12e4, or a release such as 3.10, which is not 3.1.
NAME = re.compile(r"0\d.*|\d+e\d+|[1-9]\d*\.[12]0", re.IGNORECASE)
# Beyond this, a float's digits mean nothing.
MAX_DIGITS = 18


def respelled(fields: pa.ChunkedArray, marks: Collection[str]) -> pa.ChunkedArray:
    """1,024, 1024.0 and 1.024E+03 all become 1024, and a link becomes its text."""
    column = Column.of_fields(fields)
    column = column.map(lambda text: without_markup(text) if LINK.fullmatch(text) else text)
    # Beside 64,64 the text 128,256 is a pair too.
    if all(readings(text, marks) for text in column.values if DIGITS.fullmatch(text)):
        column = column.map(lambda text: _spelling(text, marks))
    texts = pa.array(column.values, pa.string())
    return pa.chunked_array([pa.DictionaryArray.from_arrays(column.codes, texts)])


def _spelling(text: str, marks: Collection[str]) -> str:
    found = readings(text, marks)
    if len(found) != 1 or NAME.fullmatch(text):
        return text
    [number] = found
    if not number.is_finite() or abs(number.adjusted()) > MAX_DIGITS:
        return text
    return str(int(number)) if number == int(number) else repr(float(number))
