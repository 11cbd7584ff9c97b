"""A nightly regression tracker for GPU code."""

from typing import Any

from nightbench.harness.cases.case import case
from nightbench.harness.programs.recording import record

__all__ = ["case", "cast", "record"]
__version__ = "0.3.0.dev0"


def cast(values: Any, dtype: str) -> Any:
    """A NumPy array as `dtype`, which may also be "bfloat16", for a case's inputs."""
    from nightbench.harness.values import dtypes  # NumPy is too slow to import for `--help`

    return dtypes.cast(values, dtype)
