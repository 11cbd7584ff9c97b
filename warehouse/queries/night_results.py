"""The results of one night, for `--format json`."""

from nightbench.home import Home
from nightbench.records.runs import Night
from nightbench.warehouse.queries.runs import Row
from nightbench.warehouse.store import reading, statement


def night_results(home: Home, night: Night) -> list[Row]:
    which = {"project": night.project, "night": night.night_id, "commits": [*night.backfill_range]}
    with reading(home) as db:
        found = db.execute(statement("night_results"), which)
        columns = [name for name, *_ in found.description]
        return [dict(zip(columns, row, strict=True)) for row in found.fetchall()]
