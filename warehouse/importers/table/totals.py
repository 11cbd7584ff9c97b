"""Finds the rows in which a spreadsheet adds up or averages the others. They are no cases."""

import re
from collections.abc import Callable, Collection, Mapping, Sequence

import numpy as np

from nightbench.warehouse.importers.table.columns import Array, Column
from nightbench.warehouse.importers.table.numbers import readings

TOTAL = re.compile(r"((Grand |Sub[- ]?)?[Tt]otals?|(GRAND |SUB[- ]?)?TOTALS?):?")
# These may also be the names of kernels or of phases.
SUMMARY = re.compile(
    r"((.+ |sub-?)?totals?( .+)?|sum|average|avg|(geo(metric )?)?mean|median|overall):?",
    re.IGNORECASE,
)
# What says of a row that it was measured.
PROVENANCE = ("commit", "timestamp")
# A sum is often taken before its terms are rounded.
ROUNDING = 0.005


def summary_rows(
    names: Sequence[Column],
    read_others: Callable[[], Mapping[str, Column]],
    values: Callable[[], list[str]],
    marks: Collection[str],
) -> Array:
    """`names` are the columns of the case. The others are slow to read, and seldom needed."""
    case, *params = names
    unnamed = ~case.where(bool)
    labelled = case.where(is_summary)
    if not (labelled | unnamed).any():
        return labelled
    others = read_others()
    for column in (*params, *others.values()):
        labelled |= unnamed & column.where(is_summary)
    if labelled.all() or not labelled.any():
        return np.zeros_like(labelled)
    # Any label counts in a row that lacks what the measured rows have.
    lacking = unnamed.copy()
    measured = ~labelled & ~unnamed
    for column in (others[name] for name in (*PROVENANCE, "unit") if name in others):
        if column.where(bool)[measured].all():
            lacking |= ~column.where(bool)
    if case.where(lambda text: bool(readings(text, ".,")))[measured].all():
        lacking[:] = True
    texts = values()
    lacking &= np.array([bool(text) for text in texts]) | unnamed
    # "Total" counts in any row, unless it says when it was measured and is no sum.
    total = case.where(lambda text: text != text.lower() and bool(TOTAL.fullmatch(text)))
    dated = np.zeros_like(total)
    for column in (others[name] for name in PROVENANCE if name in others):
        dated |= column.where(bool)
    if (total & dated).any() and not _are_sums(total & dated, labelled, texts, marks):
        total &= ~dated
    return np.asarray((labelled & lacking) | total)


def is_summary(text: str) -> bool:
    return bool(SUMMARY.fullmatch(text))


def _are_sums(totals: Array, labelled: Array, texts: list[str], marks: Collection[str]) -> bool:
    """Whether each of `totals` adds up the rows since the last such label, or all above it."""
    numbers = np.nan_to_num([float(next(iter(readings(text, marks)), 0)) for text in texts])
    running = np.cumsum(np.where(labelled, 0, numbers))[labelled]
    return all(
        np.isclose(number, sums, ROUNDING).any()
        for number, *sums, is_total in zip(
            numbers[labelled], running, np.diff(running, prepend=0), totals[labelled], strict=True
        )
        if is_total
    )
