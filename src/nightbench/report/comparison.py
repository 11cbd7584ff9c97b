"""Two commits side by side, for a pull request."""

from collections import Counter

from nightbench.records.comparison import VERDICTS, Comparison, Row
from nightbench.report.templating import templates

# GitHub takes 65,536 characters in a comment.
MAX_ROWS = 40


def ordered(comparison: Comparison) -> list[Row]:
    def urgency(row: Row) -> tuple[int, float]:
        return VERDICTS.index(row.verdict), -abs(((row.rerun and row.rerun.ratio) or 1) - 1)

    return sorted(comparison.rows, key=urgency)


def markdown(comparison: Comparison) -> str:
    rows = ordered(comparison)
    return templates.get_template("comparison.md").render(
        comparison=comparison,
        rows=rows,
        counts=Counter(str(row.verdict) for row in rows),
        max_rows=MAX_ROWS,
    )
