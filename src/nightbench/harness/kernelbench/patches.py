"""Names what a solution has patched in its own process.

A solution can hide from this, so only the reason for a verdict depends on it. A hidden patch cannot
reach the reference or the comparison, and `timing.audit` bounds what it can do to the times.
"""

import builtins
import sys
import time
from pathlib import Path
from typing import Any

import torch

TIMERS = {
    time: ("perf_counter", "monotonic", "time"),
    torch.cuda: ("Event", "synchronize", "current_stream", "_sleep"),
    torch.cuda.Event: ("record", "elapsed_time", "synchronize"),
}
LIBRARY = (torch, torch.Tensor, torch.nn.functional)
# Honest libraries wrap these, to log or to import lazily.
WRAPPED_BUILTINS = ("print", "open", "__import__")


class PatchGuard:
    """Remembers the timers, and the functions of torch, Python and the harness."""

    def __init__(self) -> None:
        harness = [m for name, m in sys.modules.items() if name.startswith("nightbench.harness.")]
        watched = [(owner, name) for owner, names in TIMERS.items() for name in names]
        watched += [
            (owner, name)
            for owner in (*LIBRARY, builtins, *harness)
            for name, value in _members(owner)
            if callable(value) and not (owner is builtins and name in WRAPPED_BUILTINS)
        ]
        self._originals = {(owner, name): getattr(owner, name) for owner, name in watched}

    def restore(self) -> list[str]:
        """Restore every function that has been replaced, and return their names."""
        replaced = []
        for (owner, name), original in self._originals.items():
            now = getattr(owner, name, None)
            if now is not original and now != original and not _is_from_torch(now):
                setattr(owner, name, original)
                replaced.append(f"{getattr(owner, '__name__', owner)}.{name}")
        return replaced


def _members(owner: Any) -> list[tuple[str, Any]]:
    """The attributes, with inherited ones, but without triggering a module's lazy imports."""
    layers = owner.__mro__[:-1] if isinstance(owner, type) else [owner]
    return [member for layer in layers for member in vars(layer).items()]


def _is_from_torch(function: Any) -> bool:
    """torch.compile wraps a few of torch's own functions, which is not the solution's doing."""
    code = getattr(function, "__code__", None)
    return bool(code and Path(code.co_filename).is_relative_to(Path(torch.__file__).parent))
