"""A case's parameters, as values that JSON can hold."""

import ast
import math
import numbers
import re
from collections import Counter
from collections.abc import Iterable, Mapping
from contextlib import suppress
from itertools import zip_longest

from nightbench.records.private import HIDDEN, is_secret, public, without_secrets

# Their key in a result's `details`.
PARAMS = "params"
MAX_TEXT, MAX_ITEMS = 200, 16
# As in the default repr of a Python object. A bare 0xFF may be a real parameter, and stays.
ADDRESS = re.compile(r" at 0x[0-9a-fA-F]+")

Param = bool | int | float | str | list["Param"] | None


def as_param(value: object) -> Param:
    """A class or a function goes by its name, and any other object by its text."""
    if value is None or isinstance(value, bool):
        return value
    if isinstance(value, numbers.Integral) and abs(int(value)) < 2**63:
        return int(value)
    if isinstance(value, float) and math.isfinite(value):
        return float(value)
    if isinstance(value, tuple | list) and len(value) <= MAX_ITEMS:
        return [as_param(each) for each in value]
    return public(ADDRESS.sub("", str(getattr(value, "__name__", value))))[:MAX_TEXT]


def as_params(params: Mapping[str, object]) -> dict[str, Param]:
    return {key: HIDDEN if is_secret(key, v) else as_param(v) for key, v in params.items()}


def param_text(value: Param) -> str:
    """As it stands in the name of a script's case."""
    if not isinstance(value, list):
        return str(value)
    return ("x" if all(type(each) is int for each in value) else " ").join(map(param_text, value))


def parsed_param(text: str) -> Param:
    """The value that a text such as "1024" or "'relu'" stands for."""
    with suppress(ValueError, SyntaxError, TypeError, RecursionError):
        if len(text) <= MAX_TEXT:
            return as_param(ast.literal_eval(text))
    return as_param(text)


def without_addresses(
    names: Iterable[str], params: Iterable[Mapping[str, object]] = ()
) -> list[str]:
    """Remove memory addresses, secrets and temporary paths. Names that collide are numbered.

    `params` are those that each name was made from.
    """
    seen: Counter[str] = Counter()
    stable: dict[str, str] = {}
    given = list(names)
    for name, its_params in dict(zip_longest(given, params)).items():
        bare = public(without_secrets(ADDRESS.sub("", name), its_params))
        seen[bare] += 1
        stable[name] = numbered(bare, seen[bare])
    return [stable[name] for name in given]


def numbered(name: str, count: int) -> str:
    """For the `count`th case that has this name."""
    return name if count == 1 else f"{name} #{count}"


def with_params(title: str, params: Mapping[str, object]) -> str:
    """A case's name, from which SQL reads the parameters back."""
    listed = ",".join(f"{key}={value}" for key, value in params.items())
    return f"{title}[{listed}]" if listed else title


def params_details(params: Mapping[str, object]) -> dict[str, object]:
    """For a result's `details`."""
    return {PARAMS: as_params(params)} if params else {}
