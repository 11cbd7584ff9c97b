"""The two names of a script's case.

The recorded name holds all that is known of the call, so the harness can tell it without knowing
the other calls. People see a name that holds only what tells the case from its neighbours.
"""

import re
from collections.abc import Sequence
from fnmatch import fnmatchcase
from functools import lru_cache
from typing import NamedTuple

from nightbench.records.testing import holders_of

# The key of a result's `details` that lists the script's own names in the callable's text.
VARIABLES = "variables"
WORD = re.compile(r"\d[\w.+-]*|\w+")

_RECORDED = re.compile(r"(.*?)(?:: (.*?))??(?:\[(\w+'*=.*)\])?(?: #(\d+))?", re.DOTALL)
_SHORT = re.compile(r"([^\[]*?)(?:\[(.*?)\]?)?(?: #(\d+))?", re.DOTALL)
_BENCHMARK = re.compile(r"^bench(mark)?s?[_-]|[_-]bench(mark)?s?$")


class Parts(NamedTuple):
    """Of a recorded name, such as `speed: norm(x)[n=4096] #2`."""

    title: str  # the script, a label, or the name of a plot
    text: str  # the callable, unless the title stands for it
    params: dict[str, str]
    number: int  # 2 for the second call that has this name


def parts_of(recorded: str) -> Parts:
    found = _RECORDED.fullmatch(recorded)
    assert found
    title, text, listed, count = found.groups("")
    pairs = (each.partition("=") for each in re.split(r",(?=\w+'*=)", listed) if each)
    return Parts(title, text, {key: value for key, _, value in pairs}, int(count or 1))


def short_title(title: str) -> str:
    return _BENCHMARK.sub("", title) or title


def ways_to_say(text: str) -> tuple[str, str, str]:
    """For a callable's text, the shortest first: `gelu`, `mylib.gelu` and `mylib.gelu(x)`."""
    if not (found := re.match(r"([\w.]+)(\[[^\]]*\])?\(", text)):
        return text, text, text
    return found[1].rpartition(".")[2], found[1], text


def matches(name: str, patterns: Sequence[str]) -> bool:
    """Whether a case filter selects the name. An empty filter selects every name."""
    return not patterns or name in patterns or any(fnmatchcase(name, p) for p in patterns)


def selects(patterns: Sequence[str], recorded: str) -> bool:
    """Whether a case filter selects it by either of its names.

    A short name selects each case that has all of its values, so `norm[forward]` selects many.
    So does the folder, file, class or function of a name that pytest has given.
    """
    if matches(recorded, patterns):
        return True
    if "::" in recorded and any(each in patterns for each in holders_of(recorded)):
        return True
    title, text, params, number = parts_of(recorded)
    if not (text or params):
        return False
    title = short_title(title)
    known = {*ways_to_say(text), *params.values()}
    known |= {f"{key}={value}" for key, value in params.items()}

    def has(item: str) -> bool:
        key, is_keyed, value = item.partition("=")
        # The script may call the parameter something else by now.
        item = value if is_keyed and key.isidentifier() and key not in params else item
        is_pattern = "*" in item or "?" in item
        return item in known or (is_pattern and any(fnmatchcase(each, item) for each in known))

    return any(
        fnmatchcase(title, its_title) and its_number in ("", str(number)) and all(map(has, items))
        for its_title, items, its_number in map(_short_parts, patterns)
    )


@lru_cache(maxsize=2**16)
def _short_parts(pattern: str) -> tuple[str, list[str], str]:
    found = _SHORT.fullmatch(pattern)
    assert found
    title, listed, count = found.groups("")
    items, depth = [""], 0
    for character in listed:  # A callable's text may hold commas.
        depth += (character in "([{") - (character in ")]}")
        if character == "," and not depth:
            items.append("")
        else:
            items[-1] += character
    return title, list(filter(None, items)), count
