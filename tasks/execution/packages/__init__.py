"""The packages that a commit is measured with. `environment.py` puts the other modules together.

The user's Python is never changed. What it lacks goes into layers, which are folders that come
first on its path. Only wheels are installed, so no package's code runs while it is fetched.
"""

from nightbench.records import NightbenchError


class Unavailable(NightbenchError):
    """The packages that were asked for cannot be had."""
