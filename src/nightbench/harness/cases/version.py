"""A case's version: a hash of what it does. A new version starts a new series.

It covers the function, its `@case` settings, and the functions, classes and constants of the same
file that they use. Changing what is hashed here restarts every user's series.
"""

import ast
import copy
import functools
import hashlib
from collections.abc import Iterator
from pathlib import Path

# These choose, name and describe the cells; they do not change what any one of them measures.
_LABELS = {
    "name", "version", "params", "backends", "stress", "dtype", "bytes", "flops", "work", "passes",
}  # fmt: skip
_SPELLING = {"kind", "type_comment", "ctx"}

_Function = ast.FunctionDef | ast.AsyncFunctionDef


def source_version(file: Path, line: int) -> str:
    """The version of the case whose `case(...)` call starts on `line`."""
    module = _parse(file)
    original = _statement_at(module, line)
    statement = copy.deepcopy(original)
    for call in ast.walk(statement):
        if isinstance(call, ast.Call) and call.lineno == line and not call.args:
            kept = (k for k in call.keywords if k.arg not in _LABELS)
            call.keywords = sorted(kept, key=lambda k: k.arg or "")
            call.func = ast.Constant("case")
            break
    if isinstance(statement, _Function):
        statement.name = ""
    used = _used_by(statement, [s for s in module.body if s is not original])
    text = "\n".join([_canonical(statement), *sorted(map(_canonical, used))])
    return hashlib.sha256(text.encode()).hexdigest()[:8]


@functools.cache
def _parse(file: Path) -> ast.Module:
    module = ast.parse(file.read_bytes())
    for node in ast.walk(module):
        if isinstance(node, _Function | ast.ClassDef) and ast.get_docstring(node) is not None:
            del node.body[0]
    return module


def _statement_at(module: ast.Module, line: int) -> ast.stmt:
    def spans(statement: ast.stmt) -> bool:
        first = min(n.lineno for n in [statement, *getattr(statement, "decorator_list", [])])
        return first <= line <= (statement.end_lineno or first)

    # The walk is breadth first, so the last match is the innermost.
    return [n for n in ast.walk(module) if isinstance(n, ast.stmt) and spans(n)][-1]


def _used_by(statement: ast.stmt, others: list[ast.stmt]) -> Iterator[ast.stmt]:
    """The statements that `statement` depends on by name, directly or not."""
    wanted = _free_names(statement)
    while found := [s for s in others if _defined_names(s) & wanted]:
        others = [s for s in others if s not in found]
        for used in map(_without_case_decorator, found):
            wanted |= _free_names(used)
            yield used


def _without_case_decorator(statement: ast.stmt) -> ast.stmt:
    """A case that another one calls counts as a plain function."""
    if isinstance(statement, _Function):
        statement = copy.copy(statement)
        statement.decorator_list = [
            d
            for d in statement.decorator_list
            if not ast.unparse(d).startswith(("case(", "nightbench.case("))
        ]
    return statement


def _defined_names(statement: ast.stmt) -> set[str]:
    if isinstance(statement, _Function | ast.ClassDef):
        return {statement.name}
    if isinstance(statement, ast.Assign | ast.AnnAssign | ast.AugAssign):
        return _names(statement, ast.Store)
    return set()


def _free_names(statement: ast.stmt) -> set[str]:
    arguments = {n.arg for n in ast.walk(statement) if isinstance(n, ast.arg)}
    return _names(statement, ast.Load) - _names(statement, ast.Store) - arguments


def _names(statement: ast.stmt, use: type[ast.expr_context]) -> set[str]:
    return {n.id for n in ast.walk(statement) if isinstance(n, ast.Name) and type(n.ctx) is use}


def _canonical(node: object) -> str:
    """Like `ast.dump`, but the same in every Python, which adds empty fields between releases."""
    if isinstance(node, list):
        return f"[{','.join(map(_canonical, node))}]"
    if not isinstance(node, ast.AST):
        return ascii(node)
    fields = dict(ast.iter_fields(node))
    if isinstance(node, ast.JoinedStr):  # Python 3.12 pads format specs with empty strings.
        fields["values"] = [v for v in node.values if getattr(v, "value", None) != ""]
    kept = sorted(k for k, v in fields.items() if k not in _SPELLING and v not in (None, []))
    return f"{type(node).__name__}({','.join(f'{k}={_canonical(fields[k])}' for k in kept)})"
