"""Makes a history of any table, given which of its columns hold what."""

import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field

import pyarrow as pa
import pyarrow.compute as pc

from nightbench.records.params import with_params
from nightbench.warehouse.importers.table.columns import COLUMNS, REQUIRED, heading
from nightbench.warehouse.importers.table.spelling import respelled
from nightbench.warehouse.parsing import setups
from nightbench.warehouse.parsing.source import HOW_TO_MAP, Source

Fields = dict[str, pa.ChunkedArray]


@dataclass(frozen=True)
class ValueColumn:
    name: str
    unit: str | None = None
    backend: str | None = None


@dataclass(frozen=True, kw_only=True)
class Layout:
    """Which of a file's columns hold what. Any other column counts under its own name."""

    # The first gives the case's name, unless there is a title. The others are its parameters.
    case: Sequence[str] = ("case",)
    title: str | None = None
    values: Sequence[ValueColumn] = (ValueColumn("value"),)
    renamed: Mapping[str, str] = field(default_factory=dict)

    @classmethod
    def of(cls, source: Source) -> "Layout | None":
        """From `--column` and `--unit`. None for a plain history."""
        given, unit = dict(source.options.columns), source.options.unit
        if not (given or unit):
            return None
        if unknown := sorted(given.keys() - set(COLUMNS)):
            raise source.bad(f"--column {unknown[0]}= is unknown: choose from {', '.join(COLUMNS)}")
        case, values = (given.pop(key, key).split(",") for key in ("case", "value"))
        parts = (each.partition(":") for each in values)
        return cls(
            case=[each.strip() for each in case],
            values=[ValueColumn(name.strip(), own.strip() or unit) for name, _, own in parts],
            renamed=given,
        )

    @property
    def columns(self) -> list[str]:
        """Those that the file must have."""
        has_units = all(each.unit for each in self.values) or "unit" in self.renamed
        named = [*self.case, *(each.name for each in self.values), *self.renamed.values()]
        return named if has_units else [*named, "unit"]

    def apply(self, given: Fields, marks: Collection[str]) -> Fields:
        """The columns of a history. They hold the file's rows once for each column of values."""
        text = {name: column.cast(pa.string()) for name, column in given.items()}
        used = set(map(heading, self.columns)) - {"unit"}
        shared = {
            name: text[name] for name in (*COLUMNS, *setups.COLUMNS) if name in text.keys() - used
        }
        shared |= {ours: text[heading(theirs)] for ours, theirs in self.renamed.items()}
        cells = (respelled(given[heading(name)], marks).to_pylist() for name in self.case)
        rows = list(zip(*cells, strict=True))
        parts = []
        for column in self.values:
            metric = {"metric": column.name} if self.values[1:] and not column.backend else {}
            names = {row: self._name(row, metric) for row in set(rows)}
            values = text[heading(column.name)]
            part = shared | {
                "case": pa.array([names[row] for row in rows], pa.string()),
                "value": values,
            }
            for key, constant in (("unit", column.unit), ("backend", column.backend)):
                if constant:
                    part[key] = pa.repeat(constant, len(rows))
            # A row that is blank, or has none of this one of several values, stays blank.
            blank = pc.equal(pc.utf8_trim_whitespace(values), "")
            if not self.values[1:]:
                blank = pc.and_(
                    blank, pa.array([not "".join(row).strip() for row in rows], pa.bool_())
                )
            parts.append(pa.table({key: pc.if_else(blank, "", each) for key, each in part.items()}))
        table = pa.concat_tables(parts, promote_options="default")
        return {name: table[name] for name in table.column_names}

    def _name(self, row: Sequence[str], more: Mapping[str, str]) -> str:
        params = [
            (re.sub(r"\W+", "_", key), text) for key, text in zip(self.case, row, strict=True)
        ]
        title = self.title or params.pop(0)[1]
        return title and with_params(title, {**{k: v for k, v in params if v}, **more})


def find_columns(
    source: Source, header: Sequence[str], layout: Layout | None, place: str = ""
) -> Mapping[str, int]:
    """The position of each column that is read, by its heading."""
    names, needed = list(map(heading, header)), layout.columns if layout else REQUIRED
    if missing := [name for name in needed if heading(name) not in names]:
        cause = f"has no column {' or '.join(map(repr, missing))}"
        raise source.bad(f"{cause}, but {', '.join(header)[:400]}. {HOW_TO_MAP}", place)
    wanted = (*map(heading, needed), *COLUMNS, *setups.COLUMNS)
    if twice := [name for name in wanted if names.count(name) > 1]:
        raise source.bad(f"has the column {twice[0]!r} twice", place)
    return {name: names.index(name) for name in wanted if name in names}
