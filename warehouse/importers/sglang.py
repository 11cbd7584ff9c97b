"""The JSON lines of sglang's `bench_serving`. Each is a run."""

import math
import re
from collections.abc import Mapping
from typing import Any

from pydantic import BaseModel

from nightbench.records.params import with_params
from nightbench.records.results import Result
from nightbench.records.runs import Run
from nightbench.warehouse.batch import Batch
from nightbench.warehouse.importers.vllm import with_failed_requests
from nightbench.warehouse.parsing.absent import Number
from nightbench.warehouse.parsing.source import Source
from nightbench.warehouse.parsing.units import measured, parse_unit

NAME = "sglang"

UNITS = {
    "request_throughput": "requests/s",
    **dict.fromkeys(["input_throughput", "output_throughput"], "tokens/s"),
}
LATENCY = re.compile(r"((?:median|p\d+)_(?:ttft|tpot|itl|e2e_latency))_ms")
# Of the server's settings, those that tell set-ups apart.
SETTINGS = ("tp_size", "dp_size", "pp_size", "ep_size", "dtype", "quantization")


class Serving(BaseModel):
    backend: str
    dataset_name: str
    request_rate: float | str = math.inf
    max_concurrency: int | None = None
    random_input_len: int | None = None
    random_output_len: int | None = None
    server_info: dict[str, Any] | None = None
    completed: int
    # Only --output-details writes these, one for each request.
    errors: list[str | None] = []

    def params(self) -> dict[str, object]:
        """It writes the random data set's lengths whichever one it has used."""
        is_random = self.dataset_name.startswith("random")
        given = {
            "model": (self.server_info or {}).get("model_path"),
            "dataset": self.dataset_name,
            "request_rate": self.request_rate != math.inf and self.request_rate,
            "max_concurrency": self.max_concurrency,
            "input_tokens": is_random and self.random_input_len,
            "output_tokens": is_random and self.random_output_len,
        }
        return {key: value for key, value in given.items() if value}


def recognises(source: Source) -> bool:
    has_own_key = re.search(r'"(sharegpt_output_len|total_output_tokens_retokenized)"', source.head)
    return source.head.lstrip().startswith("{") and bool(has_own_key)


def read(source: Source) -> Batch:
    is_indented = re.match(r"\s*\{\s*\n", source.text)
    reports = [source.json(dict[str, Any])] if is_indented else source.json_lines()
    return Batch.of(_run(source, each) for each in reports)


def _run(source: Source, report: Mapping[str, Any]) -> tuple[Run, list[Result]]:
    serving = source.validated(Serving, report)
    server, params = serving.server_info or {}, serving.params()
    settings = {key: str(server[key]) for key in SETTINGS if server.get(key) is not None}
    run, results = Run(environment={"backend": serving.backend, **settings}), []
    for key, value in report.items():
        timed = LATENCY.fullmatch(key)
        if value and (timed or key in UNITS):  # What a run does not measure is null or 0.
            blank = Result(case=with_params(timed[1] if timed else key, params))
            unit = parse_unit("ms" if timed else UNITS[key])
            results.append(measured(blank, source.validated(Number, value, key), unit))
    if failed := sum(map(bool, serving.errors)):
        reason = f"{failed} of {len(serving.errors)} requests failed"
        return run, with_failed_requests(source, results, params, reason)
    if not serving.completed:
        return run, with_failed_requests(source, [], params, "every request failed")
    # The file does not say how many were sent, so only a fall in this can show that some failed.
    blank = Result(case=with_params("completed", params))
    return run, [*results, measured(blank, serving.completed, parse_unit("requests", True))]
