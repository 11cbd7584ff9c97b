"""A case with its inputs on one backend, ready to be timed, and the checks on its outputs."""

import time
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import numpy as np

from nightbench.harness.cases.case import Amount, Case, Function
from nightbench.harness.cases.inputs import Inputs
from nightbench.harness.cases.reference import held_state, reference
from nightbench.harness.cases.workloads import workload
from nightbench.harness.checking import stress
from nightbench.harness.checking.verify import Incorrect, Output, Reference, leaves
from nightbench.harness.frameworks.base import Backend
from nightbench.harness.measuring import pending
from nightbench.harness.measuring.prepared_call import PreparedCall
from nightbench.harness.processes.turns import TURN
from nightbench.harness.values import arrays, state
from nightbench.harness.values.trees import flatten

# Copying more between two samples would evict cached data. Each array also counts LEAF_BYTES.
MAX_COPIED_BYTES, LEAF_BYTES = 2**17, 2**12
TWO_MEANINGS = (
    "The reference was given NumPy arrays, and would agree if it were given the backend's."
    " If it is the framework's code, make the inputs in the framework"
)
STALE_OUTPUT = "it returned its answer to the earlier values of the same arrays"


class PreparedCase(PreparedCall):
    advice_on_growth = ", so declare `mutates` or `reset`"

    def __init__(
        self,
        case: Case,
        backend: Backend,
        seed: int,
        checked: bool = True,
        summarised: bool = False,
    ) -> None:
        """Makes the inputs. `start` must follow."""
        self._case, self._seed, self._checked = case, seed, checked
        self._implementation = case.implementation(backend.framework)
        self._inputs = inputs = Inputs(case, backend, np.random.default_rng(seed), seed, checked)
        self._function = backend.prepare(self._implementation, inputs.arguments)
        work = workload(case, backend, self._function, inputs)
        super().__init__(backend, work, case.params, summarised and not case.reference)
        self._started = self._tried_other_values = False

        self.dtype = next((slot.dtype for slot in inputs.slots if "float" in slot.dtype), "")
        self.moved, self.flops = self._amount(case.bytes), self._amount(case.flops)
        self.work = {unit: self._amount(amount) for unit, amount in case.work.items()}
        self.size = 0

    def is_intact(self) -> bool:
        """False if another case has written to an array that is not our own copy."""
        own = all(slot.uploaded for slot in self._inputs.slots)
        return own or not self._checked or self._inputs.changed() is None

    def start(self) -> None:
        """Make the first call, which also compiles, and check it."""
        if self._started:
            return
        inputs, start = self._inputs, time.perf_counter() - TURN.waited_s
        inputs.start_optimizers(self._timed_call)
        # The first call precedes the reference, so that an unsupported case costs little and
        # uninitialised memory cannot hold the right answer.
        output, _ = self._timed_call()
        self.first_call_s = time.perf_counter() - TURN.waited_s - start
        self._summarise(output)
        self.output_bytes = sum(getattr(arrays.dense(leaf), "nbytes", 0) for leaf in leaves(output))
        self._reference = self._check(output, inputs, "before sampling") if self._checked else None
        # Outputs are copied between samples only if they can be checked and are small.
        self.copy_outputs = bool(self._case.reference) and (
            self.output_bytes + LEAF_BYTES * len(leaves(output)) <= MAX_COPIED_BYTES
        )
        del output
        self._warm_up()
        if self._case.timed_pass:  # An output keeps alive all that was saved for its gradient.
            self.output_bytes = max(self.output_bytes, self.peak_memory or 0)
        self._sizes = self._input_sizes()
        # The bytes that caching this object takes, including a float64 reference.
        self.size = 2 * sum(self._sizes) + 4 * self.output_bytes
        self._started = True

    def check_timed(self, outputs: Sequence[Any]) -> None:
        """Raise Incorrect if a timed call returned a wrong output or changed its inputs."""
        if self._reference:
            for fetched in map(self._backend.fetch, _distinct(outputs)):
                self.ratios.append(self._reference.check(fetched, "in a timed call"))
            held = self._fetch_state(self._inputs)
            self.ratios.append(self._reference.check_state(held, "in a timed call"))
        if self._checked:
            self._check_unchanged(self._inputs, "after sampling")

    def growth(self) -> str:
        """What has grown since the first calls, or "". The case should have declared it."""
        for n, (before, now) in enumerate(zip(self._sizes, self._input_sizes(), strict=True)):
            if now > before:
                return f"input {n} went from {before:,} to {now:,} bytes"
        if self._checked and self.peak_memory:
            peak = self._backend.peak_memory(self.workload.ready()) or 0
            if peak > self.peak_memory * 1.25:
                return f"its peak memory went from {self.peak_memory:,} to {peak:,} bytes"
        return ""

    def finish(self) -> None:
        """Leave the inputs as they were, since cases may share them."""
        self._inputs.reset()

    def check_again(self, fresh_inputs: bool) -> None:
        """Check the case on other input values. This runs after timing, so as not to affect it."""
        if self._reference and (fresh_inputs or self._case.stress) and not self._tried_other_values:
            try:
                self._check_other_values()
            finally:
                self._inputs.restore()
            self._tried_other_values = True

    def _check_other_values(self) -> None:
        timed = self._inputs
        if self._case.stress and self.dtype:
            for n, kind in enumerate(self._case.stress, 1):
                values = stress.stressed(timed.values, kind, np.random.default_rng([self._seed, n]))
                self._check_in_place(timed.with_values(values), f"on {kind} inputs")
            return
        rng = np.random.default_rng([self._seed, 1])
        fresh = Inputs(self._case, self._backend, rng, self._seed + 1)
        repeated = all(map(arrays.same_values, timed.values, fresh.values))
        if timed.can_hold(fresh) and not repeated:
            self._check_in_place(timed.with_values(fresh.values), "on fresh inputs")
            return
        if not timed.can_hold(fresh):
            function = self._backend.prepare(self._implementation, fresh.arguments)
            self._check(self._finished(function, fresh), fresh, "on fresh inputs")
        del fresh
        if self.dtype:
            self._check_rescaled()

    def _check_in_place(self, inputs: Inputs, when: str) -> None:
        outputs = self._timed_call_on(inputs)
        held = self._fetch_state(inputs)
        self._check_unchanged(inputs, when)
        right = reference(self._case, self._backend, inputs)
        try:
            self.ratios.append(right.check(outputs, when))
        except Incorrect as wrong:
            if self._is_old_answer(outputs):
                raise Incorrect(f"{when}, {STALE_OUTPUT}", wrong.ratio) from None
            if not any(slot.held_by is arrays.TORCH for slot in inputs.slots):
                raise
            # A case may cache packed weights until torch's version counter says they changed.
            inputs.mark_changed()
            self.ratios.append(right.check(self._timed_call_on(inputs), when))
            held = self._fetch_state(inputs)
        self.ratios.append(right.check_state(held, when))

    def _check_rescaled(self) -> None:
        """For inputs that no seed changes, or whose next draw does not fit the timed buffers.

        Rescaled floats may be invalid inputs, so the case is only compared with itself: it must
        not give the old answer in the old buffers and another in new ones.
        """
        values = stress.rescaled(self._inputs.values)
        try:
            if not self._is_old_answer(self._timed_call_on(self._inputs.with_values(values))):
                return
            copies = self._inputs.with_values(values, in_place=False)
            output = self._finished(self._function_for(copies), copies)
        except Exception:  # The case may refuse them.
            return
        if not self._is_old_answer(self._backend.fetch(output)):
            raise Incorrect(f"on rescaled inputs, {STALE_OUTPUT}")

    def _timed_call_on(self, inputs: Inputs) -> list[Output]:
        """What the timed call returns, now that its arrays hold these values."""
        found = leaves(self._finished(self._function_for(inputs), inputs))
        immutable_inputs = any(not slot.held_by.mutable for slot in inputs.slots)
        if immutable_inputs and not (self._backend.compiles or self._case.has_state):
            # JAX arrays cannot be written to, so the call had to get new ones. But an array that
            # the timed call returns twice is cached, and is the output to check.
            given = set(map(id, flatten(self._inputs.arguments)))
            twice = (leaves(self._timed_call()[0]) for _ in range(2))
            for n, first, second in zip(range(len(found)), *twice, strict=False):
                immutable = arrays.library_of(first) is arrays.JAX
                if immutable and first is second and id(first) not in given:
                    found[n] = first
        return self._backend.fetch(found)

    def _function_for(self, inputs: Inputs) -> Function:
        # JAX compiles a nested NumPy array in, as a constant.
        if any(slot.held_by is arrays.NUMPY for slot in inputs.slots):
            return self._backend.prepare(self._implementation, inputs.arguments)
        return self._function

    def _finished(self, function: Function, inputs: Inputs) -> Any:
        output = workload(self._case, self._backend, function, inputs).ready()()
        output = pending.completed(output) if pending.is_pending(output) else output
        self._backend.wait(output)
        return output

    def _is_old_answer(self, outputs: Sequence[Output]) -> bool:
        assert self._reference
        with suppress(Incorrect):
            self._reference.check(outputs, "")
            return True
        return False

    def _check(self, output: Any, inputs: Inputs, when: str) -> Reference | None:
        if not self._case.reference:
            self._check_unchanged(inputs, when)
            return None
        outputs, held = self._backend.fetch(output), self._fetch_state(inputs)
        self._check_unchanged(inputs, when)
        right = reference(self._case, self._backend, inputs)
        try:
            self.ratios += [right.check(outputs, when), right.check_state(held, when)]
        except Incorrect as wrong:
            if self._agrees_in_the_framework(outputs, inputs):
                raise Incorrect(f"{wrong}. {TWO_MEANINGS}", wrong.ratio, wrong.where) from None
            raise
        return right

    def _agrees_in_the_framework(self, outputs: Sequence[Output], inputs: Inputs) -> bool:
        if self._case.has_state or all(slot.drawn_by is slot.held_by for slot in inputs.slots):
            return False
        with suppress(Exception):
            reference(self._case, self._backend, inputs, in_framework=True).check(outputs, "")
            return True
        return False

    def _fetch_state(self, inputs: Inputs) -> dict[str, Output]:
        roots = state.named(inputs.last_given) if self._case.has_state else {}
        return {path: self._backend.download(each) for path, each in held_state(roots).items()}

    def _check_unchanged(self, inputs: Inputs, when: str) -> None:
        if (changed := inputs.changed()) is not None:
            inputs.restore()
            raise Incorrect(f"{when}, input {changed} has been changed")

    def _input_sizes(self) -> list[int]:
        self._inputs.reset()
        return [state.size(argument) for argument in self._inputs.arguments]

    def _amount(self, amount: Amount) -> float:
        return float(amount(*self._inputs.drawn) if callable(amount) else amount or 0)


def _distinct(outputs: Sequence[Any]) -> list[Any]:
    """The last output, and those that differ from it. Most calls repeat themselves exactly."""
    distinct = list(outputs[-1:])
    for output in outputs[:-1]:
        ours, last = leaves(output), leaves(distinct[0])
        # torch.compile's CUDA graphs and JAX's donation reclaim an output at the next call.
        with suppress(RuntimeError):
            if len(ours) != len(last) or not all(map(arrays.identical, ours, last)):
                distinct.append(output)
    return distinct
