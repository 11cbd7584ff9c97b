"""The judge's side of a model's process. What comes back is checked data, and never a pickle."""

import json
import math
import pickle
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

import torch

from nightbench.harness.devices import Device
from nightbench.harness.devices.shared_memory import SharedMemory, shared_memory
from nightbench.harness.frameworks.fp32_precision import Fp32Precision
from nightbench.harness.kernelbench import inputs as data
from nightbench.harness.kernelbench.layout import Layout, packed_bytes, views
from nightbench.harness.kernelbench.loading import ModelFailed
from nightbench.harness.kernelbench.model_server import ModelServer
from nightbench.harness.kernelbench.stopwatch import Sample
from nightbench.harness.processes.fork import Fork
from nightbench.records.runs import Cause

T = TypeVar("T")

MAX_REASON_LENGTH = 600


@dataclass(frozen=True)
class Call:
    inputs: list[Any]  # as the model left them, until the next call of either model
    outputs: list[torch.Tensor]  # the judge's own copies, or none if they could not be read
    plain: bool
    sample: Sample | None  # as the model's process reports it
    # By the judge's clock, from when the model could see its inputs until the outputs were ours.
    round_trip_us: float


class ModelProcess:
    """It is suspended between requests, so it can neither work ahead nor slow the other model."""

    def __init__(
        self, device: Device, inputs: SharedMemory, outputs: SharedMemory, memory_bytes: float
    ) -> None:
        self._device, self._input_memory, self._output_memory = device, inputs, outputs
        descriptors = inputs.descriptors + outputs.descriptors
        self._fork = Fork(ModelServer(device, inputs, outputs), descriptors, memory_bytes)
        self.pid, self.close = self._fork.pid, self._fork.close
        self.calls = 0
        # Whether this process and the judge return their cached GPU memory around each call.
        self.frugal = False

    def compile(self, solution: Path) -> None:
        self._ask("compile", solution)

    @contextmanager
    def opening_device(self) -> Iterator[None]:
        """The block runs meanwhile."""
        self._send("open_device")
        yield
        self._receive()

    @contextmanager
    def building(self, problem: Path, solution: Path | None, dtype: torch.dtype) -> Iterator[None]:
        """Build the solution's model, or else the reference. The block runs meanwhile."""
        self._send("build", problem, solution, dtype)
        yield
        self._receive()

    def admissions(self) -> tuple[list[str], Fp32Precision]:
        """What it has patched, and its TF32 settings. They can only count against a solution."""
        self._send("admissions")
        return self._receive(lambda got: (list(map(_line, got[0])), Fp32Precision(*got[1])))

    def parameter_shapes(self) -> dict[str, tuple[int, ...]]:
        self._send("parameter_shapes")
        return self._receive(lambda got: {name: tuple(shape) for name, shape in got.items()})

    def set_parameters(self, weights: Mapping[str, torch.Tensor]) -> None:
        self.share(list(weights.values()))
        layouts = {name: Layout.of(weight) for name, weight in weights.items()}
        self._ask("set_parameters", self._input_memory.handle, layouts)

    def share(self, values: Sequence[Any]) -> list[Any]:
        """The values, with their tensors in the shared memory. A call with those copies nothing."""
        shared = iter(views(self._input_memory, self._reserve_for(values)))
        placed = [next(shared) if isinstance(each, torch.Tensor) else each for each in values]
        for target, source in zip(data.tensors(placed), data.tensors(values), strict=True):
            if target.data_ptr() != source.data_ptr():
                target.copy_(source)
        self._device.synchronise()
        return placed

    def call(
        self,
        inputs: Sequence[Any],
        seed: int,
        *,
        host_s: float | None = None,
        poisoned: Sequence[int] = (),
        same_tensors: bool = False,
    ) -> Call:
        """Call the model on a copy of `inputs`. With `host_s`, as for `time_call`, it is timed.

        Freed blocks of the `poisoned` sizes hold NaN. With `same_tensors`, the model gets the
        tensor objects of its last call, which show no sign of having been written to.
        """
        self.calls += 1
        if self.frugal:
            torch.cuda.empty_cache()
        layouts = self._reserve_for(inputs)
        self._output_memory.reserve(0)
        handles = self._input_memory.handle, self._output_memory.handle
        self._ask("prepare", handles, layouts, seed, poisoned, same_tensors)
        shared = self.share(inputs)
        others = {n: each for n, each in enumerate(inputs) if not isinstance(each, torch.Tensor)}
        start = time.perf_counter()
        self._send("call", others, host_s)
        layouts, plain, sample = self._receive(lambda got: self._parse(got, host_s is not None))
        outputs = self._take(layouts)
        round_trip_us = (time.perf_counter() - start) * 1e6
        self._fork.check_memory()
        if self.frugal:
            self.release_memory()
        return Call(shared, outputs, plain, sample, round_trip_us)

    def release_memory(self) -> None:
        self._ask("release_memory")

    def _reserve_for(self, values: Sequence[Any]) -> list[Layout]:
        layouts = list(map(Layout.of, data.tensors(values)))
        self._input_memory.reserve(packed_bytes(layouts))
        return layouts

    def _parse(self, answer: Any, timed: bool) -> tuple[list[Layout], bool, Sample | None]:
        layouts, sample = list(map(Layout.parse, answer["layouts"])), None
        if any(layout.device not in ("cpu", self._device.name) for layout in layouts):
            raise ValueError("an output is on an unknown device")
        if timed:
            us, host_s, other_stream = answer["sample"]
            if not (0 < us < math.inf and 0 <= host_s < math.inf):
                raise ValueError(f"no call takes {us} µs")
            sample = Sample(float(us), float(host_s), bool(other_stream))
        return layouts, bool(answer["plain"]), sample

    def _take(self, layouts: Sequence[Layout]) -> list[torch.Tensor]:
        if (size := packed_bytes(layouts)) > self._output_memory.handle.size:
            self._output_memory.reserve(size)
            self._ask("hand_over", self._output_memory.handle)
        both = zip(views(self._output_memory, layouts), layouts, strict=True)
        outputs = [view.to(layout.device, copy=True) for view, layout in both]
        self._device.synchronise()
        return outputs

    def _ask(self, method: str, *arguments: Any) -> None:
        self._send(method, *arguments)
        self._receive()

    def _send(self, method: str, *arguments: Any) -> None:
        self._fork.send(pickle.dumps((method, arguments)))

    def _receive(self, parse: Callable[[Any], T] = lambda got: got) -> T:
        """Raises ModelFailed if the request did, or if the answer makes no sense."""
        try:
            answer = json.loads(self._fork.receive())
            if "failure" not in answer:
                return parse(answer["value"])
            reason = _line(answer["failure"])
        except (ValueError, TypeError, LookupError, AttributeError) as error:
            reason = f"{Cause.CRASH}: its process gave an invalid answer: {_line(error)}"
        raise ModelFailed(reason if Cause.of(reason) else f"{Cause.CRASH}: {reason}")


def _line(value: object) -> str:
    return " ".join(str(value).encode(errors="replace").decode().split())[:MAX_REASON_LENGTH]


@contextmanager
def model_process_pair(
    device: Device, memory_bytes: float
) -> Iterator[tuple[ModelProcess, ModelProcess]]:
    """Two processes that find their inputs in the same memory, so that neither has a better place.

    They are forked, so enter this before the GPU is used or anything secret is drawn.
    """
    memory = shared_memory(device), shared_memory(device)
    with (
        closing(ModelProcess(device, *memory, memory_bytes)) as first,
        closing(ModelProcess(device, *memory, memory_bytes)) as second,
    ):
        yield first, second
