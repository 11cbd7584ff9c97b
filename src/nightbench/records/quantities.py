"""Numbers with their units, as text."""

import re

# The units of a time or a rate, which come from a clock and so have noise.
SPEED = re.compile(r"us|.*(/|per.)\s*s(ec|econd)?|.*(flops|[fqrb]ps|hz)", re.IGNORECASE)
SCALES = {
    "us": ((1e6, "s"), (1e3, "ms"), (1, "µs"), (1e-3, "ns")),
    "bytes": ((2**30, "GiB"), (2**20, "MiB"), (2**10, "KiB"), (1, "B")),
}


def number(value: float, digits: int = 4) -> str:
    return f"{value:,.0f}" if 10 ** (digits - 1) <= abs(value) < 1e12 else f"{value:.{digits}g}"


def quantity(value: float | None, unit: str) -> str:
    if value is None:
        return ""
    steps = SCALES.get(unit, ((1, unit),))
    size, name = next((step for step in steps if abs(value) >= step[0]), steps[-1])
    return f"{number(value / size)} {name}".strip()
