"""NVBench's JSON, as `--json` writes it: version 1, and the unversioned layout before it."""

import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from typing import Annotated, Any

from pydantic import BaseModel, BeforeValidator

from nightbench.records.params import Param, params_details, parsed_param
from nightbench.records.results import UNKNOWN, Cache, Clock, Result, Status
from nightbench.records.runs import Run
from nightbench.warehouse.batch import Batch
from nightbench.warehouse.parsing.absent import Number
from nightbench.warehouse.parsing.source import Source
from nightbench.warehouse.parsing.units import measured, parse_unit

NAME = "nvbench"

Mode = tuple[Clock, Cache]

# Means, since every release has them: switching to medians on an upgrade would be a false change.
TIMES: dict[str, Mode] = {
    "nv/cold/time/gpu/mean": ("device", "cold"),
    "nv/cold/time/cpu/mean": ("wall", "cold"),
    "nv/batch/time/gpu/mean": ("device", "hot"),
    "nv/cpu_only/time/cpu/mean": ("wall", "hot"),
    "Average GPU Time (Cold)": ("device", "cold"),
    "Average CPU Time (Cold)": ("wall", "cold"),
    "Average GPU Time (Batch)": ("device", "hot"),
}
USUAL_MODES: list[Mode] = [("device", "cold"), ("wall", "cold"), ("device", "hot")]
SECONDS = parse_unit("s")


def _named(content: Any) -> Any:
    """The old layout has objects keyed by name where the new one has lists."""
    if isinstance(content, dict):
        return [{"name": k, **v} if isinstance(v, dict) else v for k, v in content.items()]
    return content or []


class Datum(BaseModel):
    name: str = "value"
    value: Any = None


class Summary(BaseModel):
    name: str = ""
    tag: str = ""
    data: list[Datum] = []
    value: Datum = Datum()


class State(BaseModel):
    name: str
    device: int | None = None
    summaries: Annotated[list[Summary], BeforeValidator(_named)] = []
    is_skipped: bool = False
    skip_reason: str = ""


class Benchmark(BaseModel):
    name: str
    states: Annotated[list[State], BeforeValidator(_named)]


class Device(BaseModel):
    id: int
    name: str
    sm_version: int | None = None
    ptx_version: int | None = None
    ecc_state: bool | None = None


class Version(BaseModel):
    major: int = 0
    string: str = ""


class Meta(BaseModel):
    # The git_sha in here is NVBench's own, not the commit that was measured.
    version: dict[str, Version] = {}


class Report(BaseModel):
    meta: Meta = Meta()
    devices: list[Device] | None = None
    benchmarks: list[Benchmark]


def recognises(source: Source) -> bool:
    head = source.head.lstrip()
    if re.match(r'\{\s*"meta"\s*:\s*\{\s*"argv"', head):
        return True
    marks = ('"sm_default_clock_rate"', '"type_config_index"')
    return head.startswith("{") and any(mark in head for mark in marks)


def read(source: Source) -> Batch:
    report = source.json(Report)
    layout = report.meta.version.get("json", Version())
    if layout.major > 1:
        raise source.bad(f"NVBench's layout {layout.string} needs a newer nightbench")
    by_device: dict[int | None, list[Result]] = defaultdict(list)
    for benchmark in report.benchmarks:
        for device, result in _results(source, benchmark):
            by_device[device].append(result)
    if not by_device:
        raise source.bad("holds no benchmarks")
    return Batch.of((_run(report, device), results) for device, results in by_device.items())


def _results(source: Source, benchmark: Benchmark) -> Iterator[tuple[int | None, Result]]:
    cases = [
        " ".join(filter(None, [benchmark.name, re.sub(r"^Device=\S+ ?", "", state.name)]))
        for state in benchmark.states
    ]
    times = [
        _times(source, state, case) for state, case in zip(benchmark.states, cases, strict=True)
    ]
    # A state with no time gets a row in each series that it would have had, so none vanishes.
    modes = list(dict.fromkeys(mode for each in times for mode in each)) or USUAL_MODES
    for state, case, found in zip(benchmark.states, cases, times, strict=True):
        for clock, cache in found or modes:
            axes = dict(re.findall(r"(\w+)=(\S+)", case))
            params = params_details({key: _axis_value(text) for key, text in axes.items()})
            blank = Result(case=case, clock=clock, cache=cache, details=params)
            if not state.is_skipped:
                result = measured(blank, found.get((clock, cache)), SECONDS)
            elif state.skip_reason.startswith("Unexpected error"):
                # NVBench catches an exception and records it as a skip.
                result = replace(blank, status=Status.ERROR, reason=f"crash: {state.skip_reason}")
            else:
                result = replace(blank, status=Status.UNSUPPORTED, reason=state.skip_reason)
            yield state.device, result


def _axis_value(text: str) -> Param:
    power = re.fullmatch(r"2\^(\d\d?)", text)
    return 1 << int(power[1]) if power else parsed_param(text)


def _times(source: Source, state: State, case: str) -> dict[Mode, float | None]:
    times: dict[Mode, float | None] = {}
    for summary in state.summaries:
        if mode := TIMES.get(summary.tag or summary.name):
            value = next((d for d in summary.data if d.name == "value"), summary.value).value
            times[mode] = None if value is None else source.validated(Number, value, case)
    return times


def _run(report: Report, index: int | None) -> Run:
    version = report.meta.version.get("nvbench")
    environment = {"nvbench": version.string} if version else {}
    device = next((each for each in report.devices or [] if each.id == index), None)
    if device:
        facts = device.model_dump(exclude={"id", "name"}, exclude_none=True)
        environment |= {"gpu": device.name, "gpu_index": str(device.id)}
        environment |= {key: str(value) for key, value in facts.items()}
    return Run(device=device.name if device else UNKNOWN, environment=environment)
