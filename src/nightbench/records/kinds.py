"""The kinds of finding."""

from enum import StrEnum


class Kind(StrEnum):
    """In the order in which people want to hear of them."""

    INCORRECT = "incorrect"
    ERROR = "error"
    MISSING = "missing"
    LIMIT = "limit"
    SLOWER = "slower"
    MEMORY = "memory"
    FLAKY = "flaky"
    UNSUPPORTED = "unsupported"
    PRECISION = "precision"
    ENVIRONMENT = "environment"
    FASTER = "faster"

    @property
    def is_failure(self) -> bool:
        """Whether one result can show it. The others are changes of a metric."""
        return self not in _CHANGES


_CHANGES = (Kind.SLOWER, Kind.MEMORY, Kind.PRECISION, Kind.ENVIRONMENT, Kind.FASTER)
