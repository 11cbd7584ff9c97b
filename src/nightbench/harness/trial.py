"""A case made ready on one backend, and the checks on what it returns."""

import time
from collections.abc import Sequence
from typing import Any

import numpy as np

from nightbench.harness import stress
from nightbench.harness.backends.base import Backend
from nightbench.harness.case import Case
from nightbench.harness.dtypes import dtype_name
from nightbench.harness.failures import InvalidValue
from nightbench.harness.verify import Incorrect, Reference, leaves


class Trial:
    def __init__(self, case: Case, backend: Backend, seed: int) -> None:
        """Makes the first call, which also compiles, and checks it."""
        self._case, self._backend, self._seed = case, backend, seed
        implementation = case.implementation(backend.framework)
        self._inputs = self._draw(np.random.default_rng(seed))
        self._function = backend.prepare(implementation, self._inputs)
        self._arguments = backend.arguments(self._inputs)
        self.call = backend.bind(self._function, self._arguments)
        self.ratios: list[float] = []
        self._stressed = False

        # It comes before the reference is computed, so that an unsupported case costs little and
        # uninitialised memory cannot hold the right answer.
        output, first_s = self._timed_call()
        self.output_bytes = sum(getattr(leaf, "nbytes", 0) for leaf in leaves(output))
        self._reference = Reference(case, self._inputs) if case.reference else None
        self._check(output, self._reference, self._inputs, self._arguments, "before sampling")
        del output
        self.context: dict[str, float] = {"first_call_us": round(first_s * 1e6, 1)}
        if backend.compiles:
            self.context["compile_us"] = round(max(first_s - self._timed_call()[1], 0) * 1e6, 1)
        self.peak_memory = backend.peak_memory(self.call)

        arrays = [value for value in self._inputs if isinstance(value, np.ndarray)]
        self.dtype = next((dtype_name(a) for a in arrays if a.dtype.kind == "f"), "")
        self.moved, self.flops = (
            float(amount(*self._inputs) if callable(amount) else amount or 0)
            for amount in (case.bytes, case.flops)
        )
        # What keeping this costs, with a reference in float64.
        self.size = 2 * sum(array.nbytes for array in arrays) + 4 * self.output_bytes

    def check_again(self) -> None:
        """After sampling. Other inputs come last, where they cannot disturb the first timing."""
        output = self._timed_call()[0]
        self._check(output, self._reference, self._inputs, self._arguments, "after sampling")
        if self._stressed or not self._case.reference:
            return
        for n, kind in enumerate(self._case.stress or ["fresh"], 1):
            rng = np.random.default_rng([self._seed, n])
            if kind == "fresh":
                inputs = self._draw(rng)
                if not _alike(inputs, self._inputs):
                    continue  # which could compile again, or take another path
            else:
                inputs = stress.stressed(self._inputs, kind, rng)
            arguments = self._backend.arguments(inputs)
            output = self._backend.bind(self._function, arguments)()
            self._backend.wait(output)
            self._check(
                output, Reference(self._case, inputs), inputs, arguments, f"on {kind} inputs"
            )
        self._stressed = True

    def _draw(self, rng: np.random.Generator) -> list[Any]:
        inputs = self._case.inputs(rng)
        if isinstance(inputs, np.ndarray):
            return [inputs]
        if not isinstance(inputs, list | tuple):
            raise InvalidValue(f"inputs must return a list, not {type(inputs).__name__}")
        return list(inputs)

    def _timed_call(self) -> tuple[Any, float]:
        start = time.perf_counter()
        output = self.call()
        self._backend.wait(output)
        return output, time.perf_counter() - start

    def _check(
        self,
        output: Any,
        reference: Reference | None,
        inputs: Sequence[Any],
        arguments: Sequence[Any],
        when: str,
    ) -> None:
        for n, (given, argument) in enumerate(zip(inputs, arguments, strict=True)):
            if isinstance(given, np.ndarray) and not self._backend.holds(argument, given):
                raise Incorrect(f"{when}, input {n} has been changed")
        if reference:
            self.ratios.append(reference.check(self._backend.fetch(output), when))


def _alike(ours: Sequence[Any], theirs: Sequence[Any]) -> bool:
    """Arrays of one shape, and all else the same."""

    def outline(value: Any) -> Any:
        return value.shape if isinstance(value, np.ndarray) else repr(value)

    return list(map(outline, ours)) == list(map(outline, theirs))
