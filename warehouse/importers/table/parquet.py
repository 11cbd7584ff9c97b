"""The fields of a history in Parquet, as text, so that they are read just as a CSV's are."""

import pyarrow as pa
import pyarrow.parquet as pq

from nightbench.warehouse.importers.table.columns import Sheet
from nightbench.warehouse.importers.table.mapping import Layout, find_columns
from nightbench.warehouse.importers.table.sheet import sheet_of
from nightbench.warehouse.parsing.source import Source

BATCH_ROWS = 2**18


def read_parquet(source: Source, layout: Layout | None) -> Sheet:
    try:
        with pq.ParquetFile(source.path) as file:
            header = file.schema_arrow.names
            wanted = {name: header[n] for name, n in find_columns(source, header, layout).items()}
            parts = [
                pa.table({name: _text(name, batch[given]) for name, given in wanted.items()})
                for batch in file.iter_batches(BATCH_ROWS, columns=list(wanted.values()))
            ]
    except (pa.ArrowException, OSError) as error:
        raise source.bad(f"is cut short, or is no Parquet of plain columns ({error})") from None
    if not parts:
        raise source.bad("has no rows")
    table = pa.concat_tables(parts)
    return sheet_of(
        source, {name: table[name] for name in wanted}, layout, lambda row: f"row {row + 1}"
    )


def _text(name: str, fields: pa.Array) -> pa.Array:
    if pa.types.is_timestamp(fields.type):
        # Dropping the zone leaves UTC.
        fields = fields.cast(pa.timestamp("us"), safe=False)
    texts = fields.cast(pa.string()).fill_null("")
    return texts if name == "value" else texts.dictionary_encode()
