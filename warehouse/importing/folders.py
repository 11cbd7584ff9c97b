"""What the names of two folders say about whether their results are of one set-up."""

import re
from pathlib import Path

from nightbench.warehouse.parsing.setups import HASH

# What tells one run's folder from the next: a date, a hash, a version or a run's number.
STAMP = re.compile(
    r"20\d\d[-_.]?[01]\d[-_.]?[0-3]\d([-_T ]?\d\d([-_:.]?\d\d){1,2})?|\d\d-\d\d-20\d\d"
    r"|(?<![a-z\d])((run|night|day|week|build|job|rep|repeat|trial|v)[-_=]?\d[\d.]*"
    rf"|{HASH}|\d{{7,}}|\d+(\.\d+)+)(?![a-z\d])"
    r"|^(\d{1,3}|\d{5,})$",  # Four digits may be a GPU, such as 4090.
    re.IGNORECASE,
)
GPU = re.compile(
    r"(?<![a-z\d])((?:rtx|gtx|ada)[-_ ]?a?\d{3,4}|[345]0[5-9]0|g?[abhpv][1-38]00|a[134]0g?"
    r"|l40?s?|t4|mi\d{3}x?)(?![a-z\d])",
    re.IGNORECASE,
)


def own_parts(ours: Path, theirs: Path) -> list[str]:
    """The names in `ours` that `theirs` lacks, apart from dates, commits and runs' numbers."""
    known = set(_names(theirs))
    return [name for name in _names(ours) if name not in known]


def are_alike(one: Path, other: Path) -> bool:
    return _names(one) == _names(other)


def name_different_gpus(one: Path, other: Path) -> bool:
    first, second = (
        {re.sub(r"rtx|gtx|[-_ ]", "", each.lower()) for each in GPU.findall("/".join(parts))}
        for parts in (own_parts(one, other), own_parts(other, one))
    )
    return bool(first and second and first != second)


def _names(folder: Path) -> list[str]:
    return list(filter(None, (STAMP.sub("", name).strip("-_. ") for name in folder.parts)))
