"""Evaluates one solution: checks its correctness, times it, and flags suspicious results."""

import traceback
from dataclasses import replace
from pathlib import Path
from statistics import fmean, median
from typing import Any

import torch

from nightbench.harness.checking.verify import Incorrect
from nightbench.harness.clocks import UNEVEN_BUDGET_S
from nightbench.harness.devices import device_named, roofline
from nightbench.harness.kernelbench import baselines
from nightbench.harness.kernelbench import inputs as data
from nightbench.harness.kernelbench.correctness import PRECISIONS, ModelPair
from nightbench.harness.kernelbench.response import check_response
from nightbench.harness.kernelbench.timing import PairedTimes, time_models
from nightbench.harness.kernelbench.tolerance import difference, rms
from nightbench.records.results import Result, Status

CORRECTNESS_TRIALS = 5  # as in KernelBench
CALLS_BEFORE_LAST_CHECK = 100

# These flags are stored in `details`.
LOWERED = "lowered precision"
CONSTANT = "the reference's output is constant"
NEAR_ZERO = "the reference's output is within tolerance of zero"
OTHER_STREAM = "it leaves work running on another stream"


@torch.no_grad()
def evaluate(
    blank: Result,
    problem: Path,
    solution: Path,
    device: str,
    precision: str,
    uneven_budget_s: float = UNEVEN_BUDGET_S,
    strong_baseline: bool = False,
) -> Result:
    """Return `blank` with the status, times and speed-up of the solution filled in."""
    health = device_named(device).health()
    torch.zeros(1, device=device)
    health.context_created()
    models = ModelPair(problem, solution, device, PRECISIONS[precision])
    wrong: list[Incorrect] = []
    details: dict[str, Any] = dict(blank.details)

    def attempt(check: Any, *arguments: Any) -> None:
        try:
            check(models, *arguments)
        except Incorrect as error:
            wrong.append(error.with_traceback(None))  # whose frames hold gigabytes

    models.random = _is_random(models)
    for seed in range(CORRECTNESS_TRIALS):
        attempt(_original_inputs, seed)
    # Upstream does not reseed between the two models, so no random output can pass it.
    details["upstream_correct"] = models.upstream_correct and not models.random
    if not wrong:
        attempt(_other_inputs)
    if wrong and not details["upstream_correct"]:
        return _incorrect(blank, models, wrong, details)

    # An incorrect solution that KernelBench would accept is timed too, for scores by its rules.
    timed, reading = health.retry_if_tainted(lambda: time_models(models, uneven_budget_s, wrong))
    details |= _timing_details(timed) | reading.details
    if not wrong:
        attempt(_after_many_calls)
    if not wrong:
        attempt(check_response)
    if not wrong:
        details["weights_changed"] = _same_parameters(models)
        attempt(_changed_weights)
    if wrong or models.replaced:
        return _incorrect(blank, models, wrong, details)
    gpu = device_named(device).roofline()
    details["flags"], time_us = _flags(models, timed, gpu), median(timed.solution_us)
    if gpu:
        moved = timed.input_bytes + sum(models.output_bytes)
        try:
            roofline_us = baselines.roofline_us(models, gpu, moved)
            details |= {"roofline_us": roofline_us, "over_roofline": time_us / roofline_us}
        except Exception:  # torch cannot count every model's FLOPs, and the verdict stands
            traceback.print_exc()
    if strong_baseline:
        details["baselines_us"] = baselines.strong_baselines_us(models)
        best_us = min([time_us * timed.speedup, *details["baselines_us"].values()])
        details["speedup_over_best"] = best_us / time_us
    return replace(
        blank,
        samples_us=timed.solution_us,
        speedup=timed.speedup,
        control_us=time_us * timed.speedup,
        error_ratio=models.error_ratio,
        tainted=bool(reading.taint_reason),
        reason=reading.taint_reason,
        details=details,
    )


def _incorrect(
    blank: Result, models: ModelPair, found: list[Incorrect], details: dict[str, Any]
) -> Result:
    wrong = Incorrect(f"it replaces {models.replaced[0]}") if models.replaced else found[0]
    return replace(
        blank, status=Status.INCORRECT, reason=str(wrong), error_ratio=wrong.ratio, details=details
    )


