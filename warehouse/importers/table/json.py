"""The fields of JSON Lines, or of a list of objects, as text. A nested key is `outer.inner`."""

import json
from collections.abc import Iterator, Mapping
from typing import Any

import pyarrow as pa

from nightbench.warehouse.importers.table.columns import Sheet
from nightbench.warehouse.importers.table.mapping import Layout, find_columns
from nightbench.warehouse.importers.table.sheet import sheet_of
from nightbench.warehouse.parsing.source import Source


def read_json(source: Source, layout: Layout | None) -> Sheet:
    is_list = source.head.lstrip().startswith("[")
    objects = source.json(list[dict[str, Any]]) if is_list else source.json_lines()
    rows = [dict(_flat(each)) for each in objects]
    header = list(dict.fromkeys(key for row in rows for key in row))
    fields = {
        name: pa.chunked_array([[row.get(header[n], "") for row in rows]], pa.string())
        for name, n in find_columns(source, header, layout).items()
    }
    return sheet_of(source, fields, layout, lambda row: f"object {row + 1}")


def _flat(content: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, str]]:
    for key, value in content.items():
        if isinstance(value, dict):
            yield from _flat(value, f"{prefix}{key}.")
        elif value is not None:
            yield prefix + key, value if isinstance(value, str) else json.dumps(value)
