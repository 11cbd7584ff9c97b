"""One cell of a report's table: a time with its spread, or a word that says why there is none."""

import re
from dataclasses import replace

from nightbench.records.results import Result, Status
from nightbench.warehouse.importers.tenferro.lines import Line
from nightbench.warehouse.importers.tenferro.terms import OUTCOMES, timed, untimed

NUMBER = r"\d+(?:\.\d+)?"
# Always with a point, which tells it from a number that ends a pattern's label.
TIME = r"\d+\.\d+"
WORDS = "|".join(word.replace("_", " ") for word in [*OUTCOMES, "failed", "panic", "n/a"])
CELL = (
    rf"{TIME}(?: ± {NUMBER}| \({NUMBER}(?: / {NUMBER})?\))?"
    rf"|(?i:{WORDS})(?: \([^()]*\))?|ok \(missing median\)|-"
)


def is_cut(row: Line) -> bool:
    """Times have three decimals. Fewer, or half a word, at the very end mean a truncated file."""
    is_whole = re.search(rf" (?:{CELL})$", row.text) and not re.search(r" \d+\.\d\d?$", row.text)
    return row.may_be_cut and (not is_whole or bool(re.search(r" \d+$", row.text)))


def cell_result(blank: Result, text: str, unit: str) -> Result:
    if not re.fullmatch(CELL, text) or text.lower() == "n/a":
        return replace(blank, status=Status.ERROR, reason=f"invalid value: {text or 'empty'}")
    if text[0].isdigit():
        median, *spread = map(float, re.findall(NUMBER, text))
        iqr = spread[1] - spread[0] if len(spread) == 2 else next(iter(spread), None)
        return timed(blank, median, iqr, unit)
    word, _, reason = text.removesuffix(")").partition(" (")
    if word == "ok":
        return timed(blank, None, None)
    word = word.lower().replace(" ", "_")
    return untimed(blank, "verification_failed" if word == "failed" else word, reason)
