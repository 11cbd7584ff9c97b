"""Names for Python functions that are the same at every commit and in every folder."""

import functools
import os
import sys
from pathlib import Path
from types import CodeType

from nightbench.records.explanations import Frame
from nightbench.records.fingerprints import digest
from nightbench.records.job import TREE_VARIABLE

_HARNESS = str(Path(__file__).parents[1])


def frame_of(code: CodeType) -> Frame | None:
    """None for the harness's own code."""
    return named(code.co_filename, code.co_qualname)  # Code from two files may compare equal.


@functools.cache
def named(filename: str, name: str) -> Frame | None:
    if filename.startswith(_HARNESS):
        return None
    file, function = Path(filename), name.replace(".<locals>", "")
    trees = [value for name, value in os.environ.items() if name.startswith(TREE_VARIABLE)]
    for own, folders in ((True, trees), (False, sorted(sys.path, key=len, reverse=True))):
        for folder in filter(file.is_relative_to, filter(None, folders)):
            return Frame(function=function, file=str(file.relative_to(folder)), own=own)
    return Frame(function=function, file=file.name)


def bytecode(code: CodeType) -> str:
    """A digest, which neither its name, its place nor a comment changes."""
    return digest([(code.co_code, code.co_names, list(map(_constant, code.co_consts)))])


def _constant(value: object) -> object:
    """The `repr` of code has its address, and that of a set depends on the process's hash seed."""
    if isinstance(value, CodeType):
        return bytecode(value)
    return digest(value) if isinstance(value, frozenset) else value
