"""From a table's fields, in any file format, to the rows that hold results."""

from collections.abc import Callable
from functools import cache

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from nightbench.warehouse.importers.table.columns import Array, Column, Sheet, first, heading
from nightbench.warehouse.importers.table.mapping import Fields, Layout
from nightbench.warehouse.importers.table.numbers import decimal_marks, has_number
from nightbench.warehouse.importers.table.spelling import respelled
from nightbench.warehouse.importers.table.totals import summary_rows
from nightbench.warehouse.parsing.absent import PLACEHOLDER, is_absent
from nightbench.warehouse.parsing.markdown import RULE
from nightbench.warehouse.parsing.source import Source

# The decimal mark of the names is told from so many values, which is far quicker than from all.
SAMPLE = 10_000


def sheet_of(
    source: Source,
    fields: Fields,
    layout: Layout | None,
    place: Callable[[int], str],
    delimiter: str | None = None,
) -> Sheet:
    roles = layout or Layout()
    values = [fields[heading(each.name)] for each in roles.values]
    if not (rows := len(values[0])):
        return Sheet(source, {"case": values[0]}, place)
    sample = [each[:SAMPLE].cast(pa.string()).combine_chunks() for each in values]
    marks = decimal_marks(source, delimiter, pa.chunked_array(sample))
    skipped = _skipped(source, fields, roles, marks, place)
    for column in values:
        _refuse_words(source, column, skipped, place)
    if layout:
        fields, skipped = layout.apply(fields, marks), np.tile(skipped, len(values))
    # An export states directions, and its names and versions come back exactly.
    if "bigger_is_better" not in fields:
        names = fields.keys() & ({"version"} if layout else {"case", "version"})
        fields |= {name: respelled(fields[name], marks) for name in names}
    return Sheet(source, fields, lambda row: place(row % rows), delimiter, skipped)


def _skipped(
    source: Source, fields: Fields, layout: Layout, marks: list[str], place: Callable[[int], str]
) -> Array:
    """Totals, the headings again where two files were joined, and rules such as Markdown's."""
    names = [Column.of_fields(fields[heading(name)]) for name in layout.case]
    value = heading(layout.values[0].name)

    @cache
    def values() -> list[str]:
        return [text.strip() for text in fields[value].to_pylist()]

    def others() -> dict[str, Column]:
        theirs = {name: name for name in ("commit", "timestamp", "unit")} | dict(layout.renamed)
        found = {ours: fields.get(heading(name)) for ours, name in theirs.items()}
        return {name: Column.of_fields(each) for name, each in found.items() if each is not None}

    totals = summary_rows(names, others, values, marks)
    if totals.any():
        source.notes.append(
            f"Rows that sum up others, and are left out: {totals.sum():,}. "
            f"The first is at {place(first(totals))}."
        )
    title = heading(layout.case[0])
    fillers = names[0].where(lambda text: heading(text) == title or _is_filler(text))
    if fillers.any():
        fillers &= np.array([heading(text) == value or _is_filler(text) for text in values()])
    return np.asarray(totals | fillers)


def _is_filler(text: str) -> bool:
    return bool(RULE.fullmatch(text) or PLACEHOLDER.fullmatch(text))


def _refuse_words(
    source: Source, values: pa.ChunkedArray, skipped: Array, place: Callable[[int], str]
) -> None:
    """A column of values without one number is the wrong column, unless all of them failed."""
    values = values.cast(pa.string())
    if not has_number(values):
        words = Column.of_fields(pc.dictionary_encode(values))
        if (wrong := ~words.where(is_absent) & ~skipped).any():
            row = first(wrong)
            raise source.bad(f"the value {words[row]!r} is not a number", place(row))
