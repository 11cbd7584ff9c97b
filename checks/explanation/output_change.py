"""Whether a call's output differs between two commits, where no reference says which is right."""

from collections.abc import Sequence

import numpy as np

from nightbench.records.explanations import OutputPart

Output = Sequence[OutputPart]


def output_change(before: Sequence[Output], after: Sequence[Output]) -> str:
    """Each commit gives the outputs of several processes. "" unless those agree among themselves.

    So an output that holds a time, or numbers that no seed fixes, is never called changed.
    """
    for side in (before, after):
        if len(side) < 2 or not all(side) or any(_difference(side[0], each) for each in side):
            return ""
    return _difference(before[0], after[0])


def _difference(old: Output, new: Output) -> str:
    if len(old) != len(new):
        return f"it has {len(new)} parts, and had {len(old)}"
    for n, (a, b) in enumerate(zip(old, new, strict=True), 1):
        subject = "it" if len(old) == 1 else f"part {n} of {len(old)}"
        if a.description != b.description:
            return f"{subject} is {b.description}, and was {a.description}"
        if a.digest != b.digest:
            return f"{subject} differs after {b.description}"
        ours, theirs = np.array(a.values), np.array(b.values)
        finite = np.isfinite(ours)
        if (finite != np.isfinite(theirs)).any():
            return f"{subject} has NaN or infinite values in other places"
        largest, gap = (
            np.abs(v).max(initial=0) for v in (ours[finite], ours[finite] - theirs[finite])
        )
        if gap > a.rounding * largest:
            return f"{subject} differs by up to {gap:.3g}, in values of up to {largest:.3g}"
    return ""
