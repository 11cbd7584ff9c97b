"""One random draw of a case's inputs, with host copies for detecting changes to them."""

import copy
import inspect
import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from nightbench.harness.cases.case import Case
from nightbench.harness.failures import InvalidValue
from nightbench.harness.frameworks.base import Backend
from nightbench.harness.values import arrays, state
from nightbench.harness.values.arrays import Array, NumPyArrays
from nightbench.harness.values.trees import flatten, with_leaves


@dataclass(frozen=True)
class Slot:
    """An array among the inputs."""

    argument: int
    leaf: int
    dtype: str
    drawn_by: NumPyArrays  # the library in which the case created it
    held_by: NumPyArrays  # the library in which the case receives it
    # The backend gets a copy of it. Any other array is passed as the case made it.
    uploaded: bool


class Inputs:
    def __init__(
        self,
        case: Case,
        backend: Backend,
        rng: np.random.Generator,
        seed: int,
        checked: bool = True,
    ) -> None:
        """`seed` is for torch's own generator. Only `checked` inputs have `values`."""
        if torch := sys.modules.get("torch"):
            torch.manual_seed(seed)
        drawn = _draw(case, rng, backend.device.name)
        if arrays.library_of(drawn):
            drawn = [drawn]
        if not isinstance(drawn, list | tuple):
            raise InvalidValue(f"inputs must return a list, not {type(drawn).__name__}")
        self._case = case
        self.drawn = list(drawn)
        self.arguments = backend.arguments(self.drawn, nested=bool(case.timed_pass))
        # The arguments of the latest call, in which it has left its state.
        self.last_given = self.arguments
        self._leaves = flatten(self.arguments)
        self.slots: list[Slot] = []
        # A host copy of each slot's values, which the case cannot write to.
        self.values: list[Array] = []
        places = ((n, leaf) for n, value in enumerate(self.drawn) for leaf in flatten(value))
        for index, (n, leaf) in enumerate(places):
            drawn_by, held_by = arrays.library_of(leaf), arrays.library_of(self._leaves[index])
            if drawn_by and held_by:
                uploaded = leaf is not self._leaves[index]
                self.slots.append(Slot(n, index, drawn_by.dtype(leaf), drawn_by, held_by, uploaded))
                if checked:
                    self.values.append(leaf if uploaded else drawn_by.read(leaf))
        if case.timed_pass:
            backend.require_gradients(self.arguments)
        self._snapshot = state.Snapshot(self.changing())

    def changing(self) -> dict[str, Any]:
        """The arguments that the case says it changes, by the names that messages give them."""
        named = state.named(self.arguments).items()
        return dict(pair for n, pair in enumerate(named) if self._case.may_change(n))

    def reset(self) -> None:
        """Undo what a call has changed, as far as the case declares it."""
        self._snapshot.restore()
        if self._case.reset:
            self._case.reset(*self.arguments)

    def for_call(self) -> list[Any]:
        """The arguments for one call. JAX arrays are copies if the case may donate them."""
        self.reset()
        leaves = list(self._leaves)
        for slot in self.slots:
            if not slot.held_by.mutable and self._case.may_change(slot.argument):
                leaves[slot.leaf] = slot.held_by.converted(leaves[slot.leaf], None)
        self.last_given = list(with_leaves(self.arguments, leaves))
        return self.last_given

    def start_optimizers(self, step: Callable[[], object]) -> None:
        """Take one step and undo it, except in the optimizers that had no state yet.

        Otherwise every timed step would be a first one, which allocates that state.
        """
        if new := [each.state for each in state.optimizers_in(self.changing()) if not each.state]:
            self._snapshot = state.Snapshot(self.changing(), but=new)
            step()
            self.reset()
            self._snapshot = state.Snapshot(self.changing())

    def changed(self) -> int | None:
        """The index of the first argument whose values differ after a reset, or None."""
        self.reset()
        present = set(map(id, flatten(self.arguments)))
        for slot, values in zip(self.slots, self.values, strict=True):
            array = self._leaves[slot.leaf]
            if id(array) not in present or not _holds(array, slot.held_by, values):
                return slot.argument
        return None

    def can_hold(self, other: "Inputs") -> bool:
        """Whether the two differ in nothing but the values of their arrays."""
        if self.slots != other.slots or len(self._leaves) != len(other._leaves):
            return False
        libraries = {slot.leaf: slot.held_by for slot in self.slots}
        return all(
            ours.shape == theirs.shape and libraries[n].is_self_contained(ours)
            if n in libraries
            else arrays.identical(ours, theirs)
            for n, (ours, theirs) in enumerate(zip(self._leaves, other._leaves, strict=True))
        )

    def with_values(self, values: Sequence[Array], in_place: bool = True) -> "Inputs":
        """These inputs with other values, in the same buffers wherever those can be written to."""
        self.reset()
        other = copy.copy(self)
        other._leaves = list(self._leaves)
        for slot, new in zip(self.slots, values, strict=True):
            put = slot.held_by.write if in_place else slot.held_by.like
            other._leaves[slot.leaf] = put(self._leaves[slot.leaf], new)
        other.arguments = with_leaves(self.arguments, other._leaves)
        # The case's own arrays may overlap, and may round what they are given.
        other.values = [
            new if slot.uploaded else slot.held_by.read(other._leaves[slot.leaf])
            for slot, new in zip(self.slots, values, strict=True)
        ]
        other._snapshot = state.Snapshot(other.changing())
        return other

    def restore(self) -> None:
        """Write the original values back, since cases may share an array."""
        self._snapshot.restore()
        for slot, values in zip(self.slots, self.values, strict=True):
            array = self._leaves[slot.leaf]
            if slot.held_by.mutable and array.shape == values.shape:
                slot.held_by.write(array, values)
        self.mark_changed()

    def mark_changed(self) -> None:
        """Bump torch's version counters, unless that would invalidate an input's autograd graph."""
        held = [(slot.held_by, self._leaves[slot.leaf]) for slot in self.slots]
        if all(library.is_self_contained(array) for library, array in held):
            for library, array in held:
                library.mark_changed(array)


def _draw(case: Case, rng: np.random.Generator, device: str) -> Any:
    arguments = list(inspect.signature(case.inputs).parameters.values())[1:]
    wants_device = any(each.name == "device" and each.default is each.empty for each in arguments)
    return case.inputs(rng, device=device) if wants_device else case.inputs(rng)


def _holds(array: Any, library: NumPyArrays, values: Array) -> bool:
    if library.is_gone(array):
        return False
    return not library.mutable or library.holds(array, values)
