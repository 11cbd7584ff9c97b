"""The forward and backward passes of a function, by torch's autograd or by `jax.vjp`."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from nightbench.harness.cases.case import Function
from nightbench.harness.checking.verify import leaves
from nightbench.harness.clocks import Call
from nightbench.harness.failures import InvalidValue
from nightbench.harness.values import arrays, state
from nightbench.harness.values.trees import flatten, with_leaves

# The gradient that is fed in repeats this many random values. It is a prime, so that no two rows
# of an output get the same ones.
PATTERN_LENGTH = 65521


class Passes:
    """A function's passes, for arguments like the ones that it was made with."""

    # Whether a backward pass leaves what the forward pass saved as it was.
    repeatable = False
    # The paths of the inputs that get a gradient, in the order of the gradients.
    variables: list[str]

    def forward(self, arguments: Sequence[Any]) -> tuple[Any, Any]:
        """The output, and what the backward pass needs."""
        raise NotImplementedError

    def backward(self, saved: Any, cotangents: Sequence[Any]) -> list[Any]:
        raise NotImplementedError

    def full(self, arguments: Sequence[Any], cotangents: Sequence[Any]) -> tuple[Any, list[Any]]:
        output, saved = self.forward(arguments)
        return output, self.backward(saved, cotangents)

    def bind(self, timed_pass: str, given: Any, cotangents: Sequence[Any]) -> Call:
        """The call to time. `given` are the arguments, or for "backward" what was saved."""
        return partial(self.full if timed_pass == "full" else self.backward, given, cotangents)

    def _check_variables(self) -> None:
        if not self.variables:
            raise InvalidValue("no input can have a gradient, so there is no backward pass")


class TorchPasses(Passes):
    """The gradients are those of the tensors and parameters that require one."""

    def __init__(self, function: Function, arguments: Sequence[Any]) -> None:
        import torch

        self._function, self._grad = function, torch.autograd.grad
        found = state.arrays_in(state.named(arguments))
        wanted = {path: t for path, t in found.items() if getattr(t, "requires_grad", False)}
        self.variables, self._tensors = list(wanted), list(wanted.values())
        self._check_variables()

    def forward(self, arguments: Sequence[Any]) -> tuple[Any, Any]:
        output = self._function(*arguments)
        return output, differentiable(output)

    def backward(self, saved: Any, cotangents: Sequence[Any]) -> list[Any]:
        pairs = [pair for pair in zip(saved, cotangents, strict=True) if pair[0].requires_grad]
        if not pairs:
            raise InvalidValue("no output depends on an input that requires a gradient")
        outputs, given = zip(*pairs, strict=True)
        return list(self._grad(outputs, self._tensors, given, materialize_grads=True))


class JaxPasses(Passes):
    """The gradients are those of all floating-point arrays."""

    repeatable = True

    def __init__(self, function: Function, arguments: Sequence[Any], jit: bool = False) -> None:
        import jax

        template = flatten(arguments)
        places = [n for n, leaf in enumerate(template) if isinstance(leaf, jax.Array)]
        floats = [n for n in places if arrays.is_float(template[n])]
        paths = {id(value): path for path, value in state.walk(state.named(arguments))}
        self.variables = [paths.get(id(template[n]), f"array {n}") for n in floats]
        self._check_variables()
        self._places = places

        def forward(given: Sequence[Any]) -> tuple[Any, Any]:
            known = dict(enumerate(template)) | dict(zip(places, given, strict=True))

            def of_floats(*variables: Any) -> tuple[list[Any], Any]:
                current = known | dict(zip(floats, variables, strict=True))
                output = function(*with_leaves(arguments, current.values()))
                return differentiable(output), output

            _, pullback, output = jax.vjp(of_floats, *(known[n] for n in floats), has_aux=True)
            return output, pullback

        def backward(pullback: Any, cotangents: Sequence[Any]) -> list[Any]:
            return list(pullback(list(cotangents)))

        def full(given: Sequence[Any], cotangents: Sequence[Any]) -> tuple[Any, list[Any]]:
            output, pullback = forward(given)
            return output, backward(pullback, cotangents)

        wrap: Callable[[Function], Function] = jax.jit if jit else lambda plain: plain
        self._forward, self._backward, self._full = wrap(forward), wrap(backward), wrap(full)

    def forward(self, arguments: Sequence[Any]) -> tuple[Any, Any]:
        output, pullback = self._forward(self._arrays(arguments))
        return output, pullback

    def backward(self, saved: Any, cotangents: Sequence[Any]) -> list[Any]:
        return list(self._backward(saved, cotangents))

    def bind(self, timed_pass: str, given: Any, cotangents: Sequence[Any]) -> Call:
        if timed_pass == "full":
            return partial(self._full, self._arrays(given), cotangents)
        return partial(self._backward, given, cotangents)

    def _arrays(self, arguments: Sequence[Any]) -> list[Any]:
        given = flatten(arguments)
        return [given[n] for n in self._places]


def differentiable(output: Any) -> list[Any]:
    return [leaf for leaf in leaves(output) if arrays.is_float(leaf)]


def cotangents(output: Any) -> list[Any]:
    """The gradient to feed in for each floating-point output.

    A loss gets 1. Anything larger gets random values, since with all ones the gradient of a softmax
    is zero, however it is computed. They are exact in bfloat16, so a reference gets the same.
    """
    made = []
    for n, leaf in enumerate(differentiable(output)):
        size = math.prod(leaf.shape)
        values = np.random.default_rng(n).integers(-128, 129, min(size, PATTERN_LENGTH)) / 64
        library = arrays.library_of(leaf)
        assert library
        made.append(library.tiled(leaf, np.ones(1) if size == 1 else values))
    return made
