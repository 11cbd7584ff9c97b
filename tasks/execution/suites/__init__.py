"""The kinds of suite. Each is the module of its name, and defines `KIND`.

A kind is registered in `nightbench.config.suites`, with the model of its settings.
"""

from importlib import import_module

from nightbench.config import Suite
from nightbench.tasks.execution.suites.protocol import SuiteKind


def kind_of(suite: Suite) -> SuiteKind[Suite]:
    kind: SuiteKind[Suite] = import_module(f"{__name__}.{suite.kind}").KIND(suite)
    return kind
