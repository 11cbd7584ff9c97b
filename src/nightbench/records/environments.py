"""Named environments. A suite has a name of its own in each, and so has series of its own."""

import re

# The environment of `[runtime]`, in which a suite has its plain name.
DEFAULT = "default"
# In pins, the key of an environment to measure in, in place of the suite's own.
ENVIRONMENT_PIN = "@environment"


def suite_in(suite: str, environment: str) -> str:
    """Such as "kernels@nightly"."""
    return suite if environment == DEFAULT else f"{suite}@{environment}"


def split_suite(name: str) -> tuple[str, str]:
    """The suite as the config names it, and its environment."""
    found = re.fullmatch(r"(.+)@([\w-]+)", name, re.ASCII)
    return (found[1], found[2]) if found else (name, DEFAULT)


def names_of(name: str) -> tuple[str, str]:
    """What selects it: "kernels" is the suite anywhere, and "kernels@default" in one place."""
    suite, environment = split_suite(name)
    return suite, f"{suite}@{environment}"
