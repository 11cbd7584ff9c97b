"""Runs a whole program as it is, and watches it at work. Its code is never called again.

The `supervisor` starts it. In each of its Pythons, `startup` hands steps and calls to a `watcher`,
which leaves `reports` in a folder. `readings` has the numbers that the program gives itself.
"""
