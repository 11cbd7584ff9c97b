"""nightbench's own result file, as `nightbench measure --out` writes it."""

import json
import re
from datetime import datetime

from nightbench.records.results import UNKNOWN, absentees
from nightbench.records.runs import Run
from nightbench.warehouse.batch import Batch
from nightbench.warehouse.parsing.source import MAX_TEXT_BYTES, Source
from nightbench.warehouse.result_file import read_results

NAME = "nightbench"


def recognises(source: Source) -> bool:
    first = source.head.lstrip().partition("\n")[0]
    try:
        return first.startswith("{") and not {"nightbench", "case"}.isdisjoint(json.loads(first))
    except (ValueError, RecursionError):  # cut short, or longer than the head
        return bool(re.search(r'^\{[^{]*"(nightbench|case)"\s*:', first))


def read(source: Source) -> Batch:
    source.limit(MAX_TEXT_BYTES)
    found = read_results(source.path)
    if found.unreadable:
        raise source.bad(found.unreadable[0].reason)
    header = found.header
    run = Run(
        suite=header.suite or UNKNOWN,
        device=header.device or UNKNOWN,
        measured_at=source.validated(datetime, header.measured_at) if header.measured_at else None,
        environment=header.environment,
    )
    return Batch.of([(run, found.results + absentees(found.results, header.planned))])
