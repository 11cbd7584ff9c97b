"""Infers from a unit whether bigger is better. For a ratio or a score it is unknown."""

import re
from collections.abc import Collection

SIZE = r"[kmgt]?i?(b|byte|bit)|(kilo|mega|giga)byte|[urp]ss"
COST = r"[kmg]?(cycle|instruction)|[mμuk]?(j|joule|w|watt|wh)"
FAULT = (
    r"(.*[\s_-])?"
    r"(alloc|allocation|conflict|error|failure|fault|miss|misse|retrie|spill|stall|timeout)"
)
OVERHEAD = r"(.*[\s_-])?(launch|launche|sync|synchroni[sz]ation|compilation|reg|register|syscall)"
# TOPS, TFLOPS, FPS, QPS, TPS, IOPS, Gbps, kHz and their like, with no plural s.
THROUGHPUT = r"[kmgtpe](fl)?op|flop|[fqrt]p|iop|[kmgt]?i?bp|[kmg]?hz"


GOOD = r"throughput|bandwidth|speed ?up"
BAD = r"(run ?)?time|latency|duration|memory( usage)?"
# Other words may turn it round, as in "free memory" or "time saved".
QUALIFIER = r"execution|elapsed|wall|kernel|total|mean|average|avg|median|peak|gpu|cpu|p\d+"


def direction(top: str, per: Collection[str], times: Collection[str]) -> bool | None:
    """Whether bigger is better for the unit `top`/`per`, or None if that is unknown.

    `times` are the names of time units. All words are singular and in lower case.
    """

    def is_a(kind: str, *words: str) -> bool:
        return any(re.fullmatch(kind, word) for word in words)

    per_time = any(word in times or word == "day" for word in per)
    if top in times:
        # Simulated time in a day is a throughput. Milliseconds in a second may be anything.
        return True if "day" in per else None if per_time else False
    if is_a(FAULT, top):
        return False
    if is_a(COST, top):
        return None if per_time or is_a(COST, *per) else False
    if per_time or is_a(COST, *per):
        return True
    if is_a(OVERHEAD, top):
        return False
    if is_a(SIZE, top):
        return None if is_a(SIZE, *per) else False
    return True if top == "speedup" or (not per and is_a(THROUGHPUT, top)) else None


def direction_of_quantity(label: str) -> bool | None:
    """For a label whose unit is absent or says nothing, such as "Speedup (x)" or "Peak memory"."""
    text = " ".join(re.findall(r"[^\W_]+", label.lower()))
    if stated := re.search(r"\b(?:(higher|bigger|larger)|lower|smaller) is better", text):
        return bool(stated[1])
    quantity = " ".join(re.findall(r"[^\W_]+", re.split(r"[(\[]", label.lower())[0]))
    if re.search(rf"\b({GOOD})\b", quantity):
        return True
    return False if re.fullmatch(rf"(({QUALIFIER}) )*({BAD})", quantity) else None
