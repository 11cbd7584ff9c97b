"""Lets a script finish the imports at its top before it waits for its turn.

They often take longer than all that it times, and the processes of a rerun do them side by side.
"""

import ast
import builtins
import functools
import sys
from collections.abc import Callable
from itertools import dropwhile, takewhile
from types import FrameType
from typing import Any

from nightbench.harness.existing import names
from nightbench.harness.existing.values import parsed


@functools.cache
def after_them(then: Callable[[], None]) -> None:
    """Calls `then` at once, unless more imports follow the one that the script is making."""
    main = vars(sys.modules["__main__"])
    script = next((each for each in names.stack(sys._getframe()) if each.f_globals is main), None)
    if not (script and (last := _last_import(script))):
        then()
        return
    original = builtins.__import__

    def importing(*args: Any, **kwargs: Any) -> Any:
        module = original(*args, **kwargs)
        if sys._getframe(1) is script and script.f_lineno >= last:
            builtins.__import__ = original
            then()
        return module

    builtins.__import__ = importing


def _last_import(script: FrameType) -> int | None:
    """The line of the last in a row of imports, if the frame is at an earlier one of them."""
    statements = getattr(parsed(script.f_code.co_filename), "body", ())
    rest = dropwhile(lambda each: each.end_lineno < script.f_lineno, statements)
    row = list(takewhile(lambda each: isinstance(each, ast.Import | ast.ImportFrom), rest))
    return row[-1].lineno if len(row) > 1 else None
