"""Runs benchmarks that were written for another tool, and measures them in place of that tool.

The `supervisor` starts the user's program. Within that program, `timers`, `pytest_plugin` or `asv`
hands each callable to the `recorder`, which measures it and reports back through `events`.
"""
