"""A nightly regression tracker for GPU code."""

from nightbench.harness.case import case

__all__ = ["case"]
__version__ = "0.1.0"
