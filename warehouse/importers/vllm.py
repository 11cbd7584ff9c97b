"""The JSON of `vllm bench serve`, `vllm bench latency` and `vllm bench throughput`."""

import json
import math
import re
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from datetime import UTC, datetime
from itertools import dropwhile
from typing import Any

from pydantic import BaseModel

from nightbench.records.params import with_params
from nightbench.records.results import Result, Status
from nightbench.records.runs import Run
from nightbench.warehouse.batch import Batch
from nightbench.warehouse.parsing.absent import Number
from nightbench.warehouse.parsing.setups import is_setting
from nightbench.warehouse.parsing.source import Source
from nightbench.warehouse.parsing.units import measured, parse_unit, repeated

NAME = "vllm"

RATES = {
    **dict.fromkeys(["request_throughput", "request_goodput", "requests_per_second"], "requests/s"),
    **dict.fromkeys(
        ["output_throughput", "total_token_throughput", "tokens_per_second"], "tokens/s"
    ),
}
LATENCY = re.compile(r"((?:median|p[\d.]+)_(?:ttft|tpot|itl|e2el))_ms")
# What `serve` writes as text, and is no setting or is in the case's name.
DESCRIBED = {"date", "backend", "endpoint_type", "tokenizer_id", "use_beam_search"}
# Metadata is text, and results are numbers. These numbers are settings all the same.
SIZES = re.compile(
    r"[tpde]p|.*parallel.*|.*_size|max_num_\w+|max_model_len|num_gpus|ramp_up_\w+"
    r"|gpu_memory_utilization"
)
# `vllm bench sweep` adds its parameters after this key.
SWEEP = "run_number"
MARKS = [
    ("model_id", "num_prompts"),
    ("avg_latency", "latencies"),
    ("elapsed_time", "num_requests"),
]


class Serving(BaseModel):
    model_id: str
    label: str | None = None
    num_prompts: int
    request_rate: float | None = None
    burstiness: float = 1
    max_concurrency: int | None = None
    completed: int
    total_input_tokens: int = 0
    total_output_tokens: int = 0
    date: str = ""

    def params(self) -> dict[str, object]:
        """The file has no lengths of prompts, but runs that differ in them are not comparable."""
        given = self.model_dump(exclude_defaults=True, include=set(list(Serving.model_fields)[:6]))
        totals = {"input": self.total_input_tokens, "output": self.total_output_tokens}
        return given | {
            f"{side}_tokens": 2 ** round(math.log2(max(total / self.completed, 1)))
            for side, total in totals.items()
            if self.completed > 0
        }


def recognises(source: Source) -> bool:
    is_marked = any(all(f'"{key}"' in source.head for key in keys) for keys in MARKS)
    return source.head.lstrip().startswith("{") and is_marked


def read(source: Source) -> Batch:
    """With --append-result, a file has a run on each line."""
    is_lines = re.search(r"\}[ \t\r]*\n\s*\{", source.text) and source.text.lstrip()[1] == '"'
    reports = source.json_lines() if is_lines else [source.json(dict[str, Any])]
    return Batch.of(_run(source, each) for each in reports)


def _run(source: Source, report: Mapping[str, Any]) -> tuple[Run, list[Result]]:
    run = Run(environment=_settings(report))
    if "model_id" not in report:
        # Only `serve` names what it measured. The others are named by their file, without its date.
        test = re.sub(r"[-_]?\d{8}([-_T]?\d{4,6})?", "", source.path.stem)
        return run, _results(source, report, {"test": test})
    serving = source.validated(Serving, report)
    with suppress(ValueError):
        when = datetime.strptime(serving.date, "%Y%m%d-%H%M%S").replace(tzinfo=UTC)
        run = replace(run, measured_at=when)
    params = serving.params()
    results = _results(source, report, params) if serving.completed > 0 else []
    if (failed := serving.num_prompts - serving.completed) <= 0:
        return run, results
    reason = f"{failed} of {serving.num_prompts} requests failed"
    return run, with_failed_requests(source, results, params, reason)


def with_failed_requests(
    source: Source, results: list[Result], params: Mapping[str, object], reason: str
) -> list[Result]:
    # Tainted results are not judged, so the failure needs an error to be heard of. It goes to a
    # series that every run has, which then recovers with the next whole run.
    source.notes.append(f"{reason}, so the run has an error, and its other results are tainted.")
    error = Result(
        case=with_params("request_throughput", params),
        unit=RATES["request_throughput"],
        bigger_is_better=True,
        status=Status.ERROR,
        reason=f"crash: {reason}",
    )
    others = (each for each in results if each.case != error.case)
    return [error, *(replace(each, tainted=True, reason=reason) for each in others)]


def _results(
    source: Source, report: Mapping[str, Any], params: Mapping[str, object]
) -> list[Result]:
    results = []
    for key, value in report.items():
        timed = LATENCY.fullmatch(key)
        name = "latency" if key == "latencies" else timed[1] if timed else key
        blank = Result(case=with_params(name, params))
        if key == "latencies":
            times = source.validated(list[Number], value, key)
            results.append(repeated(blank, times or [None], parse_unit("s")))
        elif value and (timed or key in RATES):  # What a run does not measure is null or 0.
            unit = parse_unit("ms" if timed else RATES[key])
            results.append(measured(blank, source.validated(Number, value, key), unit))
    return results


def _settings(report: Mapping[str, Any]) -> dict[str, str]:
    """The backend, and what `--metadata` or a sweep added that tells set-ups apart."""
    swept = list(dropwhile(lambda key: key != SWEEP, report))
    backend = report.get("backend") or report.get("endpoint_type")
    settings = {"backend": str(backend)} if backend else {}
    for key, value in report.items():
        is_result = key in RATES or key.endswith("_ms")
        if value is None or is_result or key in DESCRIBED or key in Serving.model_fields:
            continue
        text = value if isinstance(value, str) else json.dumps(value)
        is_given = isinstance(value, str | bool) or key in swept or SIZES.fullmatch(key)
        if is_given and is_setting(key, text):
            settings[key] = text
    return settings
