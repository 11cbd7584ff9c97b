"""Names for the callables that a script times.

A name comes from the call itself, and never from which other calls ran. So of a frame's variables
only the arguments and the loop variables count: any other may be left from an earlier call.
"""

import ast
import hashlib
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from types import FrameType, ModuleType
from typing import Any

from nightbench.harness.existing.values import (
    Array,
    Value,
    callable_text,
    is_local_function,
    parsed,
    plain_values,
)
from nightbench.records.params import Param, param_text
from nightbench.records.private import public

MAX_TITLE, MAX_NAME = 70, 400
_COMPREHENSIONS = (ast.ListComp, ast.SetComp, ast.DictComp, ast.GeneratorExp)


def stack(frame: FrameType | None) -> list[FrameType]:
    """The outermost first."""
    frames = []
    while frame:
        frames.append(frame)
        frame = frame.f_back
    return frames[::-1]


def script_path() -> Path:
    return Path(getattr(sys.modules["__main__"], "__file__", None) or "script").resolve()


def own_test(benchmarks: Path) -> Callable[[FrameType], bool]:
    """The script's own frames are those of the benchmarks, and of the files beside the script."""
    folder, pinned = script_path().parent, benchmarks.resolve()

    def is_own(frame: FrameType) -> bool:
        file = Path(frame.f_code.co_filename).resolve()
        return file.suffix == ".py" and (file.parent == folder or file.is_relative_to(pinned))

    return is_own


def params_of(frames: Sequence[FrameType], read: Iterable[tuple[str, Any]]) -> dict[str, Param]:
    """The values in the script's frames, and then whatever the callable has `read` beyond them."""
    params: dict[str, Param] = {}
    arrays: list[tuple[str, Array]] = []

    def take(values: Iterable[tuple[str, Value]], is_looped_over: bool = False) -> None:
        for key, value in values:
            if isinstance(value, Array):
                arrays.append((key, value))
            elif is_looped_over and key not in params:
                params[key] = value
            else:
                _add(params, key, value)

    for frame in frames:
        variables, code, around = frame.f_locals, frame.f_code, list(_around(frame))
        arguments = code.co_varnames[: _argument_count(frame)]
        swept = {name for node in around for name in _swept(node)}
        for name in (each for each in arguments if each in variables and each not in swept):
            take(plain_values(name, variables[name]))
        for name in (each for node in around for each in _loop_variables(node)):
            if name in variables:
                take(_described(name, variables[name]), is_looped_over=True)
        take(("with", text) for node in around for text in _contexts(node))
    for name, value in read:
        take(_described(name, value, with_fields=False))
    for key, array in arrays:
        _add(params, key, _news(array, params))
    return params


def case_name(title: str, params: Mapping[str, Param]) -> str:
    values = public(",".join(f"{key}={param_text(value)}" for key, value in params.items()))
    return _shortened(public(title), 2 * MAX_TITLE) + (
        f"[{_shortened(values, MAX_NAME)}]" if values else ""
    )


def title_of(text: str) -> str:
    return _shortened(public(" ".join(text.split())), MAX_TITLE)


def variables_of(read: Iterable[tuple[str, Any]]) -> list[str]:
    """The names that a callable uses, but for those of a library's modules and functions."""

    def is_a_librarys(name: str, value: Any) -> bool:
        is_named_so = getattr(value, "__name__", None) == name and not is_local_function(value)
        return isinstance(value, ModuleType) or (callable(value) and is_named_so)

    own = [name for name, value in read if not is_a_librarys(name, value)]
    # A tuple of arrays appears only as its items, which are `inputs0` and `inputs1`.
    return sorted({*own, *(name.rstrip("0123456789") for name in own)})


def _add(params: dict[str, Param], key: str, value: Param) -> None:
    """A value that is handed from one frame to the next is named once."""
    alike = (v for k, v in params.items() if ("_" + k.rstrip("'")).endswith(f"_{key}"))
    if value is None or any(each == value for each in alike):
        return
    while key in params:
        key += "'"
    params[key] = value


def _described(name: str, value: Any, with_fields: bool = True) -> Iterator[tuple[str, Value]]:
    if callable(value) and not isinstance(value, ModuleType):
        text = callable_text(value)
        if name not in (text, "self"):
            yield name, title_of(text)
    else:
        yield from (pair for pair in plain_values(name, value) if with_fields or pair[0] == name)


def _news(array: Array, params: Mapping[str, Param]) -> str | None:
    """Its shape and its dtype, unless the other values already give them."""
    known = {p for v in params.values() for each in _items(v) for p in param_text(each).split()}
    shape = "x".join(map(str, array.shape))
    has_shape = shape in known or known.issuperset(map(str, array.shape))
    has_dtype = array.dtype in (*known, "float32", "int64")
    return (
        " ".join([*([] if has_shape else [shape]), *([] if has_dtype else [array.dtype])]) or None
    )


def _items(value: Param) -> list[Param]:
    return value if isinstance(value, list) else [value]


def _shortened(text: str, most: int) -> str:
    digest = hashlib.sha256(text.encode(errors="replace")).hexdigest()[:8]
    return text if len(text) <= most else f"{text[: most - 9]}~{digest}"


def _argument_count(frame: FrameType) -> int:
    """With *args and **kwargs."""
    code = frame.f_code
    return code.co_argcount + code.co_kwonlyargcount + (code.co_flags & 0b1100).bit_count()


def _around(frame: FrameType) -> Iterator[ast.AST]:
    """The statements and expressions that hold the frame's line, the outermost first."""
    for node in ast.walk(parsed(frame.f_code.co_filename)):
        if isinstance(node, ast.stmt | ast.expr) and (
            node.lineno <= frame.f_lineno <= (node.end_lineno or 0)
        ):
            yield node


def _loops(node: ast.AST) -> Sequence[ast.For | ast.comprehension]:
    if isinstance(node, _COMPREHENSIONS):
        return node.generators
    return [node] if isinstance(node, ast.For) else []


def _loop_variables(node: ast.AST) -> Iterator[str]:
    if isinstance(node, ast.While):
        yield from _names_in(node.test)
    for loop in _loops(node):
        counts = ast.unparse(loop.iter).startswith("enumerate(")
        yield from _names_in(loop.target)[1 if counts else 0 :]


def _swept(node: ast.AST) -> Iterator[str]:
    return (name for loop in _loops(node) for name in _names_in(loop.iter))


def _contexts(node: ast.AST) -> Iterator[str]:
    """Such as torch.no_grad(). One that is given a name is a file or a profiler."""
    for item in node.items if isinstance(node, ast.With) else ():
        if not item.optional_vars:
            yield title_of(ast.unparse(item.context_expr))


def _names_in(node: ast.AST) -> list[str]:
    names = [each for each in ast.walk(node) if isinstance(each, ast.Name)]
    return [each.id for each in sorted(names, key=lambda each: (each.lineno, each.col_offset))]
