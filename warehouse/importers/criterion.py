"""Criterion.rs: its folder target/criterion, or the JSON messages of cargo-criterion."""

import re
from typing import Any

from pydantic import AliasChoices, BaseModel, Field, PositiveFloat

from nightbench.records.params import params_details, parsed_param
from nightbench.records.results import Result
from nightbench.records.runs import Run
from nightbench.warehouse.batch import Batch
from nightbench.warehouse.parsing.absent import Number
from nightbench.warehouse.parsing.source import Source
from nightbench.warehouse.parsing.units import parse_unit, repeated

NAME = "criterion"

# The other files repeat or summarise the samples, and base/ holds a copy of an earlier run.
SAMPLES, OTHERS = "sample.json", ("benchmark.json", "estimates.json", "tukey.json", "raw.csv")
RUN_FOLDERS = ("new", "base")
MESSAGE = re.compile(r'"reason"\s*:\s*"(benchmark|group)-complete"')


class Samples(BaseModel):
    """Each time is that of so many calls together."""

    iters: list[PositiveFloat] = Field(validation_alias=AliasChoices("iters", "iteration_count"))
    times: list[Number] = Field(validation_alias=AliasChoices("times", "measured_values"))
    unit: str = "ns"


class Identity(BaseModel):
    full_id: str = Field(validation_alias=AliasChoices("full_id", "id"))
    value_str: str | None = None


def recognises(source: Source) -> bool:
    if source.path.name in (SAMPLES, *OTHERS):
        return source.path.with_name(SAMPLES).is_file() and source.path.parent.name in RUN_FOLDERS
    return source.head.lstrip().startswith("{") and bool(MESSAGE.search(source.head))


def read(source: Source) -> Batch:
    if source.path.name not in (SAMPLES, *OTHERS):
        messages = [m for m in source.json_lines() if m.get("reason") == "benchmark-complete"]
        return Batch.of([(Run(), [_result(source, each, each) for each in messages])])
    if (source.path.name, source.path.parent.name) != (SAMPLES, "new"):
        return Batch.of([])
    described = source.companion(source.path.with_name("benchmark.json"))
    identity = described.json(dict[str, Any]) if described else {"id": source.path.parents[1].name}
    samples = source.json(object)
    if isinstance(samples, list):  # as old releases wrote it
        samples = dict(zip(["iters", "times"], samples, strict=False))
    return Batch.of([(Run(), [_result(source, identity, samples)])])


def _result(source: Source, identity: object, samples: object) -> Result:
    named, taken = source.validated(Identity, identity), source.validated(Samples, samples)
    if len(taken.iters) != len(taken.times):
        raise source.bad(f"has {len(taken.times)} times for {len(taken.iters)} samples")
    params = {"input": parsed_param(named.value_str)} if named.value_str else {}
    times = [time / calls for time, calls in zip(taken.times, taken.iters, strict=True)]
    blank = Result(case=named.full_id, details=params_details(params))
    return repeated(blank, times or [None], parse_unit(taken.unit))
