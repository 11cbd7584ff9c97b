"""Keeps a job within the time of its portion, and notes what each case costs."""

import time
from dataclasses import replace

from nightbench.records.plans import Portion
from nightbench.records.results import SECONDS, WHOLE_SUITE, Result


class Allowance:
    """Its time starts with the first case. A case that has begun is always finished."""

    def __init__(self, portion: Portion) -> None:
        self._portion = portion
        self._begun: set[str] = set()
        self._spent_s = 0.0
        self._since: float | None = None
        self.has_refused = False

    def admits(self, case: str) -> bool:
        """Ask as each case is about to begin."""
        self._since = self._since or time.monotonic()
        owed, seconds = self._portion.owed, self._portion.seconds
        is_paid = owed is None or (
            bool(self._begun) if owed == WHOLE_SUITE else owed in self._begun
        )
        if is_paid and seconds is not None and self._spent_s >= seconds and case not in self._begun:
            self.has_refused = True
            return False
        self._begun.add(case)
        return True

    def charged(self, result: Result) -> Result:
        """With the time since the last result."""
        now = time.monotonic()
        seconds, self._since = now - (self._since or now), now
        self._spent_s += seconds
        return replace(result, details={**result.details, SECONDS: round(seconds, 3)})
