"""Runs a case's reference, on the first form of the inputs that it accepts."""

import sys
import traceback
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from nightbench.harness.cases.case import Case
from nightbench.harness.cases.inputs import Inputs, Slot
from nightbench.harness.checking.verify import NUMERIC_KINDS, Expected, Reference, leaves
from nightbench.harness.failures import InvalidValue, is_out_of_memory, summary
from nightbench.harness.frameworks import gradients
from nightbench.harness.frameworks.base import Backend
from nightbench.harness.values import arrays, state
from nightbench.harness.values.arrays import NumPyArrays, to_numpy
from nightbench.harness.values.trees import flatten, with_leaves

Answer = tuple[list[Expected], list[Expected]]


def reference(
    case: Case, backend: Backend, inputs: Inputs, in_framework: bool = False
) -> Reference:
    """With `in_framework`, it gets the backend's arrays even if it would take NumPy's."""

    def answer(form: Callable[[], list[Any]]) -> Answer:
        inputs.reset()
        with np.errstate(all="ignore"):
            return _answer(case, backend, form())

    raised: list[str] = []
    for form in _forms(case, inputs, in_framework):
        try:
            outputs, changes = answer(form)
            if any(each.is_sensitive for each in (*outputs, *changes)):
                own_dtypes = partial(_arguments, case, inputs, lambda slot: slot.held_by, False)
                with suppress(Exception):  # Then the usual tolerance holds alone.
                    outputs, changes = map(_with_rounding, (outputs, changes), answer(own_dtypes))
            return Reference(case, outputs, changes, _dtypes(inputs))
        except InvalidValue:
            raise
        except Exception as error:
            traceback.clear_frames(error.__traceback__)  # which may hold gigabytes
            raised.append(summary(error))
            last = error
    if is_out_of_memory(last):
        raise last
    causes = ", and on other forms of its inputs ".join(dict.fromkeys(raised))
    raise RuntimeError(f"the reference raised {causes}") from last


def _with_rounding(exact: list[Expected], rounded: list[Expected]) -> list[Expected]:
    """With how far the reference itself strays when it computes in the inputs' own dtypes."""
    others = {each.label: each for each in rounded}
    return [
        replace(each, rounding=each.distance(others[each.label]))
        if each.is_sensitive and each.label in others
        else each
        for each in exact
    ]


def _dtypes(inputs: Inputs) -> list[str]:
    """Those of the input arrays or, where these are only indices, of the modules' weights."""
    dtypes = [slot.dtype for slot in inputs.slots]
    if any(map(arrays.widest, dtypes)):
        return dtypes
    models = state.named(filter(_is_model, flatten(inputs.arguments)))
    return [arrays.TORCH.dtype(each) for each in state.arrays_in(models).values()]


def _forms(case: Case, inputs: Inputs, in_framework: bool) -> Iterator[Callable[[], list[Any]]]:
    """A reference may be written in NumPy, in the library that made the arrays, or the backend's.

    In a framework it gets them in float64 or else, as when it mixes them with weights of its own,
    in their own dtype. Only a framework has gradients.
    """
    form = partial(_arguments, case, inputs)
    if not (case.timed_pass or in_framework):
        made_by_numpy = all(slot.drawn_by is arrays.NUMPY for slot in inputs.slots)
        if not made_by_numpy or any(map(_is_model, flatten(inputs.arguments))):
            yield partial(form, lambda slot: slot.drawn_by, widen=True)
            yield partial(form, lambda slot: slot.drawn_by, widen=False)
        yield partial(form, lambda slot: arrays.NUMPY, widen=False)
    if case.timed_pass or any(slot.drawn_by is not slot.held_by for slot in inputs.slots):
        yield partial(form, lambda slot: slot.held_by, widen=True)
        yield partial(form, lambda slot: slot.held_by, widen=False)


