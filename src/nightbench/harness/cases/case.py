"""A case, and the decorator that defines one. `import nightbench` loads this: keep it light."""

import inspect
import itertools
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

from nightbench.records.private import public

Function = Callable[..., Any]
Amount = float | Function | None  # a function gets the inputs
STRESSES = ("wide", "large_mean", "edges")
PASSES = ("forward", "backward", "full")
F = TypeVar("F", bound=Function)


@dataclass(frozen=True, kw_only=True)
class Case:
    """One function at one choice of parameters."""

    name: str
    version: str
    backends: tuple[str, ...]
    # From a NumPy Generator, and the device if it has that argument, to the list of inputs.
    inputs: Function
    # From a framework to the function to time. Raises NotImplementedError where there is none.
    implementation: Callable[[str], Function]
    reference: Function | None = None
    rtol: float | None = None
    atol: float | None = None
    dtype: str | None = None
    stress: tuple[str, ...] = ()
    bytes: Amount = None
    flops: Amount = None
    work: Mapping[str, Amount] = field(default_factory=dict)
    # One of PASSES, for a case that has passes.
    timed_pass: str | None = None
    # True if it may change any input, or else the positions of those that it may.
    mutates: bool | tuple[int, ...] = False
    reset: Function | None = None
    params: Mapping[str, Any] = field(default_factory=dict)

    def may_change(self, position: int) -> bool:
        return self.mutates if isinstance(self.mutates, bool) else position in self.mutates

    @property
    def has_state(self) -> bool:
        return bool(self.mutates or self.reset)


@dataclass(frozen=True, kw_only=True)
class Definition:
    """One use of `@case`."""

    file: Path
    line: int
    function: Function
    name: str
    version: str | None
    params: Mapping[str, Sequence[Any]]
    backends: tuple[str, ...]
    inputs: Function
    reference: Function | None
    rtol: float | None
    atol: float | None
    dtype: str | None
    stress: tuple[str, ...]
    bytes: Amount
    flops: Amount
    work: Mapping[str, Amount]
    passes: tuple[str, ...]
    mutates: bool | tuple[int, ...]
    reset: Function | None

    def cases(self, version: str) -> Iterator[Case]:
        for values in itertools.product(*self.params.values()):
            for timed_pass in self.passes or (None,):
                yield self._case(dict(zip(self.params, values, strict=True)), timed_pass, version)

    def _case(self, params: Mapping[str, Any], timed_pass: str | None, version: str) -> Case:
        labels = {**params, "pass": timed_pass} if timed_pass else params
        # A class or a function goes by its name: its repr may hold an address.
        label = public(",".join(f"{k}={getattr(v, '__name__', v)}" for k, v in labels.items()))

        def amount(given: Amount) -> Amount:
            known = {"timed_pass": timed_pass, **params} if timed_pass else params
            return _with_params(given, known) if callable(given) else given

        return Case(
            name=f"{self.name}[{label}]" if label else self.name,
            version=version,
            backends=self.backends,
            inputs=_with_params(self.inputs, params, fill_kwargs=True),
            implementation=lambda framework: _with_params(self.function, params),
            reference=self.reference and _with_params(self.reference, params),
            rtol=self.rtol,
            atol=self.atol,
            dtype=self.dtype,
            stress=self.stress,
            bytes=amount(self.bytes),
            flops=amount(self.flops),
            work={unit: amount(given) for unit, given in self.work.items()},
            timed_pass=timed_pass,
            mutates=self.mutates,
            reset=self.reset and _with_params(self.reset, params),
            params=labels,
        )


# Filled as a cases file is imported, and emptied by whoever imported it.
DEFINED: list[Definition] = []


def case(
    *,
    params: Mapping[str, Iterable[Any]] | None = None,
    inputs: Function = lambda rng: [],
    reference: Function | None = None,
    backends: Sequence[str] = ("pytorch",),
    name: str | None = None,
    version: str | int | None = None,
    rtol: float | None = None,
    atol: float | None = None,
    dtype: str | None = None,
    stress: bool | Sequence[str] = False,
    bytes: Amount = None,
    flops: Amount = None,
    work: Mapping[str, Amount] | None = None,
    passes: Sequence[str] | None = None,
    mutates: bool | Sequence[str] = False,
    reset: Function | None = None,
) -> Callable[[F], F]:
    """Make the decorated function a case, once for each combination of `params`.

    `inputs` takes a NumPy Generator and returns a list, whose NumPy arrays are moved to the
    backend. Tensors and JAX arrays stay where they are, and are checked alike.
    `reference` takes the same inputs, with floats as float64, and returns the right answer.
    All three functions also get any param that they name as an argument, after the others.
    `passes` gives the forward pass, the backward pass or both together a case each.
    `mutates` names the arguments that the function changes. They are restored before each call.
    docs/suites.md describes the other settings.
    """
    caller = sys._getframe(1)
    file, line = Path(caller.f_code.co_filename), caller.f_lineno
    if isinstance(stress, bool):
        kinds: tuple[str, ...] = STRESSES if stress else ()
    else:
        kinds = _listed("stress", stress)
    if unknown := set(kinds) - set(STRESSES):
        raise ValueError(f"unknown stress {min(unknown)!r}: choose from {', '.join(STRESSES)}")
    timed_passes = () if passes is None else _listed("passes", passes)
    if unknown := set(timed_passes) - set(PASSES):
        raise ValueError(f"unknown pass {min(unknown)!r}: choose from {', '.join(PASSES)}")
    if not isinstance(work, Mapping | None):
        raise ValueError(f'work must be a dict such as {{"tokens": 4096}}, not {work!r}')

    def define(function: F) -> F:
        definition = Definition(
            file=file,
            line=line,
            function=function,
            name=name or function.__name__,
            version=None if version is None else str(version),
            params={k: _listed(f"params[{k!r}]", v) for k, v in (params or {}).items()},
            backends=_listed("backends", backends),
            inputs=inputs,
            reference=reference,
            rtol=rtol,
            atol=atol,
            dtype=dtype,
            stress=kinds,
            bytes=bytes,
            flops=flops,
            work=work or {},
            passes=timed_passes,
            mutates=mutates if isinstance(mutates, bool) else _positions(function, mutates),
            reset=reset,
        )
        DEFINED.append(definition)
        return function

    return define


def _listed(setting: str, values: Iterable[Any]) -> tuple[Any, ...]:
    if isinstance(values, Iterable) and not isinstance(values, str) and (listed := tuple(values)):
        return listed
    raise ValueError(f"{setting} must be a list of one or more values, not {values!r}")


def _positions(function: Function, names: Sequence[str]) -> tuple[int, ...]:
    arguments = list(inspect.signature(function).parameters)
    if unknown := [name for name in _listed("mutates", names) if name not in arguments]:
        raise ValueError(
            f"mutates names {unknown[0]!r}, but the arguments are {', '.join(arguments)}"
        )
    return tuple(map(arguments.index, names))


def _with_params(
    function: Function, params: Mapping[str, Any], fill_kwargs: bool = False
) -> Function:
    try:
        arguments = inspect.signature(function).parameters
    except ValueError:  # Many compiled functions publish no signature.
        return function
    takes_all = fill_kwargs and any(a.kind is a.VAR_KEYWORD for a in arguments.values())
    named = {k: v for k, v in params.items() if takes_all or k in arguments}
    return partial(function, **named) if named else function
