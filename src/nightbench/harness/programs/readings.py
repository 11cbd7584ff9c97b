"""The numbers that a program gives itself: in its output, to TensorBoard, or through `record`."""

import json
import math
import re
import statistics
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from nightbench.harness.programs import tensorboard
from nightbench.records.programs import OWN_CASES, Reading
from nightbench.records.quantities import SPEED
from nightbench.records.results import Result, Status

TAKES: dict[str, Callable[[Sequence[float]], float]] = {
    "median": statistics.median,
    "mean": statistics.fmean,
    "first": lambda values: values[0],
    "last": lambda values: values[-1],
    "min": min,
    "max": max,
}
TIME = re.compile(r"[nuµμm]?s(ec(onds?)?)?(/.*)?")
COLOUR = re.compile(r"\x1b\[[0-9;?]*[A-Za-z]")
THOUSANDS = re.compile(r"[-+]?\d{1,3}(,\d{3})+(\.\d*)?")


def plain(output: bytes) -> str:
    """Without colours, and with a line for each state of a progress bar."""
    return COLOUR.sub("", output.decode(errors="replace")).replace("\r\n", "\n").replace("\r", "\n")


def in_output(reading: Reading, output: str) -> list[str]:
    assert reading.pattern
    return [found[1] for found in re.finditer(reading.pattern, output, re.MULTILINE) if found[1]]


def results(
    readings: Sequence[Reading], output: str, record_file: Path, since: float
) -> Iterator[Result]:
    """Only the event files count that were written `since` this time.time()."""
    files = Path.cwd().rglob("*tfevents*") if any(each.tensorboard for each in readings) else ()
    new = sorted((file.stat().st_mtime, file) for file in files if file.is_file())
    scalars = tensorboard.scalars(file for written, file in new if written >= since)
    for each in readings:
        if each.tensorboard:
            yield _result(each, scalars.get(each.tensorboard, ()), "no event file has that tag")
        else:
            yield _of_texts(each, in_output(each, output))
    taken = {*OWN_CASES, *(each.name for each in readings)}
    for each, values in recorded(record_file).items():
        yield _result(
            replace(each, name=each.name + " (recorded)" * (each.name in taken)), values, ""
        )


def recorded(file: Path) -> dict[Reading, list[float]]:
    values = defaultdict(list)
    with suppress(FileNotFoundError):
        for line in file.read_bytes().split(b"\n")[:-1]:
            name, value, unit, bigger = json.loads(line)
            values[Reading(name=name, unit=unit, bigger_is_better=bigger)].append(value)
    return values


def is_settled(reading: Reading) -> bool:
    """Whether the start of a run gives the value that the whole of it would."""
    return _take(reading) == "first" or (
        _is_speed(reading) and _take(reading) in ("median", "mean")
    )


def _is_speed(reading: Reading) -> bool:
    return bool(SPEED.fullmatch(reading.unit) or TIME.fullmatch(reading.unit))


def _take(reading: Reading) -> str:
    return reading.take or ("median" if _is_speed(reading) else "last")


def _of_texts(reading: Reading, texts: Sequence[str]) -> Result:
    values = []
    for text in map(str.strip, texts):
        try:
            values.append(float(text.replace(",", "") if THOUSANDS.fullmatch(text) else text))
        except ValueError:
            reason = f"invalid value: the pattern's group matches {text[:40]!r}, which is no number"
            return Result(case=reading.name, unit=reading.unit, status=Status.ERROR, reason=reason)
    return _result(reading, values, "the output does not match its pattern")


def _result(reading: Reading, values: Sequence[float], why_none: str) -> Result:
    def result(status: Status, reason: str = "", value: float | None = None) -> Result:
        return Result(
            case=reading.name,
            unit=reading.unit,
            bigger_is_better=reading.bigger_is_better,
            status=status,
            reason=reason,
            value=value,
        )

    if reading.counts_failures:  # A load generator may mention failures only if it had some.
        if failures := max(values, default=0):
            return result(Status.ERROR, f"crash: failed requests: there were {failures:g}")
        return result(Status.VERIFIED_ONLY)
    if not values:
        return result(Status.MISSING, why_none)
    if wrong := [each for each in values if not math.isfinite(each)]:
        return result(Status.INCORRECT, f"it is not finite: the program gave {wrong[0]}")
    return result(Status.OK, value=TAKES[_take(reading)](values))
