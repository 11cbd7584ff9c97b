"""Units. Every time becomes µs, so that no ratio is ever taken across two of them."""

import math
import re
import statistics
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass, replace

from nightbench.records.results import MIN_SAMPLES, Result, Status, storable
from nightbench.warehouse.parsing.directions import direction, direction_of_quantity

MICROSECONDS = {
    spelling: size
    for size, spellings in {
        1e-6: "ps picosecond",
        1e-3: "ns nsec nanosecond",
        1.0: "us μs usec μsec microsecond",
        1e3: "ms msec millisecond",
        1e6: "s sec second",
        6e7: "min minute",
        3.6e9: "h hr hour",
    }.items()
    for spelling in spellings.split()
}
ONE_CALL = {"iter", "iteration", "it", "op", "operation", "call", "run"}
# An axis's label, which names a quantity and then its unit: "Time (ms)", or "Bandwidth in GB/s".
LABEL = re.compile(r".*[(\[](?P<enclosed>[^()\[\]]+)[)\]]|.+(?: in|,|:) (?P<last>[^ ,:]+)")
# With such a word, the unit does not say which way is better.
OPPOSITE = re.compile(r"\b(saved|savings?|free|available|remaining|reduction)\b", re.IGNORECASE)


@dataclass(frozen=True)
class Unit:
    """What a value is stored as: `factor * value`, or `factor / value` for a rate of calls."""

    name: str
    bigger_is_better: bool | None = False
    factor: float = 1
    inverse: bool = False


def _singular(word: str) -> str:
    # USS and PSS are sizes of memory, not plurals of us and ps.
    return word if word in MICROSECONDS or word.endswith("ss") else word.removesuffix("s")


def parse_unit(text: str, bigger_is_better: bool | None = None) -> Unit:
    """`bigger_is_better` is what the file says, if anything, of a metric that is no time."""
    stated = bigger_is_better
    # NFKC makes the micro sign a Greek mu.
    parts = re.split(r"\s*/\s*|[\s_]per[\s_]", unicodedata.normalize("NFKC", text).strip().lower())
    top, bottom = _singular(parts[0]), _singular("/".join(parts[1:]))
    if top in MICROSECONDS and bottom in {"", *ONE_CALL}:
        return Unit("us", factor=MICROSECONDS[top])
    if top in ONE_CALL and bottom in MICROSECONDS:
        return Unit("us", factor=MICROSECONDS[bottom], inverse=True)
    if bigger_is_better is None:
        per = [_singular(part) for part in parts[1:]]
        bigger_is_better = direction(top, per, MICROSECONDS)
    if (label := LABEL.fullmatch(text.strip())) and not OPPOSITE.search(
        text
    ):  # Its unit says more than its slashes do.
        inner = parse_unit(label["enclosed"] or label["last"])
        is_bigger = inner.inverse or inner.bigger_is_better
        bigger_is_better = next((b for b in (stated, is_bigger) if b is not None), bigger_is_better)
    if bigger_is_better is None:
        bigger_is_better = direction_of_quantity(text)
    return Unit(text.strip(), bigger_is_better)


def measured(blank: Result, value: float | None, unit: Unit) -> Result:
    """`blank` with the converted value, or as an error if the value is missing or invalid."""
    blank = replace(blank, unit=unit.name, bigger_is_better=unit.bigger_is_better)
    if value is not None and (unit.name != "us" or value > 0):
        stored = unit.factor / value if unit.inverse else unit.factor * value
        if storable(stored, unit.name):
            return replace(blank, value=stored)
    reason = f"invalid value: {value}"
    return replace(blank, status=Status.ERROR, reason=reason, samples_us=(), iqr_us=None)


def repeated(blank: Result, values: Sequence[float | None], unit: Unit) -> Result:
    """`blank` with the median of the repetitions, or as an error if any of them is invalid."""
    stored = []
    for value in values:
        result = measured(blank, value, unit)
        if result.value is None:
            return result
        stored.append(result.value)
    samples = tuple(stored) if unit.name == "us" and len(stored) >= MIN_SAMPLES else ()
    return replace(result, value=statistics.median(stored), samples_us=samples)


def with_spread(result: Result, iqr: float | None, samples: Sequence[float], unit: Unit) -> Result:
    """Add the IQR and the samples to a time. Invalid ones are dropped, and the median stays."""
    if result.status != Status.OK or unit.name != "us" or unit.inverse:
        return result
    if iqr is not None and 0 <= iqr * unit.factor < math.inf:
        result = replace(result, iqr_us=iqr * unit.factor)
    times = tuple(sample * unit.factor for sample in samples)
    if len(times) >= MIN_SAMPLES and all(map(storable, times)):
        result = replace(result, samples_us=times)
    return result
