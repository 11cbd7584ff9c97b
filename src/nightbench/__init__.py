"""A nightly regression tracker for GPU code."""

__version__ = "0.1.0"
