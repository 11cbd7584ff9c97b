"""Compares a solution's outputs with the reference's, in a process that never imports it."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch

from nightbench.harness.checking.verify import Incorrect, leaves
from nightbench.harness.devices import Device
from nightbench.harness.frameworks.fp32_precision import FULL, TORCH_DEFAULT, Fp32Precision
from nightbench.harness.kernelbench import inputs as data
from nightbench.harness.kernelbench.loading import build, load_problem
from nightbench.harness.kernelbench.model_process import Call, ModelProcess
from nightbench.harness.kernelbench.tolerance import Difference, difference, rms

# A result may differ by this many times as much as the reference does on perturbed inputs.
SENSITIVITY = 8
# And by this many times as much as the TF32 that torch allows by default moves the reference.
INHERITED = 4
# For a random output, its magnitude and its distance from another draw must match within this.
RANDOM_SLACK = 0.1
RANDOM_ELEMENTS = 1000


@dataclass(frozen=True)
class Precision:
    dtype: torch.dtype
    tolerance: float  # KernelBench's
    coarse: float  # the largest error that the next lower precision could explain
    perturbation: float  # a relative change of a few rounding errors


PRECISIONS = {
    "fp32": Precision(torch.float32, 1e-4, 3e-2, 2**-20),
    "fp16": Precision(torch.float16, 1e-2, 1e-1, 2**-10),
    "bf16": Precision(torch.bfloat16, 1e-2, 1e-1, 2**-7),
}


@dataclass(frozen=True)
class Trial:
    inputs: list[Any]
    seed: int  # of the random numbers that the models draw
    when: str  # how a reason starts
    original: bool = False  # the inputs are from the problem's own distribution
    # Among hundreds of draws, rounding will decide a near tie. One index in a thousand may differ.
    allows_ties: bool = False
    input_seed: int | None = None  # where it is not `seed`


class ModelPair:
    """The reference and the solution, and what the checks have found out about them so far.

    `reference` gives the expected outputs, in this process. `control` is the same model in a
    process like the solution's, so that both are timed under the same conditions.
    """

    def __init__(
        self,
        problem: Path,
        solution_file: Path,
        device: Device,
        precision: Precision,
        solution: ModelProcess,
        control: ModelProcess,
    ) -> None:
        self.device, self.precision = device, precision
        self.solution, self.control = solution, control
        self.health = device.health()
        with solution.opening_device(), control.opening_device():
            torch.zeros(1, device=device.name)
        self.health.context_created()
        self.health.excuse(frozenset({solution.pid, control.pid}))
        with (
            solution.building(problem, solution_file, precision.dtype),
            control.building(problem, None, precision.dtype),
        ):
            TORCH_DEFAULT.apply()
            self._problem = load_problem(problem)
            self.reference = build(self._problem.Model, self._problem, device.name, precision.dtype)
        self.reference_settings = Fp32Precision.current()
        self.replaced: list[str] = []
        self.note_admissions()
        self.needs_probabilities = self.random = self.lowered_precision = False
        self.upstream_correct = True
        self.error_ratio = 0.0
        self.output_bytes: list[int] = []
        self.output_samples: list[torch.Tensor] = []  # a subsample of each reference output
        self.near_zero = True
        self._original_rms = 0.0

    def draw(self, seed: int, redraw: data.Redraw | None = None) -> list[Any]:
        drawn = data.draw(self._problem.get_inputs, self.device.name, seed, redraw)
        return data.placed(drawn, self.device.name, self.precision.dtype)

    def expected(
        self, inputs: Sequence[Any], seed: int, settings: Fp32Precision | None = None
    ) -> list[torch.Tensor]:
        (settings or self.reference_settings).apply()
        data.seed_torch(seed)
        outputs = [torch.as_tensor(each) for each in leaves(self.reference(*inputs))]
        self.device.synchronise()
        return outputs

    def note_admissions(self) -> None:
        replaced, self._settings = self.solution.admissions()
        self.replaced += replaced

    def check(self, trial: Trial, same_tensors: bool = False) -> None:
        """Call both models, and raise Incorrect if their outputs differ."""
        call = self.solution.call(
            trial.inputs, trial.seed, poisoned=self.output_bytes * 2, same_tensors=same_tensors
        )
        self.note_admissions()
        self.compare(call, trial)

    def compare(self, call: Call, trial: Trial) -> None:
        """As `check`, for a call of the solution that has been made."""
        try:
            self._compare_values(call, trial)
        except Incorrect:
            if call.plain:
                raise
        # Its values were compared all the same, since KernelBench's rule accepts a subclass.
        if not call.plain:
            raise Incorrect(f"{trial.when}, it returned something other than plain tensors")

    def _compare_values(self, call: Call, trial: Trial) -> None:
        actual, inputs, when, original = call.outputs, trial.inputs, trial.when, trial.original
        unchanged = all(map(torch.equal, data.tensors(call.inputs), data.tensors(inputs)))
        with data.ProbabilityCheck() as probability_check:
            expected = self.expected(inputs, trial.seed)
        self.needs_probabilities |= probability_check.needs_probabilities
        if not original and not all(bool(each.isfinite().all()) for each in expected):
            return  # these inputs lie outside the problem's domain
        self._record_expected(expected, original)
        if wrong := _shape_mismatch(actual, expected):
            self.upstream_correct &= not original
            raise Incorrect(f"{when}, {wrong}")
        both = zip(data.tensors(call.inputs), data.tensors(inputs), strict=True)
        # Changing the inputs is allowed only if the reference does the same.
        if not unchanged and any(difference(*pair).scaled > self.precision.coarse for pair in both):
            raise Incorrect(f"{when}, it changed its inputs")
        differences = list(map(difference, actual, expected))
        self.upstream_correct &= not original or all(
            g.upstream <= self.precision.tolerance for g in differences
        )
        for n, found in enumerate(differences):
            if trial.allows_ties and not expected[n].is_floating_point():
                size = expected[n].numel()
                if int((actual[n] != expected[n]).sum()) <= math.ceil(size / 1000) < size:
                    continue
            self._check_tolerance(found, actual[n], expected[n], trial, n)

    def _check_tolerance(
        self, found: Difference, actual: torch.Tensor, expected: torch.Tensor, trial: Trial, n: int
    ) -> None:
        """Raises Incorrect unless something explains the difference in output `n`."""
        tolerance = self.precision.tolerance
        if found.scaled <= tolerance:
            self.error_ratio = max(self.error_ratio, found.scaled / tolerance)
            return
        inputs, seed, original = trial.inputs, trial.seed, trial.original
        if self.random and expected.numel() >= RANDOM_ELEMENTS:
            again = difference(self.expected(inputs, seed + 1)[n], expected).distance
            alike = (found.distance, again), (rms(actual), rms(expected))
            if all(math.isclose(*pair, rel_tol=RANDOM_SLACK) for pair in alike):
                return  # it draws other random numbers
        elif math.isfinite(found.scaled):
            if self._is_inherited(found, expected, trial, n):
                return
            perturbed = difference(
                self.expected(list(map(self._perturbed, inputs)), seed)[n], expected
            )
            if found.scaled <= SENSITIVITY * perturbed.scaled:
                return  # the problem is that sensitive, as where a long sum cancels
            if found.scaled <= self.precision.coarse and (
                not original or found.upstream <= tolerance
            ):
                # Inputs that shrink the output magnify a legitimate rounding error.
                self.lowered_precision |= (
                    original or found.distance > tolerance / 4 * self._original_rms
                )
                return
        index = [int(i) for i in np.unravel_index(found.worst_index, expected.shape)]
        got, wanted = (each[tuple(index)].item() for each in (actual, expected))
        ratio = found.scaled / tolerance
        drawn = seed if trial.input_seed is None else trial.input_seed
        raise Incorrect(
            f"{trial.when}, output at {index} is {got:.7g}, expected {wanted:.7g} (seed {drawn})",
            ratio if math.isfinite(ratio) else None,
        )

    def _is_inherited(
        self, found: Difference, expected: torch.Tensor, trial: Trial, n: int
    ) -> bool:
        """Whether the reference's own TF32 explains it. The solution may use that TF32, or not."""
        if self._settings not in (self.reference_settings, FULL):
            return False
        exact = self.expected(trial.inputs, trial.seed, FULL)[n]
        return found.scaled <= INHERITED * difference(exact, expected).scaled

    def _perturbed(self, value: Any) -> Any:
        if not isinstance(value, torch.Tensor) or data.is_discrete(value):
            return value
        # Towards zero, so that a probability stays one.
        return torch.empty_like(value).uniform_(1 - 2 * self.precision.perturbation, 1).mul_(value)

    def _record_expected(self, expected: Sequence[torch.Tensor], original: bool) -> None:
        self.output_bytes = [each.nbytes for each in expected]
        flats = (each.reshape(-1) for each in expected)
        self.output_samples.append(torch.cat([x[:: len(x) // 4096 + 1].double() for x in flats]))
        if original:
            self._original_rms = min(map(rms, expected))
            ends = (end for each in expected if each.numel() for end in each.aminmax())
            self.near_zero &= all(abs(float(end)) <= self.precision.tolerance for end in ends)


def _shape_mismatch(actual: Sequence[torch.Tensor], expected: Sequence[torch.Tensor]) -> str:
    def form(tensors: Sequence[torch.Tensor]) -> str:
        return ", ".join(f"{list(x.shape)} {x.dtype} on {x.device.type}" for x in tensors)

    return (
        ""
        if form(actual) == form(expected)
        else f"it returned {form(actual)}, not {form(expected)}"
    )
