"""Finds the steps of a program under torch: each ends with a step of its first optimizer."""

import functools
import sys
from typing import Any

from nightbench.harness.programs.watcher import steps


def watch(torch: Any) -> None:
    first: list[int] = []
    backward, scale = torch.autograd.backward, torch.amp.GradScaler.scale
    unscaled: list[Any] = []

    def after_step(optimizer: Any, args: Any, kwargs: Any) -> None:
        if not first:
            first.append(id(optimizer))
            if torch.cuda.is_initialized():
                _time_by_events(torch.cuda)
        if id(optimizer) == first[0]:
            steps().mark()

    @functools.wraps(backward)
    def noting_the_loss(tensors: Any, *args: Any, **kwargs: Any) -> Any:
        if not torch.compiler.is_compiling():
            loss = unscaled.pop() if unscaled else tensors
            if type(loss) is torch.Tensor and loss.numel() == 1 and loss.is_floating_point():
                steps().add_to_loss(loss.detach())
        return backward(tensors, *args, **kwargs)

    @functools.wraps(scale)
    def noting_the_unscaled(scaler: Any, outputs: Any) -> Any:
        unscaled[:] = [outputs]
        return scale(scaler, outputs)

    torch.autograd.backward, torch.amp.GradScaler.scale = noting_the_loss, noting_the_unscaled
    optimizers = sys.modules["torch.optim.optimizer"]
    optimizers.register_optimizer_step_post_hook(torch._disable_dynamo(after_step))


def _time_by_events(cuda: Any) -> None:
    """The host may be steps ahead of the GPU, and waiting for it would end their overlap."""

    def stamp() -> Any:
        (event := cuda.Event(enable_timing=True)).record()
        return event

    def elapsed_s(start: Any, end: Any) -> float:
        end.synchronize()
        return float(start.elapsed_time(end) / 1e3)

    instruments = steps().watcher.instruments
    instruments.stamp, instruments.elapsed_s = stamp, elapsed_s
