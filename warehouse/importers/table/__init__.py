"""A table of case, commit, timestamp, value and unit, or any other whose columns are mapped."""

import re
from collections.abc import Mapping
from datetime import UTC

import numpy as np
import pyarrow as pa

from nightbench.records.runs import Run
from nightbench.warehouse.batch import ROWS, Batch
from nightbench.warehouse.importers.table.columns import REQUIRED, Array, Column, Sheet
from nightbench.warehouse.importers.table.csv import find_header, read_csv
from nightbench.warehouse.importers.table.dates import read_dates
from nightbench.warehouse.importers.table.json import read_json
from nightbench.warehouse.importers.table.labels import read_labels
from nightbench.warehouse.importers.table.mapping import Layout
from nightbench.warehouse.importers.table.parquet import read_parquet
from nightbench.warehouse.importers.table.runs import Grouping, group, rank
from nightbench.warehouse.importers.table.values import Values, read_values
from nightbench.warehouse.parsing import setups
from nightbench.warehouse.parsing.source import Source

NAME = "history"

RUN_KEY = ("project", "suite", "device")
SERIES_KEY = (*RUN_KEY, "case", "version", "backend", "clock", "cache")


def recognises(source: Source) -> bool:
    layout = Layout.of(source)
    return (
        _is_parquet(source)
        or source.path.suffix.lower() in (".csv", ".tsv")
        or (bool(source.options.columns) and _is_json(source))
        or find_header(source, layout).known == len(set(layout.columns if layout else REQUIRED))
    )


def _is_parquet(source: Source) -> bool:
    return source.head.startswith("PAR1") or source.path.suffix.lower() == ".parquet"


def _is_json(source: Source) -> bool:
    return bool(re.match(r'\s*(\[\s*)?\{\s*"', source.head))


def read(source: Source) -> Batch:
    reader = read_parquet if _is_parquet(source) else read_json if _is_json(source) else read_csv
    return read_sheet(reader(source, Layout.of(source)))


def read_sheet(sheet: Sheet) -> Batch:
    if not sheet.size:
        raise sheet.source.bad("has a header and no rows")
    labels = read_labels(sheet)
    series = rank(*(labels[name].codes for name in (*SERIES_KEY, *_setup_columns(labels))))
    values = read_values(sheet, labels, series)
    times = read_dates(sheet)
    # Arrow would keep the memory of the texts for itself, where numpy cannot use it.
    pa.default_memory_pool().release_unused()
    grouping = _group(labels, rank(series, values.unit.codes), times, values)
    if grouping.repeated.size and sheet.source.options.columns:
        sheet.source.notes.append(
            f"{labels['case'][grouping.repeated[0]]!r} has several rows at one commit or time, "
            "which are stored as repeats. If a column tells them apart, add it to --column case=."
        )
    return Batch(_runs(labels, grouping), _rows(labels, times, values, grouping))


def _setup_columns(labels: Mapping[str, Column]) -> list[str]:
    return [name for name in setups.COLUMNS if name in labels]


def _group(labels: Mapping[str, Column], series: Array, times: Array, values: Values) -> Grouping:
    batch = rank(
        *(labels[name].codes for name in (*RUN_KEY, *_setup_columns(labels), "commit")),
        np.where(labels["commit"].where(bool), 0, times.view(np.int64)),
    )
    if np.isnat(times).all():  # then only the order of the rows tells the time
        first_rows = np.unique(batch, return_index=True)[1]
        return group(rank(first_rows[batch]), series, times, [np.arange(len(batch))])
    columns = (values.unit, values.status, values.reason, labels["tainted"])
    # As bits, so that one nan equals another.
    contents = [values.value.view(np.int64), values.direction, *(c.codes for c in columns)]
    return group(batch, series, times, contents)


def _runs(labels: Mapping[str, Column], grouping: Grouping) -> list[Run]:
    setup = _setup_columns(labels)
    return [
        Run(
            project=labels["project"][row],
            suite=labels["suite"][row],
            device=labels["device"][row],
            commit_sha=labels["commit"][row] or None,
            measured_at=started and started.replace(tzinfo=UTC),
            environment={name: labels[name][row] for name in setup if labels[name][row]},
        )
        for row, started in zip(grouping.example.tolist(), grouping.started.tolist(), strict=True)
    ]


def _rows(
    labels: Mapping[str, Column], times: Array, values: Values, grouping: Grouping
) -> pa.Table:
    rows = grouping.rows
    times, value = times[rows], values.value[rows]
    as_run = np.isnat(times) | (times == grouping.started[grouping.run_index])
    nothing = pa.nulls(len(rows))
    columns = {
        "run_index": grouping.run_index,
        "measured_at": nothing if as_run.all() else pa.array(times, mask=as_run),
        "case_name": labels["case"].arrow(rows),
        "case_version": labels["version"].arrow(rows),
        **{name: labels[name].arrow(rows) for name in ("backend", "clock", "cache")},
        "unit": values.unit.arrow(rows),
        "bigger_is_better": pa.array(values.direction[rows] > 0, mask=values.direction[rows] == 0),
        "status": values.status.arrow(rows),
        "reason": values.reason.arrow(rows),
        "tainted": labels["tainted"].where(lambda text: text == "true")[rows],
        "value": pa.array(value, mask=np.isnan(value)),
    }
    return pa.table({name: columns.get(name, nothing) for name in ROWS.names})
