"""Turns a case and its inputs into what a clock times: one pass, with its state reset first."""

from typing import Any

from nightbench.harness.cases.case import Case, Function
from nightbench.harness.cases.inputs import Inputs
from nightbench.harness.clocks import Call, Workload
from nightbench.harness.frameworks import gradients
from nightbench.harness.frameworks.base import Backend
from nightbench.harness.values import state


def workload(case: Case, backend: Backend, function: Function, inputs: Inputs) -> Workload:
    """`function` is the case's, as `backend.prepare` returned it. This calls nothing yet."""
    if case.timed_pass in ("backward", "full"):
        return _Gradients(case, backend, function, inputs).workload()
    if not case.has_state:
        return Workload.of(backend.bind(function, inputs.arguments), inputs.arguments)

    def ready() -> Call:
        arguments = inputs.for_call()
        backend.wait(arguments)
        return backend.bind(function, arguments)

    return Workload(ready)


class _Gradients:
    def __init__(self, case: Case, backend: Backend, function: Function, inputs: Inputs) -> None:
        self._case, self._backend, self._inputs = case, backend, inputs
        self._passes = backend.passes(function, inputs.arguments)
        self._cotangents: list[Any] = []
        self._snapshot: state.Snapshot | None = None

    def workload(self) -> Workload:
        if self._case.has_state:  # which is put back into its first memory before each call
            return Workload(self._ready)
        return Workload(self._ready, self._passes.repeatable, inputs=self._inputs.arguments)

    def _ready(self) -> Call:
        """A backward pass may overwrite what was saved for it, and the gradient that it is fed."""
        if self._snapshot is None:
            self._cotangents = gradients.cotangents(
                self._passes.forward(self._inputs.for_call())[0]
            )
            self._snapshot = state.Snapshot({"": self._cotangents})
        self._snapshot.restore()
        arguments = self._inputs.for_call()
        if self._case.timed_pass == "full":
            self._backend.wait([arguments, self._cotangents])
            return self._passes.bind("full", arguments, self._cotangents)
        output, saved = self._passes.forward(arguments)
        self._backend.wait([output, saved, self._cotangents])
        return self._passes.bind("backward", saved, self._cotangents)
