"""Seeded worlds that know their own truth, in which the real policy plays night after night.

`world` makes them, `machine` measures in them, `nights` drives nightbench through them, and
`rules` checks what it did. benchmarks/worlds.py plays many more than the tests do.
"""
