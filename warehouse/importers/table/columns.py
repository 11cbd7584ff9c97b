"""The columns of a history file. Each is held as its distinct values, and a code for each row."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from nightbench.warehouse.parsing.source import BadFile, Source

Array = NDArray[Any]

REQUIRED = ("case", "value", "unit")
COLUMNS = (
    *REQUIRED,
    *("commit", "timestamp", "project", "suite", "backend", "clock", "device", "status"),
    *("cache", "version", "reason", "bigger_is_better", "tainted"),
)
SPACES = " \N{NO-BREAK SPACE}"


@dataclass(frozen=True)
class Column:
    """A dictionary-encoded column. `values` is sorted, so codes do not depend on row order."""

    values: list[str]
    codes: Array

    @classmethod
    def of(cls, values: Sequence[str], codes: Array) -> "Column":
        """`values` may repeat, in any order."""
        rank = {value: n for n, value in enumerate(sorted(set(values)))}
        recode = np.array([rank[value] for value in values], np.min_scalar_type(-len(rank)))
        return cls(list(rank), recode[codes])

    @classmethod
    def of_fields(cls, fields: pa.ChunkedArray) -> "Column":
        texts, codes = _distinct(fields)
        return cls.of(texts.to_pylist(), codes)

    def __getitem__(self, row: int) -> str:
        return self.values[int(self.codes[row])]

    def map(self, change: Callable[[str], str]) -> "Column":
        return Column.of([change(value) for value in self.values], self.codes)

    def where(self, test: Callable[[str], bool]) -> Array:
        return np.array([test(value) for value in self.values], bool)[self.codes]

    def arrow(self, rows: Array) -> pa.DictionaryArray:
        return pa.DictionaryArray.from_arrays(self.codes[rows], pa.array(self.values, pa.string()))


@dataclass
class Sheet:
    """A file's fields as text, without its blank rows."""

    source: Source
    fields: dict[str, pa.ChunkedArray]
    # Where in the file a row is. It may be slow, since only messages need it.
    place: Callable[[int], str]
    delimiter: str | None = None
    # The rows that hold no result, such as a total.
    skipped: Array | None = None

    def __post_init__(self) -> None:
        self.filled = np.zeros(len(self.fields["case"]), bool)
        for fields in self.fields.values():
            if not self.filled.all():
                texts, codes = _distinct(fields)
                self.filled |= np.asarray(pc.not_equal(texts, ""))[codes]
        if self.skipped is not None:
            self.filled &= ~self.skipped
        self.size = int(self.filled.sum())

    def pop_texts(self, name: str) -> tuple[pa.Array, Array]:
        """Remove a column, to save memory. Returns its texts, and each row's index into them."""
        if name not in self.fields:
            return pa.array([""]), np.zeros(self.size, np.int8)
        fields = self.fields.pop(name)
        return _distinct(fields if self.filled.all() else fields.filter(self.filled))

    def pop(self, name: str) -> Column:
        texts, codes = self.pop_texts(name)
        return Column.of(texts.to_pylist(), codes)

    def bad(self, cause: str, row: int) -> BadFile:
        return self.source.bad(cause, self.place_of(row))

    def place_of(self, row: int) -> str:
        return self.place(int(np.flatnonzero(self.filled)[row]))


def _distinct(fields: pa.ChunkedArray) -> tuple[pa.Array, Array]:
    if pa.types.is_dictionary(fields.type):
        whole = fields.combine_chunks()
        # Drops the values that only blank rows had, so that they are not validated.
        codes, used = pd.factorize(whole.indices.to_numpy())
        texts = whole.dictionary.take(used)
    else:
        texts, codes = fields, np.arange(len(fields), dtype=np.int32)
    return pc.utf8_trim(texts, SPACES), codes


def first(truths: Array) -> int:
    return int(truths.argmax())


def heading(field: str) -> str:
    return field.strip().lower().replace(" ", "_").replace("-", "_")
