"""The lines and tables of a report, in Markdown or as text copied from a browser.

A browser leaves only spaces or tabs between cells, so Markdown is reduced to the same.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass

from nightbench.warehouse.parsing.markdown import RULE, without_markup
from nightbench.warehouse.parsing.source import Source


@dataclass(frozen=True)
class Line:
    number: int
    text: str  # without markup, and with one space between words
    cells: list[str]  # where pipes or tabs tell them apart
    is_header: bool  # known only in Markdown
    may_be_cut: bool  # nothing shows that it ends

    @property
    def place(self) -> str:
        return f"line {self.number}"


@dataclass(frozen=True)
class Table:
    header: Line
    rows: list[Line]


def plain_lines(source: Source, text: str) -> Iterator[Line]:
    raws = [each.strip() for each in text.split("\n")]
    filled = [(number, raw) for number, raw in enumerate(raws, 1) if raw]
    for (number, raw), (_, below) in zip(filled, [*filled[1:], (0, "")], strict=False):
        line = without_markup(re.sub(r"^(?:#+|-|>) ", "", raw))
        if line.startswith("|") and not line.endswith("|"):
            raise source.bad("is cut short inside a table's row", f"line {number}")
        parts = re.split(r"(?<!\\)\||\t", line.strip("|"))
        cells = [" ".join(cell.replace("\\|", "|").split()) for cell in parts]
        if line.strip("|-: "):
            yield Line(
                number,
                " ".join(filter(None, cells)),
                cells if len(cells) > 1 else [],
                is_header=len(cells) > 1 and "|" in below and bool(RULE.fullmatch(below)),
                may_be_cut=number == len(raws) and not line.endswith("|"),
            )


def facts_of(lines: list[Line]) -> dict[str, str]:
    """What lines such as "Suite: gpu/dense" say. The first of a name counts."""
    return dict(line.text.split(": ", 1) for line in reversed(lines) if ": " in line.text)
