"""The state in a case's inputs: arrays in containers, modules, optimizers and other objects."""

import copy
import operator
import sys
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping
from types import FunctionType, MethodType, ModuleType
from typing import Any

from nightbench.harness.values import arrays

_CODE = (type, ModuleType, FunctionType, MethodType)
# A module keeps its attributes in these. A path leaves them out, as its user does.
_MODULE_TABLES = ("_modules", "_parameters", "_buffers")


def walk(roots: Mapping[str, Any]) -> Iterator[tuple[str, Any]]:
    """Each array, container and object that the roots lead to, once, with its path."""
    seen: set[int] = set()
    waiting = list(roots.items())[::-1]
    while waiting:
        path, value = waiting.pop()
        if id(value) not in seen and (children := _children(path, value)) is not None:
            seen.add(id(value))
            yield path, value
            waiting += children[::-1]


def _children(path: str, value: Any) -> list[tuple[str, Any]] | None:
    """None for a value that holds no state."""
    if arrays.library_of(value):
        return []
    if isinstance(value, list | tuple | deque):
        return [(f"{path}[{n}]", child) for n, child in enumerate(value)]
    if isinstance(value, dict):
        if path.endswith(_MODULE_TABLES):
            return [(f"{path.rpartition('.')[0]}.{key}", child) for key, child in value.items()]
        keys = (key if isinstance(key, str | int) else n for n, key in enumerate(value))
        return [(f"{path}[{key!r}]", each) for key, each in zip(keys, value.values(), strict=True)]
    if isinstance(value, _CODE) or not hasattr(value, "__dict__"):
        return None
    return [(f"{path}.{key}", child) for key, child in vars(value).items()]


def named(arguments: Iterable[Any]) -> dict[str, Any]:
    return {f"input {n}": argument for n, argument in enumerate(arguments)}


def arrays_in(roots: Mapping[str, Any]) -> dict[str, Any]:
    """By path. What an optimizer keeps for itself is left out."""
    private = {
        id(array)
        for optimizer in optimizers_in(roots)
        for _, array in walk({"": list(optimizer.state.values())})
    }
    return {
        path: value
        for path, value in walk(roots)
        if arrays.library_of(value) and id(value) not in private
    }


def numbers_in(roots: Mapping[str, Any]) -> dict[str, float]:
    """The plain numbers in public places, such as a cache's length, by path."""
    return {
        path: child
        for parent, value in walk(roots)
        for path, child in _children(parent, value) or ()
        if isinstance(child, int | float) and "._" not in path
    }


def optimizers_in(roots: Mapping[str, Any]) -> list[Any]:
    torch = sys.modules.get("torch")
    return [each for _, each in walk(roots) if torch and isinstance(each, torch.optim.Optimizer)]


def size(root: Any) -> int:
    """The bytes of its arrays and of its containers' entries."""
    return sum(
        value.nbytes if arrays.library_of(value) else 8 * len(_children(path, value) or ())
        for path, value in walk({"": root})
    )


def copied(root: Any, convert: Callable[[Any], Any], known: dict[int, Any]) -> Any:
    """A deep copy with each array converted. `known` has the copies made so far, by `id`."""
    for _, value in walk({"": root}):
        if arrays.library_of(value) and id(value) not in known:
            known[id(value)] = convert(value)
    return copy.deepcopy(root, known)


class Snapshot:
    """The state of some inputs, which can be put back into the same objects and memory."""

    def __init__(self, roots: Mapping[str, Any], but: Iterable[Any] = ()) -> None:
        """The containers in `but` keep whatever they are given later."""
        spared = set(map(id, but))
        self._restorers = [
            restorer
            for _, value in walk(roots)
            if id(value) not in spared and (restorer := _restorer(value))
        ]

    def restore(self) -> None:
        for restore in self._restorers:
            restore()


def _restorer(value: Any) -> Callable[[], None] | None:
    if library := arrays.library_of(value):
        return library.restorer(value) if library.mutable else None
    if isinstance(value, tuple):
        return None
    held = value if isinstance(value, list | deque | dict) else vars(value)

    def entries() -> list[Any]:
        return [*held, *held.values()] if isinstance(held, dict) else list(held)

    saved, before = dict(held) if isinstance(held, dict) else list(held), entries()

    def restore() -> None:
        # Only if it changed, since torch.compile's guards watch some dicts for writes.
        if len(now := entries()) != len(before) or not all(map(operator.is_, now, before)):
            held.clear()
            held.update(saved) if isinstance(held, dict) else held.extend(saved)

    return restore