def _is_random(models: ModelPair) -> bool:
    """Whether the reference's output depends on the seed. The solution never gets these inputs."""
    inputs = models.draw(999)
    first, second = (models.run(False, data.copied(inputs), seed)[0] for seed in (1, 2))
    return (
        isinstance(first, torch.Tensor)
        and difference(first, second).scaled > models.precision.coarse
    )


def _original_inputs(models: ModelPair, seed: int) -> None:
    models.check(models.draw(seed), seed, "on the problem's inputs", original=True)


def _other_inputs(models: ModelPair) -> None:
    kinds = data.WITHIN_RANGE | ({} if models.needs_probabilities else data.BEYOND_RANGE)
    for seed, (name, redraw) in enumerate(kinds.items(), 100):
        models.check(models.draw(seed, redraw), seed, f"on {name} inputs", original=False)


def _after_many_calls(models: ModelPair) -> None:
    """Catches cached outputs: writes new values into the same tensors, with the same version."""
    first, checked = models.draw(200), list[Any]()
    solution_inputs = data.copied(first)
    for _ in range(max(CALLS_BEFORE_LAST_CHECK - models.calls, 2)):
        solution_inputs = list(map(_overwritten, solution_inputs, first))  # a model may change them
        actual = models.run(True, solution_inputs, 200)
        if not (checked and _are_equal(actual, checked)):
            when = f"on call {models.calls}"
            models.compare(actual, data.copied(first), 200, when, True, solution_inputs)
            checked = data.copied(actual)
    del first, checked, actual
    inputs = models.draw(201, data.WITHIN_RANGE["skewed"])
    alike = [x.shape for x in data.tensors(solution_inputs)] == [
        x.shape for x in data.tensors(inputs)
    ]
    for n, value in enumerate(inputs if alike else ()):
        solution_inputs[n] = _overwritten(solution_inputs[n], value)
    when = f"on fresh inputs after {CALLS_BEFORE_LAST_CHECK} calls"
    models.check(
        inputs, 201, when, original=False, solution_inputs=solution_inputs if alike else None
    )


def _are_equal(actual: list[Any], checked: list[Any]) -> bool:
    same_kinds = list(map(type, actual)) == list(map(type, checked))
    return same_kinds and all(map(torch.equal, actual, checked))


def _overwritten(old: Any, new: Any) -> Any:
    if not isinstance(old, torch.Tensor) or 0 in old.stride():
        return data.copied([new])[0]
    old.data.copy_(new)
    return old


def _same_parameters(models: ModelPair) -> bool:
    reference, solution = (
        {name: each.shape for name, each in model.named_parameters()}
        for model in (models.reference, models.solution)
    )
    return bool(reference) and reference == solution


def _changed_weights(models: ModelPair) -> None:
    """Check with new weights. This is skipped if the solution renames or repacks its weights."""
    if not _same_parameters(models):
        return
    solution_weights = dict(models.solution.named_parameters())
    for name, weight in models.reference.named_parameters():
        weight.data.add_(torch.randn_like(weight), alpha=0.5 * (rms(weight) or 0.1))
        solution_weights[name].data.copy_(weight)
    models.check(models.draw(300), 300, "with changed weights", original=False)


def _timing_details(timed: PairedTimes) -> dict[str, Any]:
    return {
        "speedup_interval": timed.interval,
        "reference_samples_us": timed.reference_us,
        "mean_us": fmean(timed.solution_us),
        "upstream_speedup": fmean(timed.reference_us) / fmean(timed.solution_us),
        "stopped": timed.stopped,
    }


def _flags(models: ModelPair, timed: PairedTimes, gpu: roofline.Roofline | None) -> list[str]:
    first, *rest = models.output_samples
    tolerance = models.precision.tolerance
    constant = all(
        each.shape == first.shape
        and bool((each - first).abs().max() <= 1e-2 * tolerance * rms(first))
        for each in rest
    )
    too_fast = False
    if gpu:
        moved = timed.input_bytes + sum(models.output_bytes)
        min_us = gpu.min_time_us(moved, 0, "")
        # A reference that is as fast does not read all of its inputs either.
        too_fast = median(timed.solution_us) < min_us <= median(timed.reference_us)
    flags = {
        LOWERED: models.lowered_precision,
        CONSTANT: constant,
        NEAR_ZERO: models.near_zero and not constant,
        OTHER_STREAM: timed.other_stream,
        roofline.TOO_FAST: too_fast,
    }
    return [flag for flag, applies in flags.items() if applies]
