"""Keeps a job within the time of its portion, and notes what each case costs."""

import time
from collections.abc import Callable
from dataclasses import replace

from nightbench.records.plans import Portion
from nightbench.records.results import SECONDS, WHOLE_SUITE, Result


class Allowance:
    """Its time starts with the first case. A case that has begun is always finished."""

    def __init__(self, portion: Portion, now: Callable[[], float] = time.monotonic) -> None:
        self._portion, self._now = portion, now
        self._begun: set[str] = set()
        self._spent_s = 0.0
        self._since: float | None = None
        self.has_refused = False

    def admits(self, case: str) -> bool:
        """Ask as each case is about to begin."""
        self._since = self._since or self._now()
        if self._portion.only_lists or (case not in self._begun and self._is_spent):
            self.has_refused = True
            return False
        self._begun.add(case)
        return True

    @property
    def _is_spent(self) -> bool:
        portion, begun = self._portion, self._begun
        if portion.seconds is None or self._spent_s < portion.seconds:
            return False
        if portion.owed == WHOLE_SUITE:
            return not begun.issubset(portion.names)
        return portion.owed in begun if portion.owed else bool(begun)

    def charged(self, result: Result) -> Result:
        """With the time since the last result, unless it has a duration of its own."""
        now = self._now()
        seconds, self._since = now - (self._since or now), now
        self._spent_s += seconds
        if result.duration_us is not None:
            return result
        return replace(result, details={**result.details, SECONDS: round(seconds, 3)})
