"""Values nested in lists, tuples, dicts and the classes that JAX knows as pytrees."""

import copy
import operator
import sys
from collections.abc import Iterable, Iterator
from typing import Any


def flatten(tree: Any) -> list[Any]:
    children = _children(tree)
    return [tree] if children is None else [leaf for each in children for leaf in flatten(each)]


def with_leaves(tree: Any, leaves: Iterable[Any]) -> Any:
    """`tree` with other leaves. A container whose leaves all stay is still the same object."""
    return _rebuilt(tree, iter(leaves))


def _rebuilt(tree: Any, leaves: Iterator[Any]) -> Any:
    if (old := _children(tree)) is None:
        return next(leaves)
    children = [_rebuilt(child, leaves) for child in old]
    if all(map(operator.is_, children, old)):
        return tree
    if isinstance(tree, tuple):
        return getattr(tree, "_make", type(tree))(children)
    if not isinstance(tree, list | dict):
        return _pytree(tree)[1].unflatten(children)
    rebuilt = copy.copy(tree)
    keys = tree if isinstance(tree, dict) else range(len(tree))
    for key, child in zip(keys, children, strict=True):
        rebuilt[key] = child
    return rebuilt


def _children(tree: Any) -> list[Any] | None:
    """None for a leaf."""
    if isinstance(tree, list | tuple | dict):
        return list(tree.values() if isinstance(tree, dict) else tree)
    jax = sys.modules.get("jax")
    if jax and tree is not None and not jax.tree_util.all_leaves([tree]):
        return list(_pytree(tree)[0])
    return None


def _pytree(node: Any) -> Any:
    """Its children, and how to put others in their place."""
    return sys.modules["jax"].tree_util.tree_flatten(node, is_leaf=lambda each: each is not node)
