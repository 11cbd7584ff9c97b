"""`nightbench.record`. A program imports this, so it imports next to nothing itself."""

import os
from typing import SupportsFloat

from nightbench.records.programs import RECORD_VARIABLE


def record(
    name: str, value: SupportsFloat, unit: str = "value", bigger_is_better: bool | None = None
) -> None:
    """Track a number of a `program` suite. Outside nightbench, this does nothing."""
    if path := os.environ.get(RECORD_VARIABLE):
        import json

        line = json.dumps([str(name), float(value), str(unit), bigger_is_better]) + "\n"
        with open(path, "ab", buffering=0) as file:  # noqa: PTH123
            file.write(line.encode())
