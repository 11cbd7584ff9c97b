"""What one call launches through Triton, and what its autotuners could have launched instead."""

import sys
import weakref
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field, replace
from typing import Any

from nightbench.harness.clocks import Call
from nightbench.harness.devices import machine_code
from nightbench.harness.frameworks.triton_kernels import AUTOTUNER
from nightbench.records.fingerprints import digest

JIT = "triton.runtime.jit"
# What a launch takes from a kernel's metadata, and its cubin may not say.
LAUNCH_OPTIONS = ("num_warps", "num_ctas", "shared", "launch_cooperative_grid", "launch_pdl")

_CODE: "weakref.WeakKeyDictionary[Any, str]" = weakref.WeakKeyDictionary()


@dataclass(frozen=True)
class Tuning:
    """An autotuner's part in one launch."""

    tuner: Any
    key: Any  # under which it keeps its choice
    candidates: str
    choice: Any
    first: Any  # of the candidates that the GPU can run


@dataclass(frozen=True)
class TritonLaunch:
    name: str
    # Of the machine code, the grid and the arguments. Empty if that could not be read.
    digest: str
    tuning: Tuning | None = None
    compiled: Any = field(default=None, compare=False, repr=False)


def launched_by(ready: Callable[[], Call]) -> list[TritonLaunch]:
    """Makes one call, unless Triton is not in use."""
    if JIT not in sys.modules or AUTOTUNER not in sys.modules:
        return []
    call, watcher = ready(), _Watcher()
    with (
        _wrapped(sys.modules[JIT].JITFunction, watcher.kernel_runs),
        _wrapped(sys.modules[AUTOTUNER].Autotuner, watcher.tuner_runs),
    ):
        call()
    return watcher.launches


@contextmanager
def held(tunings: Sequence[Tuning]) -> Iterator[None]:
    """Within this, each autotuner runs its first candidate in place of its choice."""
    with ExitStack() as undo:
        for each in tunings:
            undo.callback(each.tuner.cache.update, {each.key: each.choice})
            each.tuner.cache[each.key] = each.first
        yield


@contextmanager
def _wrapped(kind: Any, wrapper: Callable[..., Any]) -> Iterator[None]:
    run = kind.run
    kind.run = lambda self, /, *args, **kwargs: wrapper(run, self, args, kwargs)
    try:
        yield
    finally:
        kind.run = run


class _Choices(dict[Any, Any]):
    """An autotuner's cache, which notes the key that it was asked for."""

    key: Any = None

    def __getitem__(self, key: Any) -> Any:
        self.key = key
        return super().__getitem__(key)


class _Watcher:
    """It reads Triton's internals, so whatever it cannot read is unknown, and never an error."""

    def __init__(self) -> None:
        self.launches: list[TritonLaunch] = []
        self._compiled = ""  # the digest of the last launch that was only compiled

    def kernel_runs(self, run: Any, function: Any, args: Any, kwargs: Any) -> Any:
        kernel, found = run(function, *args, **kwargs), ""
        with suppress(Exception):
            found = _digest(function, kernel, args, kwargs)
        if kwargs.get("warmup"):
            self._compiled = found
        else:
            self.launches.append(TritonLaunch(getattr(kernel, "name", ""), found, compiled=kernel))
        return kernel

    def tuner_runs(self, run: Any, tuner: Any, args: Any, kwargs: Any) -> Any:
        if type(cache := getattr(tuner, "cache", None)) is not dict:
            return run(tuner, *args, **kwargs)
        before, choices = len(self.launches), _Choices(cache)
        tuner.cache = choices
        try:
            kernel = run(tuner, *args, **kwargs)
        finally:
            cache.update(choices)
            tuner.cache = cache
        if len(self.launches) == before + 1:
            with suppress(Exception):
                tuning = self._tuning(tuner, choices.key, args, kwargs)
                self.launches[-1] = replace(self.launches[-1], tuning=tuning)
        return kernel

    def _tuning(self, tuner: Any, key: Any, args: Any, kwargs: Any) -> Tuning | None:
        if not _has_timed_its_candidates(tuner):
            return None
        tuner.nargs = dict(zip(tuner.arg_names, args, strict=False))
        try:
            configs = list(tuner.prune_configs(kwargs))
        finally:
            tuner.nargs = None
        found = {config: self._candidate(tuner, config, args, kwargs) for config in configs}
        usable = [config for config in configs if found[config]]
        if tuner.cache[key] not in usable:
            return None
        # The key says which calls share a choice, so a commit that changes it answers for that.
        candidates = digest([("key", key), *((n, found[each]) for n, each in enumerate(usable))])
        return Tuning(tuner, key, candidates, tuner.cache[key], usable[0])

    def _candidate(self, tuner: Any, config: Any, args: Any, kwargs: Any) -> str:
        """Its launch's digest, or "" if it does not compile or does not fit on the GPU."""
        try:
            kernel = tuner.fn.run(*args, **{**kwargs, **config.all_kwargs(), "warmup": True})
            kernel._init_handles()
            if kernel.metadata.num_warps * 32 > getattr(kernel, "n_max_threads", sys.maxsize):
                return ""
        except Exception:
            return ""
        if not self._compiled:
            raise ValueError("a candidate could not be identified")
        return self._compiled


def _has_timed_its_candidates(tuner: Any) -> bool:
    """If so, they are compiled already. And each must be had without launching it or its hook."""
    inner = tuner.fn
    while type(inner) is sys.modules[AUTOTUNER].Heuristics:
        inner = inner.fn
    is_plain = isinstance(inner, sys.modules[JIT].JITFunction)
    has_hooks = any(config.pre_hook for config in tuner.configs)
    return is_plain and not has_hooks and hasattr(tuner, "configs_timings")


def _digest(function: Any, kernel: Any, args: Any, kwargs: Mapping[str, Any]) -> str:
    named = {name: kwargs[name] for name in function.arg_names if name in kwargs}
    bound = function.signature.bind(*args, **named)
    bound.apply_defaults()
    grid = kwargs["grid"](bound.arguments) if callable(kwargs["grid"]) else kwargs["grid"]
    if kernel not in _CODE:
        _CODE[kernel] = machine_code.of_cubin(kernel.asm["cubin"])
    options = [getattr(kernel.metadata, name, None) for name in LAUNCH_OPTIONS]
    arguments = list(map(_described, bound.arguments.values()))
    return digest([(_CODE[kernel], options, (*map(int, grid), 1, 1)[:3], arguments)])


def _described(argument: Any) -> object:
    """Without a tensor's address or data. The other kinds of argument are compiled in."""
    if isinstance(argument, int | float | str):
        return argument
    if isinstance(argument, tuple):
        return list(map(_described, argument))
    if hasattr(argument, "stride"):
        return tuple(argument.shape), argument.stride()
    return None