def _arguments(
    case: Case, inputs: Inputs, library_for: Callable[[Slot], NumPyArrays], widen: bool
) -> list[Any]:
    """NumPy arrays always come in float64. `widen` is for the other arrays, and for modules."""
    given = flatten(inputs.arguments)
    made = list(given)
    copies: dict[int, Any] = {}
    storages: dict[object, Any] = {}

    def convert(array: Any, in_object: bool = True) -> Any:
        library = arrays.library_of(array)
        assert library
        # An optimizer counts its steps in scalars, which a fused one needs in float32.
        is_counter = in_object and not array.shape and not getattr(array, "requires_grad", False)
        wide = arrays.widest(library.dtype(array)) if widen and not is_counter else None
        plain = library is arrays.TORCH and type(array).__name__ == "Tensor" and array.shape
        if case.has_state and plain and not array.requires_grad:
            return arrays.TORCH.view_of_copy(array, wide, storages)
        return library.converted(array, wide)

    for slot, values in zip(inputs.slots, inputs.values, strict=True):
        array = given[slot.leaf]
        if library_for(slot) is arrays.NUMPY:
            made[slot.leaf] = arrays.NUMPY.like(array, values, arrays.widest(slot.dtype))
        elif widen or case.has_state or slot.uploaded:
            if id(array) not in copies:
                copies[id(array)] = convert(array, in_object=False)
            made[slot.leaf] = copies[id(array)]
    for n, leaf in enumerate(given):
        if not arrays.library_of(leaf) and (case.has_state or (widen and _is_model(leaf))):
            made[n] = state.copied(leaf, convert, copies)
    return list(with_leaves(inputs.arguments, made))


def _is_model(value: Any) -> bool:
    torch = sys.modules.get("torch")
    return bool(torch and isinstance(value, torch.nn.Module | torch.optim.Optimizer))


def _answer(case: Case, backend: Backend, arguments: Sequence[Any]) -> Answer:
    """What the timed call should return, and what it should leave in its inputs."""
    assert case.reference
    roots = state.named(arguments) if case.has_state else {}
    before = {path: arrays.copied(array) for path, array in held_state(roots).items()}
    found: list[tuple[str, Any]] = []
    if case.timed_pass in ("backward", "full"):
        passes = backend.reference_passes(case.reference, arguments)
        output, saved = passes.forward(arguments)
        computed = passes.backward(saved, gradients.cotangents(output))
        found = list(zip(passes.variables, computed, strict=True))
    else:
        output = case.reference(*arguments)
    changes = _changes(roots, before)
    values = [] if case.timed_pass == "backward" or (output is None and changes) else leaves(output)
    outputs = [
        Expected(_kept(each), f"output {n}" if len(values) > 1 else "output")
        for n, each in enumerate(values)
    ]
    if any(each.kind not in NUMERIC_KINDS for each in outputs):
        raise InvalidValue(f"the reference returned {type(output).__name__}, not numbers")
    outputs += [
        Expected(_kept(each), f"the gradient of {path}", is_gradient=True) for path, each in found
    ]
    return outputs, changes


def _kept(value: Any) -> Any:
    value = arrays.dense(value)
    return arrays.copied(value) if arrays.library_of(value) is arrays.TORCH else to_numpy(value)


def held_state(roots: dict[str, Any]) -> dict[str, Any]:
    """The arrays and numbers that a call can change, by path, with the gradients on tensors."""
    found = {
        path: array
        for path, array in state.arrays_in(roots).items()
        if arrays.library_of(array) is not arrays.JAX or not array.is_deleted()
    }
    grads = {
        f"{path}.grad": arrays.dense(each.grad)
        for path, each in found.items()
        if getattr(each, "is_leaf", False) and each.grad is not None
    }
    return found | grads | state.numbers_in(roots)


def _changes(roots: dict[str, Any], before: dict[str, Any]) -> list[Expected]:
    """What the reference has changed, and all weights. The case may use the rest as scratch."""
    trained = {
        id(parameter)
        for optimizer in state.optimizers_in(roots)
        for group in optimizer.param_groups
        for parameter in group["params"]
    }
    now, changes = held_state(roots), []
    for path, array in now.items():
        is_weight = id(array) in trained or type(array).__name__ == "Parameter"
        if is_weight or path not in before or not _same(arrays.copied(array), before[path]):
            owner = now.get(path.removesuffix(".grad"))
            changes.append(
                Expected(
                    _kept(array),
                    path,
                    is_gradient=owner is not array,
                    may_be_cleared=owner is not array and id(owner) in trained,
                    before_step=before[path] if id(array) in trained else None,
                )
            )
    return changes


def _same(ours: Any, theirs: Any) -> bool:
    # NaNs, as in a cache that was never written to, are not equal on a device.
    return arrays.identical(ours, theirs) or arrays.same_values(to_numpy(ours), to_numpy(theirs))
