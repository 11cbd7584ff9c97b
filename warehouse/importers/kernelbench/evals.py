"""KernelBench's eval_results.json and baseline timing files. Their times are means, in ms."""

import re
from dataclasses import replace
from typing import Annotated, Any

from pydantic import BaseModel, BeforeValidator, NonNegativeInt, StringConstraints

from nightbench.records.results import UNKNOWN, Result, Status, problem_case
from nightbench.records.runs import Run
from nightbench.warehouse.batch import Batch
from nightbench.warehouse.parsing.absent import Number
from nightbench.warehouse.parsing.source import Source
from nightbench.warehouse.parsing.units import measured, parse_unit
from nightbench.warehouse.parsing.yaml import parse_yaml

NAME = "kernelbench"
SUITE = "kernelbench"

CONFIG = "generation_config.yaml"
MS = parse_unit("ms")
NOTE = "KernelBench keeps the mean of its trials, to three digits. It stands in for the median."
# Compilers' messages run to pages.
MAX_REASON = 300


class Config(BaseModel, coerce_numbers_to_str=True, protected_namespaces=()):
    level: int | None = None
    model_name: str | None = None


class Stats(BaseModel):
    mean: Number | None = None
    std: float | None = None
    min: float | None = None
    max: float | None = None
    num_trials: int | None = None
    hardware: str | None = None


class Evaluation(BaseModel):
    sample_id: NonNegativeInt = 0
    compiled: bool
    correctness: bool
    metadata: dict[str, Any] = {}
    runtime: Number | None = None
    runtime_stats: Stats | None = None


# Older runs hold one object where newer ones hold a list.
Samples = Annotated[list[Evaluation], BeforeValidator(lambda v: [v] if isinstance(v, dict) else v)]
Level = Annotated[str, StringConstraints(pattern=r"^level[0-9]{1,9}$")]
ProblemFile = Annotated[str, StringConstraints(pattern=r"^[0-9]{1,9}_")]
# Each result, with the GPU that it names.
Found = list[tuple[str | None, Result]]


def recognises(source: Source) -> bool:
    return (
        source.path.name in {"eval_results.json", CONFIG}
        or _is_baseline(source)
        or bool(re.match(r'\s*\{\s*"\d+"\s*:[\s\[]*\{\s*"(sample_id|compiled)"', source.head))
    )


def read(source: Source) -> Batch:
    if source.path.name == CONFIG:
        return Batch.of([])
    found = _baselines(source) if _is_baseline(source) else _evaluations(source)
    if not found:
        raise source.bad("holds no results")
    # An evaluation that timed out names no GPU. It ran on the file's, if the file has only one.
    gpus = {gpu for gpu, _ in found if gpu}
    usual = gpus.pop() if len(gpus) == 1 else UNKNOWN
    runs: dict[str, list[Result]] = {}
    for gpu, result in found:
        runs.setdefault(gpu or usual, []).append(result)
    suite = source.suite(SUITE)
    return Batch.of((Run(suite=suite, device=gpu, note=NOTE), rows) for gpu, rows in runs.items())


def blank_result(level: int | None, problem: int, backend: str, sample: int = 0) -> Result:
    return Result(
        case=problem_case(level, problem, sample),
        backend=backend,
        clock="device",
        cache="cold",
        details={"level": level, "problem": problem, "sample": sample},
    )


def _is_baseline(source: Source) -> bool:
    named = source.path.match("baseline_time*.json")
    return named or bool(re.match(r'\s*\{\s*"level\d+"\s*:\s*\{\s*"\d+_', source.head))


def _baselines(source: Source) -> Found:
    # Only the file's name says how torch was run.
    variant = re.search(r"(?:baseline_time_torch_|(?=compile))(\w+)", source.path.stem)
    backend = f"reference-{variant[1].replace('_', '-')}" if variant else "reference"
    found: Found = []
    for level, problems in source.json(dict[Level, dict[ProblemFile, Stats | None]]).items():
        for name, stats in problems.items():
            blank = blank_result(int(level.removeprefix("level")), int(name.split("_")[0]), backend)
            if stats:
                found.append((stats.hardware, _timed(blank, stats.mean, stats)))
            else:
                found.append((None, _error(blank, "crash", "the reference was not timed")))
    return found


def _evaluations(source: Source) -> Found:
    beside = source.companion(source.path.with_name(CONFIG))
    config = parse_yaml(beside, Config, beside.text) if beside else Config()
    level = source.options.level if config.level is None else config.level
    backend = config.model_name or source.options.backend or source.path.parent.name
    found: Found = []
    for problem, samples in source.json(dict[NonNegativeInt, Samples]).items():
        for sample in samples:
            gpu = sample.metadata.get("hardware") or (sample.runtime_stats or Stats()).hardware
            blank = blank_result(level, problem, backend, sample.sample_id)
            found.append((str(gpu) if gpu else None, _with_status(blank, sample)))
    return found


def _with_status(blank: Result, sample: Evaluation) -> Result:
    metadata = sample.metadata
    keys = [key for key in metadata if key.endswith("error") or key == "error_during_performance"]
    message = str(metadata[keys[0]]) if keys else ""
    if metadata.get("excessive_speedup"):
        blank = replace(blank, details={**blank.details, "excessive_speedup": True})
    if sample.compiled and sample.correctness:
        if sample.runtime not in {None, -1}:
            return _timed(blank, sample.runtime, sample.runtime_stats or Stats())
        if not message:
            return replace(blank, status=Status.VERIFIED_ONLY, reason="correct, but not timed")
    elif sample.compiled and not message:
        reason = str(metadata.get("correctness_issue", "Output mismatch"))
        return replace(blank, status=Status.INCORRECT, reason=reason[:MAX_REASON])
    # `compiled` is false after any failure of the evaluator, so only the message tells the cause.
    if "compilation_error" in metadata or "Kernel not found" in message or not message:
        return _error(blank, "build", message)
    if "out of memory" in message:
        return _error(blank, "out of memory", message)
    return _error(blank, "timeout" if "timed out" in message else "crash", message)


def _error(blank: Result, cause: str, message: str) -> Result:
    reason = ": ".join(filter(None, [cause, " ".join(message.split())]))
    return replace(blank, status=Status.ERROR, reason=reason[:MAX_REASON])


def _timed(blank: Result, mean: float | None, stats: Stats) -> Result:
    spread = {"std_ms": stats.std, "min_ms": stats.min, "max_ms": stats.max}
    details = {**blank.details, **spread, "trials": stats.num_trials}
    return measured(replace(blank, details=details), mean, MS)
