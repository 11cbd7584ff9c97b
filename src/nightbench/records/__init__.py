"""Frozen records that cross stage boundaries. Standard library only: the harness imports them."""

import re

# Of a home folder and its JSON files, which warehouse/upgrade converts. The result file has a
# version of its own.
FORMAT_VERSION = 3
FULL_SHA = re.compile("[0-9a-f]{40}|[0-9a-f]{64}")  # SHA-1 or SHA-256

# A spreadsheet runs a cell that starts so, unless it has one more apostrophe in front.
FORMULA = r"^'*[=+\-@\t\r]"


class NightbenchError(Exception):
    """Bad input, or something that could not run. The message is meant for the user."""


class PermanentError(NightbenchError):
    """Trying again would give the same error, so an Airflow task does not."""
