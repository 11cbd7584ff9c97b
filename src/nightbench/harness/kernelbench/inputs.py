"""Generates a problem's inputs on the device, from its own distribution or from others."""

import random
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from torch.overrides import TorchFunctionMode

Redraw = Callable[[torch.Tensor], torch.Tensor]


def _ramp(x: torch.Tensor) -> torch.Tensor:
    """Values in [0, 1] that rise along the axes, so that no subset is representative."""
    x.uniform_().square_()
    for axis in {0, x.ndim - 1} if x.ndim else ():
        shape = [-1 if n == axis else 1 for n in range(x.ndim)]
        x.mul_(torch.linspace(0.2, 1, x.shape[axis], device=x.device).view(shape))
    return x


WITHIN_RANGE: dict[str, Redraw] = {"skewed": _ramp}
BEYOND_RANGE: dict[str, Redraw] = {
    "signed": lambda x: x.normal_(),
    "large": lambda x: x.normal_(0, 8),
    "small": lambda x: x.uniform_(0, 0.05),
}
# These fail on values outside [0, 1], on a GPU by breaking the context.
NEED_PROBABILITIES = ("binary_cross_entropy", "bernoulli", "multinomial")


class _Redrawing(TorchFunctionMode):
    """Changes the distribution of `torch.rand`, so that later steps such as `triu` still apply."""

    def __init__(self, redraw: Redraw) -> None:
        super().__init__()
        self._redraw = redraw
        self.drawn: list[torch.Tensor] = []

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        made = func(*args, **kwargs or {})
        if func in (torch.rand, torch.randn, torch.rand_like, torch.randn_like):
            self.drawn.append(self._redraw(made))
        return made


class ProbabilityCheck(TorchFunctionMode):
    """Detects calls of functions whose inputs must lie in [0, 1]."""

    def __init__(self) -> None:
        super().__init__()
        self.needs_probabilities = False

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        self.needs_probabilities |= getattr(func, "__name__", "") in NEED_PROBABILITIES
        return func(*args, **kwargs or {})


def tensors(values: Sequence[Any]) -> list[torch.Tensor]:
    return [value for value in values if isinstance(value, torch.Tensor)]


def copied(values: Sequence[Any]) -> list[Any]:
    return [value.clone() if isinstance(value, torch.Tensor) else value for value in values]


def placed(values: Sequence[Any], device: str, dtype: torch.dtype) -> list[Any]:
    """Move tensors to the device, and cast floats to `dtype`. Labels and masks keep theirs."""
    return [
        v.to(device, dtype if v.is_floating_point() else None) if isinstance(v, torch.Tensor) else v
        for v in values
    ]


def is_discrete(x: torch.Tensor) -> bool:
    if not x.is_floating_point():
        return True
    some = x.flatten()[:4096]
    return bool((some == some.round()).all())


def seed_torch(seed: int) -> None:
    """As `torch.manual_seed`, which takes a millisecond to leave a note for each unused device."""
    torch.default_generator.manual_seed(seed)
    if torch.cuda.is_initialized():
        torch.cuda.manual_seed(seed)


def seed_all(seed: int) -> None:
    for seed_with in (seed_torch, np.random.seed, random.seed):
        seed_with(seed)


def draw(get_inputs: Callable[[], Any], device: str, seed: int, redraw: Redraw | None) -> list[Any]:
    seed_all(seed)
    with torch.device(device):
        usual = list(get_inputs())
        if redraw is None:
            return usual
        with _Redrawing(redraw) as mode:
            other = list(get_inputs())

    def valid(old: Any, new: Any) -> bool:
        """False for labels and masks, and where a derived, non-negative input turned negative."""
        if not isinstance(old, torch.Tensor) or old.shape != new.shape or is_discrete(old):
            return False
        as_drawn = any(new is each for each in mode.drawn)
        return as_drawn or bool(new.isfinite().all() and (old.min() < 0 or new.min() >= 0))

    return [new if valid(old, new) else old for old, new in zip(usual, other, strict=True)]
