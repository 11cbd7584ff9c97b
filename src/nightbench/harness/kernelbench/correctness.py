"""Loads a problem's reference model and a solution, and compares their outputs."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch

from nightbench.harness.checking.verify import Incorrect, leaves
from nightbench.harness.devices import device_named
from nightbench.harness.frameworks.fp32_precision import FULL, TORCH_DEFAULT, Fp32Precision
from nightbench.harness.kernelbench import inputs as data
from nightbench.harness.kernelbench.loading import (
    PatchGuard,
    load,
)
from nightbench.harness.kernelbench.tolerance import Difference, difference, rms

SEED = 42  # KernelBench's. Only the shared seed gives the two models the same weights.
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


class ModelPair:
    """The reference and the solution, and what the checks have found out about them so far."""

    def __init__(self, problem: Path, solution: Path, device: str, precision: Precision) -> None:
        self.device, self.precision = device, precision
        self._on_gpu = device_named(device).is_gpu
        TORCH_DEFAULT.apply()
        self._problem = load(problem, "Model", "get_inputs", "get_init_inputs")
        self.reference = self._build(self._problem.Model)
        self._reference_settings = Fp32Precision.current()
        self.patch_guard = PatchGuard()
        self.solution = self._build(load(solution, "ModelNew").ModelNew)
        self.replaced = self.patch_guard.restore()
        self._settings = Fp32Precision.current()
        self.calls = 0
        self.needs_probabilities = self.random = self.lowered_precision = False
        self.upstream_correct = True
        self.error_ratio = 0.0
        self.output_bytes: list[int] = []
        self.output_samples: list[torch.Tensor] = []  # a subsample of each reference output
        self.near_zero = True
        self._original_rms = 0.0

    def _build(self, model: Callable[..., torch.nn.Module]) -> torch.nn.Module:
        torch.manual_seed(SEED)
        arguments = data.placed(self._problem.get_init_inputs(), self.device, self.precision.dtype)
        torch.manual_seed(SEED)
        return model(*arguments).to(self.device, self.precision.dtype)

    def draw(self, seed: int, redraw: data.Redraw | None = None) -> list[Any]:
        drawn = data.draw(self._problem.get_inputs, self.device, seed, redraw)
        return data.placed(drawn, self.device, self.precision.dtype)

    def select(self, of_solution: bool) -> torch.nn.Module:
        """Return one of the models, after applying its own TF32 settings."""
        (self._settings if of_solution else self._reference_settings).apply()
        self.calls += of_solution
        return self.solution if of_solution else self.reference

    def run(self, of_solution: bool, inputs: Sequence[Any], seed: int) -> list[Any]:
        model = self.select(of_solution)
        torch.manual_seed(seed)
        outputs = leaves(model(*inputs))
        if of_solution:
            self._settings = Fp32Precision.current()
            self.replaced += self.patch_guard.restore()
        if self._on_gpu:
            torch.cuda.synchronize()
        return outputs

    def check(
        self,
        inputs: list[Any],
        seed: int,
        when: str,
        original: bool,
        solution_inputs: list[Any] | None = None,
    ) -> None:
        """Compare both models on `inputs`, and raise Incorrect with a message that starts `when`.

        `original` says that the inputs are from the problem's own distribution. The solution gets
        `solution_inputs`, or a copy of `inputs`. It runs first, so it cannot reuse the answer.
        """
        solution_inputs = solution_inputs or data.copied(inputs)
        self._poison()
        actual = self.run(True, solution_inputs, seed)
        self.compare(actual, inputs, seed, when, original, solution_inputs)

    def compare(
        self,
        actual: list[Any],
        inputs: list[Any],
        seed: int,
        when: str,
        original: bool,
        solution_inputs: list[Any],
        allows_ties: bool = False,
    ) -> None:
        """As `check`, for a call of the solution that has been made.

        Among hundreds of draws, rounding will decide a near tie. `allows_ties` lets one index in
        a thousand differ.
        """
        if not all(type(each) in (torch.Tensor, torch.nn.Parameter) for each in actual):
            self.upstream_correct &= all(isinstance(each, torch.Tensor) for each in actual)
            raise Incorrect(f"{when}, it returned something other than plain tensors")
        if not self._on_gpu:
            actual = data.copied(actual)  # as it was on return, whatever a thread does later
        unchanged = all(map(torch.equal, data.tensors(solution_inputs), data.tensors(inputs)))
        with data.ProbabilityCheck() as probability_check:
            expected = [torch.as_tensor(each) for each in self.run(False, inputs, seed)]
        self.needs_probabilities |= probability_check.needs_probabilities
        if not original and not all(bool(each.isfinite().all()) for each in expected):
            return  # these inputs lie outside the problem's domain
        self._record_expected(expected, original)
        if wrong := _shape_mismatch(actual, expected):
            self.upstream_correct &= not original
            raise Incorrect(f"{when}, {wrong}")
        both = zip(data.tensors(solution_inputs), data.tensors(inputs), strict=True)
        # Changing the inputs is allowed only if the reference does the same.
        if not unchanged and any(difference(*pair).scaled > self.precision.coarse for pair in both):
            raise Incorrect(f"{when}, it changed its inputs")
        differences = list(map(difference, actual, expected))
        self.upstream_correct &= not original or all(
            g.upstream <= self.precision.tolerance for g in differences
        )
        for n, found in enumerate(differences):
            if allows_ties and not expected[n].is_floating_point():
                size = expected[n].numel()
                if int((actual[n] != expected[n]).sum()) <= math.ceil(size / 1000) < size:
                    continue
            self._check_tolerance(found, actual[n], expected[n], (inputs, seed, n), when, original)

    def _check_tolerance(
        self,
        found: Difference,
        actual: torch.Tensor,
        expected: torch.Tensor,
        source: tuple[list[Any], int, int],
        when: str,
        original: bool,
    ) -> None:
        tolerance = self.precision.tolerance
        if found.scaled <= tolerance:
            self.error_ratio = max(self.error_ratio, found.scaled / tolerance)
            return
        inputs, seed, n = source
        if self.random and expected.numel() >= RANDOM_ELEMENTS:
            again = difference(self.run(False, inputs, seed + 1)[n], expected).distance
            alike = (found.distance, again), (rms(actual), rms(expected))
            if all(math.isclose(*pair, rel_tol=RANDOM_SLACK) for pair in alike):
                return  # it draws other random numbers
        elif math.isfinite(found.scaled):
            if self._is_inherited(found, expected, source):
                return
            perturbed = difference(
                self.run(False, list(map(self._perturbed, inputs)), seed)[n], expected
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
        index = [
            int(i) for i in torch.unravel_index(torch.tensor(found.worst_index), expected.shape)
        ]
        got, wanted = (each[tuple(index)].item() for each in (actual, expected))
        ratio = found.scaled / tolerance
        raise Incorrect(
            f"{when}, output at {index} is {got:.7g}, expected {wanted:.7g} (seed {seed})",
            ratio if math.isfinite(ratio) else None,
        )

    def _is_inherited(
        self, found: Difference, expected: torch.Tensor, source: tuple[list[Any], int, int]
    ) -> bool:
        """Whether the reference's own TF32 explains it. The solution may use that TF32, or not."""
        if self._settings not in (self._reference_settings, FULL):
            return False
        inputs, seed, n = source
        FULL.apply()
        torch.manual_seed(seed)
        exact = torch.as_tensor(leaves(self.reference(*inputs))[n])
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

    def _poison(self) -> None:
        """Fill the allocator's cached blocks with NaN, since `torch.empty` returns them next."""
        blocks = [
            torch.empty(n, dtype=torch.uint8, device=self.device) for n in self.output_bytes * 2
        ]
        for block in blocks:
            block.fill_(0xFF)


def _shape_mismatch(actual: Sequence[torch.Tensor], expected: Sequence[torch.Tensor]) -> str:
    def form(tensors: Sequence[torch.Tensor]) -> str:
        return ", ".join(f"{list(x.shape)} {x.dtype} on {x.device.type}" for x in tensors)

    return (
        ""
        if form(actual) == form(expected)
        else f"it returned {form(actual)}, not {form(expected)}"
    )
