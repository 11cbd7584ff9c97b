"""The Bencher Metric Format, in its versions 0 and 1."""

import re

from pydantic import BaseModel

from nightbench.records.params import params_details, with_params
from nightbench.records.results import Result
from nightbench.records.runs import Run
from nightbench.warehouse.batch import Batch
from nightbench.warehouse.parsing.absent import Number
from nightbench.warehouse.parsing.source import Source
from nightbench.warehouse.parsing.units import measured, parse_unit

NAME = "bencher"

# The file gives no units. These are those of Bencher's own measures.
UNITS = {
    "latency": "ns",
    "throughput": "operations/second",
    "build-time": "s",
    "file-size": "bytes",
    "allocated": "bytes",
    "estimated-cycles": "cycles",
}
# In version 1 a measure may have any metrics. The first of these that it has is its value.
CENTRES = ("value", "median", "typical", "mean")
KEY = r'\s*"(?:[^"\\]|\\.)*"\s*:\s*'
START = re.compile(rf'\s*\{{{KEY}(\{{{KEY}\{{\s*"(\w+_)?value"|\[\s*\{{\s*"(measures|parameters)")')

Measures = dict[str, dict[str, Number | None]]


class Entry(BaseModel):
    parameters: dict[str, bool | int | float | str] = {}
    measures: Measures


def recognises(source: Source) -> bool:
    return bool(START.match(source.head))


def read(source: Source) -> Batch:
    results = []
    for name, given in source.json(dict[str, list[Entry] | Measures]).items():
        for entry in given if isinstance(given, list) else [Entry(measures=given)]:
            params = dict(sorted(entry.parameters.items()))
            for measure, metrics in entry.measures.items():
                slug = measure.lower().replace(" ", "-")
                # Latency and throughput are both times of a call, so each needs a case of its own.
                title = name.removesuffix("-bencher-ignore") + (
                    "" if slug == "latency" else f" {slug}"
                )
                centre = next((key for key in CENTRES if key in metrics), None)
                for key in [centre] if centre else metrics:
                    case = with_params(title if centre else f"{title} {key}", params)
                    blank = Result(case=case, details=params_details(params))
                    results.append(measured(blank, metrics[key], parse_unit(UNITS.get(slug, slug))))
    return Batch.of([(Run(), results)])
