"""Telling one failure from another, so that a known one cannot hide a new one."""

import math
import re

from nightbench.records.findings import Failure, Loss

# A wrong result whose error grows by this factor is a new failure.
MUCH_WORSE = 10
# Counts, addresses, paths and quoted names vary between runs of one fault. An exit status does not.
VARYING = re.compile(r"""(?<!\S)(?<!status )\S*[\d/'"]\S*""")
# The name that an import lacks does not vary, so another name is another fault.
LACKING = re.compile(r"(?:No module named|cannot import name) '[^']+'")


def signature(reason: str) -> str:
    """What stays the same when a failure repeats, such as "crash: ValueError"."""
    cause = ": ".join(reason.partition("\n")[0].split(": ")[:2])
    return " ".join(VARYING.sub("", cause).split())


def identity(reason: str) -> tuple[str, ...]:
    """The same for two failures with one cause."""
    return signature(reason), *LACKING.findall(reason)[-1:]


def same_failure(old: Failure, new: Failure) -> bool:
    """Whether the new one has the same cause, and is not much worse."""
    if new.loss == Loss.TAINTED:  # whatever tainted it this time
        return old.loss == Loss.TAINTED
    before, after = old.error_ratio or math.nan, new.error_ratio or math.nan
    is_worse = after >= MUCH_WORSE * before and math.isfinite(before)
    return identity(old.detail) == identity(new.detail) and not is_worse
