"""What all statements share: when one is made, and how it names a time or a line."""

from nightbench.records.explanations import Cause, SourceLine, Statement
from nightbench.records.quantities import quantity

# A difference is stated if it is the least share of the change, and is its main part from the most.
LEAST_SHARE, MOST_SHARE = 0.1, 0.5
MAX_CAUSES = 3


def stated(cause: Cause, text: str, amount: float | None, line: SourceLine | None) -> Statement:
    """`line` is the one that the text names. Only one in the repository is recorded."""
    if line and line.frame.own:
        return Statement(
            cause=cause, text=text, amount=amount, path=line.frame.file, line=line.line
        )
    return Statement(cause=cause, text=text, amount=amount)


def place(line: SourceLine) -> str:
    return f"{line.frame.file}:{line.line}"


def duration(time_us: float) -> str:
    return quantity(float(f"{time_us:.3g}"), "us")
