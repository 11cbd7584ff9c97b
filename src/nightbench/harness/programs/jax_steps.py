"""Finds the steps of a program under JAX.

A step ends with a call of the first jitted function that is given its own last output again.
"""

import functools
import types
from typing import Any
from weakref import WeakValueDictionary

from nightbench.harness.programs.watcher import steps


def watch(jax: Any) -> None:
    jit, loop = jax.jit, _Loop(jax)

    @functools.wraps(jit)
    def watched_jit(*args: Any, **kwargs: Any) -> Any:
        if not (args or "fun" in kwargs):  # It is used as a decorator with options.
            return functools.partial(watched_jit, **kwargs)
        return _Jitted(jit(*args, **kwargs), loop)

    jax.jit = watched_jit


class _Jitted:
    def __init__(self, function: Any, loop: "_Loop") -> None:
        self._function, self._loop = function, loop
        # The arrays that it last returned, by their id, and the place of its loss among them.
        self.returned = WeakValueDictionary[int, Any]()
        self.loss_at: int | None = None
        functools.update_wrapper(self, function, updated=())

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        output = self._function(*args, **kwargs)
        self._loop.after(self, (args, kwargs), output)
        return output

    def __get__(self, instance: Any, owner: Any = None) -> Any:
        return self if instance is None else types.MethodType(self, instance)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._function, name)

    def __dir__(self) -> list[str]:
        return dir(self._function)

    def __reduce__(self) -> Any:
        return self._function.__reduce__()


class _Loop:
    def __init__(self, jax: Any) -> None:
        self._jax = jax
        self._step: _Jitted | None = None
        self._last_loss: Any = None

    def after(self, function: _Jitted, inputs: Any, output: Any) -> None:
        jax = self._jax
        if not jax._src.core.trace_state_clean():
            return
        leaves = jax.tree.leaves(output)
        if function.loss_at is None:
            function.loss_at = self._place_of_the_loss(output)
        loss = leaves[function.loss_at] if 0 <= function.loss_at < len(leaves) else None
        if self._step is None:
            if not any(id(each) in function.returned for each in jax.tree.leaves(inputs)):
                function.returned = WeakValueDictionary(
                    {id(each): each for each in leaves if self._is_float(each)}
                )
                return
            self._step = function
        if loss is not None and loss.shape == () and not steps().loss:
            steps().add_to_loss(loss + 0)  # a copy, since the next step may take its buffer
        if function is self._step:
            self._mark(leaves)

    def _mark(self, leaves: list[Any]) -> None:
        """It waits for the step before, so that the host stays one ahead of the device."""
        loss = steps().loss[0] if steps().loss else None
        if not steps().watcher.is_done:
            self._jax.block_until_ready(leaves if loss is None else self._last_loss)
        self._last_loss = loss
        steps().mark()

    def _is_float(self, leaf: Any) -> bool:
        jax = self._jax
        return isinstance(leaf, jax.Array) and jax.numpy.issubdtype(leaf.dtype, jax.numpy.floating)

    def _place_of_the_loss(self, output: Any) -> int:
        """A scalar that is called so, or else the least deeply nested. -1 if it has no scalar."""
        scalars = [
            ("loss" not in str(path).lower(), len(path), n)
            for n, (path, leaf) in enumerate(self._jax.tree_util.tree_leaves_with_path(output))
            if self._is_float(leaf) and leaf.shape == ()
        ]
        return min(scalars)[-1] if scalars else -1
