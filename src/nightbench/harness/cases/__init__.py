"""Cases that are written with nightbench's own `@case`, and the built-in suite.

The `supervisor` plans the cells, and hands them one at a time to a `child` for each backend.
"""
