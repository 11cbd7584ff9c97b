"""Work that a call has only begun, or only described, when it returns. It is part of the call."""

import inspect
import sys
from collections import deque
from collections.abc import AsyncIterator, Awaitable, Iterator
from dataclasses import replace
from functools import cache
from itertools import islice
from types import AsyncGeneratorType, CoroutineType, GeneratorType
from typing import Any

from nightbench.harness.clocks import Call, Workload

# A generator with more items than this is taken to be endless.
MAX_ITEMS = 10**7
ENDLESS = f"it returns a generator that has not ended after {MAX_ITEMS:,} items"
ITERATORS = (GeneratorType, map, filter)
# Handles to work that goes on elsewhere: the module, the class, and the method that waits.
HANDLES = (
    ("concurrent.futures", "Future", "result"),
    ("multiprocessing.pool", "AsyncResult", "get"),
    ("threading", "Thread", "join"),
    ("torch._C", "Future", "wait"),
    ("torch.distributed", "Work", "wait"),
)


def is_pending(output: Any) -> bool:
    """Whether it, or an item of it if it is a list or a tuple, is yet to be computed."""
    if type(output) not in (list, tuple):
        return _is_pending(output)
    return any(map(_is_pending, {type(each): each for each in output}.values()))


def completed(output: Any, keep: bool = True) -> Any:
    """What it comes to. A generator comes to a list of its items, or without `keep` to its last."""
    if type(output) in (list, tuple):
        return type(output)(_completed(each, keep) for each in output)
    return _completed(output, keep)


def completing(workload: Workload) -> Workload:
    def ready() -> Call:
        call = workload.ready()
        return lambda: completed(call(), workload.keeps_outputs)

    return replace(workload, ready=ready)


class Finishing:
    """Completes the outputs of calls that cannot be tried beforehand."""

    def __init__(self) -> None:
        self._first: type | None = None  # the type of the first output
        self._is_needed = True
        is_pending(self)  # The first check is slow, and the next is made within the timer.

    def wrapped(self, call: Call) -> Call:
        """The call itself, once a first output has shown that there is nothing to complete."""

        def finished() -> Any:
            output = call()
            if self._first is None:
                self._first, self._is_needed = type(output), is_pending(output)
            return completed(output) if self._is_needed else output

        return finished if self._is_needed else call

    def handed_back(self, output: Any) -> Any:
        """In the form in which the call returned it, so that its caller can still use it so."""

        async def done() -> Any:
            return output

        if self._first in ITERATORS:
            return (item for item in output)
        return done() if self._first is CoroutineType else output


def _is_pending(value: Any) -> bool:
    """It has to be quick, since a first call that cannot be repeated is timed with it."""
    kind = type(value)
    if kind.__module__ == "builtins":
        return kind in (*ITERATORS, AsyncGeneratorType, CoroutineType)
    return hasattr(kind, "__await__") or _waiter(value) is not None


def _waiter(value: Any) -> Call | None:
    for module, name, method in HANDLES:
        if issubclass(type(value), getattr(sys.modules.get(module), name, ())):
            # A thread that is not running, or that serves for ever, is only an object.
            if name == "Thread" and (value.daemon or value.ident is None):
                return None
            return getattr(value, method)  # type: ignore[no-any-return]
    return None


def _completed(value: Any, keep: bool) -> Any:
    if isinstance(value, ITERATORS):
        return _items(value, keep)
    if isinstance(value, AsyncGeneratorType):
        return _awaited(_async_items(value, keep))
    if inspect.isawaitable(value):
        return _completed(_awaited(value), keep)
    return wait() if (wait := _waiter(value)) else value


def _items(iterator: Iterator[Any], keep: bool) -> list[Any]:
    items = deque(islice(iterator, MAX_ITEMS), None if keep else 1)
    for _ in iterator:
        raise NotImplementedError(ENDLESS)
    return list(items)


async def _async_items(iterator: AsyncIterator[Any], keep: bool) -> list[Any]:
    items, count = deque[Any](maxlen=None if keep else 1), 0
    async for item in iterator:
        items.append(item)
        if (count := count + 1) > MAX_ITEMS:
            raise NotImplementedError(ENDLESS)
    return list(items)


def _awaited(awaitable: Awaitable[Any]) -> Any:
    import asyncio  # which is slow to import

    if asyncio._get_running_loop():
        if inspect.iscoroutine(awaitable):
            awaitable.close()
        raise NotImplementedError("a coroutine cannot be timed from inside a running event loop")
    loop = awaitable.get_loop() if asyncio.isfuture(awaitable) else _loop()
    return loop.run_until_complete(awaitable)


@cache
def _loop() -> Any:
    """One for all calls, since making a loop costs far more than a quick coroutine does."""
    import asyncio

    return asyncio.new_event_loop()
