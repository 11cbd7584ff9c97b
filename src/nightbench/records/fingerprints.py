"""Digests of the code that one call ran. They tell whether two commits did the same work."""

import hashlib
from collections.abc import Iterable
from dataclasses import dataclass

from nightbench.records.results import Result, storable

# The key of a result's `details` that holds it.
FINGERPRINT = "fingerprint"


@dataclass(frozen=True, kw_only=True)
class Fingerprint:
    """A part is empty where the code could not be identified, and then equals no other."""

    # Each kernel's machine code and its launches. An autotuned kernel counts as its candidates.
    gpu: str = ""
    # The bytecode and the number of calls of each Python function, and the loaded libraries.
    host: str = ""
    # What the call's autotuners chose among, and what they chose.
    candidates: str = ""
    choice: str = ""
    # The call's time with every autotuner held at its first candidate.
    held_us: float | None = None

    @classmethod
    def of(cls, result: Result) -> "Fingerprint":
        """A suite may put anything into `details`, so what does not fit is left out."""
        given = result.details.get(FINGERPRINT)
        if not isinstance(given, dict):
            return cls()
        gpu, host, candidates, choice = (
            part if isinstance(part := given.get(key), str) else ""
            for key in ("gpu", "host", "candidates", "choice")
        )
        time = given.get("held_us")
        held_us = time if isinstance(time, int | float) and storable(time) else None
        return cls(gpu=gpu, host=host, candidates=candidates, choice=choice, held_us=held_us)

    @property
    def details(self) -> dict[str, object]:
        known = {key: part for key, part in vars(self).items() if part}
        return {FINGERPRINT: known} if known else {}


def digest(parts: Iterable[object]) -> str:
    """Of the parts in any order. Each must have a `repr` that is the same in every process."""
    return hashlib.sha256(repr(sorted(map(repr, parts))).encode()).hexdigest()[:16]
