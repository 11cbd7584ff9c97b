"""The plain values in an object or a callable: those that are fit to be part of a case's name."""

import argparse
import ast
import dataclasses
import enum
import functools
import linecache
import numbers
import re
from collections.abc import Iterator, Mapping
from types import BuiltinFunctionType, CodeType, FunctionType, MethodType, SimpleNamespace
from typing import Any

import numpy as np

from nightbench.records.params import Param, as_param
from nightbench.records.private import is_secret

MAX_DEPTH, MAX_TEXT, MAX_ITEMS = 3, 60, 8
# A float with more digits than this was probably computed, perhaps from an earlier time.
MAX_DIGITS = 4
# Names for how a script times and reports, and not for what it times.
NOT_THE_CASE = re.compile(
    r"_.*|self|cls|idx|index|device|(x|y|metric)_?(name|label|unit)s?|units?"
    r"|(.*_)?(reps?|repeats?|warmups?|iters|iterations|trials|quantiles|percentiles|return_mode"
    r"|min_run_time|verbose|quiet|debug|overwrite|path|dir|file|filename|timestamp|pid"
    r"|results?|times|timings|ms|us)|(save|print|show|plot|warmup)(_.*)?",
    re.IGNORECASE,
)


@dataclasses.dataclass(frozen=True)
class Array:
    shape: tuple[int, ...]
    dtype: str


Value = Param | Array
Values = Iterator[tuple[str, Value]]


def plain_values(key: str, value: Any, depth: int = 0) -> Values:
    """A record or a dict gives its fields. A list gives nothing, since it usually is a sweep."""
    if NOT_THE_CASE.fullmatch(key) or is_secret(key, value) or value is None or depth > MAX_DEPTH:
        return
    if (fields := _fields(value)) is not None:
        for name, each in fields.items():
            yield from plain_values(name, each, depth + 1) if isinstance(name, str) else ()
    elif isinstance(value, tuple) and len(value) <= MAX_ITEMS:
        items = [dict(plain_values(key, each, depth + 1)).get(key) for each in value]
        kept: list[Param] = [v for v in items if v is not None and not isinstance(v, Array)]
        if kept:
            yield key, kept
    elif (plain := _plain(value)) is not None:
        yield key, plain


def read_by(call: Any, depth: int = 0) -> Iterator[tuple[str, Any]]:
    """The objects that a callable holds or refers to, each with its name there."""
    if isinstance(call, functools.partial):
        yield from ((f"arg{n}", each) for n, each in enumerate(call.args))
        yield from call.keywords.items()
        call = call.func
    if isinstance(call, MethodType):
        yield from used("self", call.__self__, call.__func__.__code__.co_names, depth)
    elif is_local_function(call):
        code, names = call.__code__, _names(call.__code__)
        given = {name: call.__globals__[name] for name in names if name in call.__globals__}
        arguments = reversed(code.co_varnames[: code.co_argcount])
        given |= zip(arguments, reversed(call.__defaults__ or ()), strict=False)
        given |= call.__kwdefaults__ or {}
        for name, cell in zip(code.co_freevars, call.__closure__ or (), strict=True):
            try:
                given[name] = cell.cell_contents
            except ValueError:  # It is assigned in a branch that was not taken.
                continue
        for name, each in given.items():
            yield from used(name, each, names, depth)


def used(name: str, value: Any, attributes: tuple[str, ...], depth: int = 0) -> Iterator[Any]:
    """An object under its name, and what code that mentions these attributes reaches through it."""
    if depth > MAX_DEPTH:
        return
    fields = _fields(value)
    if isinstance(value, list | tuple) and any(map(_is_array, value)):
        fields = {f"{name}{n}": each for n, each in enumerate(value[:MAX_ITEMS])}
    elif not isinstance(value, Mapping) and type(value).__module__ != "builtins":
        held = fields or getattr(value, "__dict__", {})
        if not isinstance(value, type):
            fields = {key: held[key] for key in attributes if key in held}
        yield name, value
    else:
        yield name, value
    for key, each in (fields or {}).items():
        yield from used(key, each, attributes, depth + 1) if isinstance(key, str) else ()
    if isinstance(value, functools.partial) or is_local_function(value):
        yield from read_by(value, depth + 1)


def is_local_function(value: Any) -> bool:
    """A library's own functions are not looked into, since they differ between commits."""
    is_function = isinstance(value, FunctionType)
    return is_function and ("<" in value.__qualname__ or value.__module__ == "__main__")


def callable_text(call: Any) -> str:
    """The body of a lambda, and the name of anything else."""
    while isinstance(call, functools.partial):
        call = call.func
    if isinstance(call, FunctionType) and call.__name__ == "<lambda>":
        return _lambda_body(call.__code__)
    named = isinstance(call, type | FunctionType | MethodType | BuiltinFunctionType)
    return str(call.__name__ if named else getattr(call, "__name__", type(call).__name__))


@functools.cache
def parsed(file: str) -> ast.Module:
    return ast.parse("".join(linecache.getlines(file)))


def _lambda_body(code: CodeType) -> str:
    """Of several lambdas, it is the innermost whose body holds all of the code's instructions."""
    spans = [span for span in code.co_positions() if span[2] is not None and span[2] != span[3]]
    bodies = [
        node.body
        for node in ast.walk(parsed(code.co_filename))
        if isinstance(node, ast.Lambda) and node.lineno == code.co_firstlineno
    ]
    exact = [b for b in bodies if (b.lineno, b.end_lineno, b.col_offset, b.end_col_offset) in spans]
    return ast.unparse((exact or bodies)[0]) if bodies else "lambda"


def _names(code: CodeType) -> tuple[str, ...]:
    inner = (name for each in code.co_consts if isinstance(each, CodeType) for name in _names(each))
    return (*code.co_names, *inner)


def _fields(value: Any) -> Mapping[Any, Any] | None:
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return {each.name: getattr(value, each.name, None) for each in dataclasses.fields(value)}
    if isinstance(value, argparse.Namespace | SimpleNamespace):
        return vars(value)
    if isinstance(value, tuple) and hasattr(value, "_fields"):
        return dict(zip(value._fields, value, strict=True))
    return value if isinstance(value, dict) else None


def _is_array(value: Any) -> bool:
    return hasattr(type(value), "shape") and hasattr(type(value), "dtype")


def _plain(value: Any) -> Value:
    if isinstance(value, enum.Enum):
        return value.name
    if isinstance(value, numbers.Integral):
        return as_param(value)
    if isinstance(value, float):
        return as_param(value) if float(f"{value:.{MAX_DIGITS}g}") == value else None
    if isinstance(value, str):
        fit = len(value) <= MAX_TEXT and value.isprintable() and not value.startswith("/")
        return value if value and fit and as_param(value) == value else None
    if isinstance(value, np.dtype) or type(value).__name__ in ("dtype", "memory_format", "layout"):
        return str(value).rpartition(".")[2]
    if _is_array(value):
        shape = tuple(each for each in value.shape if isinstance(each, int))
        return Array(shape, str(value.dtype).rpartition(".")[2])
    return value.__name__ if isinstance(value, type) else None
