"""Evaluates one solution: checks its correctness, times it, and flags suspicious results."""

import traceback
from collections.abc import Callable
from dataclasses import replace
from statistics import fmean, median
from typing import Any, TypeVar

import torch

from nightbench.harness.checking.verify import Incorrect
from nightbench.harness.devices import roofline
from nightbench.harness.failures import is_out_of_memory
from nightbench.harness.kernelbench import baselines
from nightbench.harness.kernelbench import inputs as data
from nightbench.harness.kernelbench.correctness import ModelPair, Trial
from nightbench.harness.kernelbench.response import check_response
from nightbench.harness.kernelbench.timing import PairedTimes, time_models
from nightbench.harness.kernelbench.tolerance import difference, rms
from nightbench.harness.processes.child import ChildLost
from nightbench.records.results import Result, Status

T = TypeVar("T")

CORRECTNESS_TRIALS = 5  # as in KernelBench
CALLS_BEFORE_LAST_CHECK = 100

# These flags are stored in `details`.
LOWERED = "lowered precision"
CONSTANT = "the reference's output is constant"
NEAR_ZERO = "the reference's output is within tolerance of zero"
OTHER_STREAM = "it leaves work running on another stream"
UNDERSTATED = "its calls take longer than its process reports"


@torch.no_grad()
def evaluate(
    blank: Result, models: ModelPair, uneven_budget_s: float, strong_baseline: bool
) -> Result:
    """Return `blank` with the status, times and speed-up of the solution filled in."""
    wrong: list[Incorrect] = []
    details: dict[str, Any] = dict(blank.details)

    def attempt(check: Any, *arguments: Any) -> None:
        try:
            _within_memory(models, lambda: check(models, *arguments))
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
    timed, reading = models.health.retry_if_tainted(
        lambda: _within_memory(models, lambda: time_models(models, uneven_budget_s, wrong))
    )
    details |= _timing_details(timed) | reading.details
    if not wrong:
        attempt(_after_many_calls)
    if not wrong:
        attempt(check_response)
    if not wrong:
        details["weights_changed"] = _same_parameters(models)
        if details["weights_changed"]:
            attempt(_changed_weights)
    models.note_admissions()
    for model in (models.solution, models.control):
        model.close()  # which leaves the GPU's memory to the baselines
    if wrong or models.replaced:
        return _incorrect(blank, models, wrong, details)
    gpu = models.device.roofline()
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


def _within_memory(models: ModelPair, step: Callable[[], T]) -> T:
    """Each process caches GPU memory. If one runs out, repeat `step` with none of them caching."""
    try:
        return step()
    except Exception as error:
        if isinstance(error, ChildLost) or models.solution.frugal or not is_out_of_memory(error):
            raise
    for model in (models.solution, models.control):
        model.release_memory()
        model.frugal = True
    return step()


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
    first, second = (models.expected(data.copied(inputs), seed)[0] for seed in (1, 2))
    return difference(first, second).scaled > models.precision.coarse


def _original_inputs(models: ModelPair, seed: int) -> None:
    models.check(Trial(models.draw(seed), seed, "on the problem's inputs", original=True))


def _other_inputs(models: ModelPair) -> None:
    kinds = data.WITHIN_RANGE | ({} if models.needs_probabilities else data.BEYOND_RANGE)
    for seed, (name, redraw) in enumerate(kinds.items(), 100):
        models.check(Trial(models.draw(seed, redraw), seed, f"on {name} inputs"))


def _after_many_calls(models: ModelPair) -> None:
    """Catches cached outputs: writes new values into the same tensors, with the same version."""
    first, checked = models.draw(200), list[torch.Tensor]()
    for _ in range(max(CALLS_BEFORE_LAST_CHECK - models.solution.calls, 2)):
        call = models.solution.call(first, 200, same_tensors=bool(checked))
        if not (checked and call.plain and _are_equal(call.outputs, checked)):
            when = f"on call {models.solution.calls}"
            models.compare(call, Trial(data.copied(first), 200, when, original=True))
            checked = call.outputs
        del call
    del first, checked
    inputs = models.draw(201, data.WITHIN_RANGE["skewed"])
    when = f"on fresh inputs after {CALLS_BEFORE_LAST_CHECK} calls"
    models.check(Trial(inputs, 201, when), same_tensors=True)


def _are_equal(actual: list[torch.Tensor], checked: list[torch.Tensor]) -> bool:
    same_kinds = [(x.dtype, x.device) for x in actual] == [(x.dtype, x.device) for x in checked]
    return same_kinds and all(map(torch.equal, actual, checked))


def _changed_weights(models: ModelPair) -> None:
    weights = {name: each.data for name, each in models.reference.named_parameters()}
    for weight in weights.values():
        weight.add_(torch.randn_like(weight), alpha=0.5 * (rms(weight) or 0.1))
    models.solution.set_parameters(weights)
    models.check(Trial(models.draw(300), 300, "with changed weights"))


def _same_parameters(models: ModelPair) -> bool:
    """False if the solution renames or repacks its weights, which then cannot be changed."""
    shapes = {name: tuple(each.shape) for name, each in models.reference.named_parameters()}
    return bool(shapes) and shapes == models.solution.parameter_shapes()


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
        UNDERSTATED: timed.understated,
        roofline.TOO_FAST: too_fast,
    }
    return [flag for flag, applies in flags.items() if applies]
