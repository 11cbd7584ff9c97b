"""Frozen records that cross stage boundaries. Standard library only: the harness imports them."""


class NightbenchError(Exception):
    """Bad input, or something that could not run. The message is meant for the user."""
