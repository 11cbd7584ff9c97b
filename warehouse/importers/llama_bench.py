"""What llama.cpp's `llama-bench` prints with `-o json`, `-o jsonl` or `-o csv`."""

import csv
import io
import re
from collections.abc import Mapping, Sequence
from datetime import datetime
from typing import Any

from pydantic import BaseModel

from nightbench.records.params import with_params
from nightbench.records.results import Result
from nightbench.records.runs import Run
from nightbench.warehouse.batch import Batch
from nightbench.warehouse.parsing.absent import Number
from nightbench.warehouse.parsing.source import Source
from nightbench.warehouse.parsing.units import parse_unit, repeated

NAME = "llama-bench"

# The columns that are no setting of a test.
OTHERS = re.compile(r"(build|avg|stddev|samples|model|test)_\w+|n_(prompt|gen|depth)")


class Row(BaseModel, extra="allow"):
    build_commit: str = ""
    model_type: str
    n_prompt: int
    n_gen: int
    n_depth: int = 0
    test_time: datetime | None = None
    avg_ts: Number
    samples_ts: list[Number] = []

    @property
    def test(self) -> str:
        """As in its own table."""
        sizes = {"pp": self.n_prompt, "tg": self.n_gen}
        name = "+".join(f"{kind}{size}" for kind, size in sizes.items() if size)
        return f"{name} @ d{self.n_depth}" if self.n_depth else name

    @property
    def settings(self) -> dict[str, str]:
        given = (self.model_extra or {}).items()
        return {key: _text(value) for key, value in given if not OTHERS.fullmatch(key)}


def recognises(source: Source) -> bool:
    return bool(re.match(r'[\s\[{]*"?build_commit"?\s*[:,]', source.head))


def read(source: Source) -> Batch:
    """A file that was appended to has a run for each build."""
    builds: dict[str, list[Row]] = {}
    for number, given in enumerate(_rows(source), 1):
        row = source.validated(Row, given, f"test {number}")
        builds.setdefault(row.build_commit, []).append(row)
    if not builds:
        raise source.bad("holds no benchmarks")
    return Batch.of(map(_run, builds.values()))


def _rows(source: Source) -> Sequence[Mapping[str, Any]]:
    match source.text.lstrip()[0]:
        case "[":
            return source.json(list[dict[str, Any]])
        case "{":
            return source.json_lines()
    try:
        rows = list(csv.DictReader(io.StringIO(source.text), strict=True, restkey="rest"))
    except csv.Error as error:
        raise source.bad(f"is cut short, or is not CSV ({error})") from None
    return [row for row in rows if row["build_commit"] != "build_commit"]


def _text(value: object) -> str:
    """The same from CSV as from JSON."""
    return str(int(value) if isinstance(value, bool) else value)


def _run(rows: Sequence[Row]) -> tuple[Run, list[Result]]:
    """As in its own table, a case is named by the settings in which the tests differ."""
    first, settings = rows[0], [row.settings for row in rows]
    same = {k: v for k, v in settings[0].items() if all(each.get(k) == v for each in settings)}
    results = {}
    for row, own in zip(rows, settings, strict=True):
        params = {"model": row.model_type} | {k: v for k, v in own.items() if k not in same}
        blank = Result(case=with_params(row.test, params))
        values = row.samples_ts or [row.avg_ts]
        results[blank.case] = repeated(blank, values, parse_unit("tokens/s"))
    machine = {key: name for key in ("cpu", "gpu") if (name := same.pop(f"{key}_info", ""))}
    commit = first.build_commit if re.fullmatch(r"[0-9a-f]{7,40}", first.build_commit) else None
    run = Run(environment=same | machine, commit_sha=commit, measured_at=first.test_time)
    return run, list(results.values())
