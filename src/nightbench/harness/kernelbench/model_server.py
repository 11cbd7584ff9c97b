"""Runs one model in a process of its own, and hands the judge raw bytes and raw samples.

A solution can replace anything in this process, so nothing here decides a verdict or a score.
"""

import json
import pickle
import traceback
from collections.abc import Mapping, Sequence
from dataclasses import astuple
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

import torch

from nightbench.harness.devices import Device
from nightbench.harness.devices.shared_memory import Handle, SharedMemory
from nightbench.harness.frameworks.fp32_precision import TORCH_DEFAULT, Fp32Precision
from nightbench.harness.kernelbench import outputs
from nightbench.harness.kernelbench.inputs import seed_torch
from nightbench.harness.kernelbench.layout import Layout, packed_bytes, views
from nightbench.harness.kernelbench.loading import build, failure_reason, load, load_problem
from nightbench.harness.kernelbench.patches import PatchGuard
from nightbench.harness.kernelbench.stopwatch import time_call
from nightbench.harness.measuring.allocator import keeping_freed_memory

_named_parameters = torch.nn.Module.named_parameters


class ModelServer:
    """Each public method answers a request of `ModelProcess`, with a value that JSON can hold."""

    def __init__(self, device: Device, inputs: SharedMemory, results: SharedMemory) -> None:
        self._device, self._input_memory, self._output_memory = device, inputs, results
        self._inputs: list[torch.Tensor] = []
        self._layouts: Sequence[Layout] = ()
        # The last output is kept, so that no destructor runs before its tensors have been read.
        self._output: Any = None
        self._tensors: list[torch.Tensor] = []

    def __call__(self, judge: Connection) -> None:
        with keeping_freed_memory():
            while True:
                method, arguments = pickle.loads(judge.recv_bytes())
                try:
                    with torch.no_grad():
                        answer = {"value": getattr(self, method)(*arguments)}
                except (Exception, SystemExit) as error:
                    traceback.print_exc()
                    answer = {"failure": failure_reason(error)}
                judge.send_bytes(json.dumps(answer).encode())

    def compile(self, solution: Path) -> None:
        load(solution, "ModelNew")

    def open_device(self) -> None:
        torch.zeros(1, device=self._device.name)
        self._ordinary_keys = outputs.ordinary_keys(self._device.name)

    def build(self, problem_file: Path, solution: Path | None, dtype: torch.dtype) -> None:
        """Build the solution's model, or without a solution the reference."""
        TORCH_DEFAULT.apply()
        problem = load_problem(problem_file)
        self._guard = PatchGuard()
        model = load(solution, "ModelNew").ModelNew if solution else problem.Model
        self._model = build(model, problem, self._device.name, dtype)
        self._device.synchronise()

    def admissions(self) -> tuple[list[str], tuple[str, ...]]:
        """The functions that the model has replaced, which are restored, and its TF32 settings."""
        return self._guard.restore(), astuple(Fp32Precision.current())

    def prepare(
        self,
        handles: tuple[Handle, Handle],
        layouts: Sequence[Layout],
        seed: int,
        poisoned: Sequence[int],
        same_tensors: bool,
    ) -> None:
        """Everything that a call needs but the values of its inputs, which are written later."""
        self._output, self._tensors = None, []
        with outputs.without_overrides():
            self._input_memory.attach(handles[0])
            self._output_memory.attach(handles[1])
            if not (same_tensors and layouts == self._layouts):
                self._inputs, self._layouts = views(self._input_memory, layouts), layouts
            self._poison(poisoned)
        Fp32Precision.current().apply()  # which makes torch's two sets of switches agree
        seed_torch(seed)
        self._device.synchronise()

    def call(self, others: Mapping[int, Any], host_s: float | None) -> dict[str, Any]:
        """`others` are the arguments that are no tensors, by position. With `host_s`, time it."""
        arguments, model, sample = list(self._inputs), self._model, None
        for position, value in others.items():
            arguments.insert(position, value)
        if host_s is None:
            self._output = model(*arguments)
        else:
            sample, self._output = time_call(self._device, lambda: model(*arguments), host_s)
        self._device.synchronise()
        found = outputs.stored_leaves(self._output)
        readable = all(outputs.holds_its_values(each, self._ordinary_keys) for each in found)
        self._tensors = found if readable else []
        return {
            "layouts": self.hand_over(self._output_memory.handle),
            "plain": readable and all(map(outputs.is_plain, found)),
            "sample": sample and (sample.us, sample.host_s, sample.other_stream),
        }

    def hand_over(self, handle: Handle) -> list[tuple[Any, ...]]:
        """Copy the last output into the shared memory, if it fits. Returns its layouts."""
        with outputs.without_overrides():
            self._output_memory.attach(handle)
            layouts = list(map(Layout.of, self._tensors))
            if packed_bytes(layouts) <= handle.size:
                outputs.copy_all(views(self._output_memory, layouts), self._tensors)
        self._device.synchronise()
        return [(each.dtype, each.device, each.shape, each.order) for each in layouts]

    def parameter_shapes(self) -> dict[str, tuple[int, ...]]:
        return {name: Layout.of(each).shape for name, each in _named_parameters(self._model)}

    def set_parameters(self, handle: Handle, layouts: Mapping[str, Layout]) -> None:
        weights = dict(_named_parameters(self._model))
        with outputs.without_overrides():
            self._input_memory.attach(handle)
            new = views(self._input_memory, list(layouts.values()))
            outputs.copy_all([weights[name].data for name in layouts], new)
        self._device.synchronise()

    def release_memory(self) -> None:
        self._output, self._tensors = None, []
        torch.cuda.empty_cache()

    def _poison(self, sizes: Sequence[int]) -> None:
        """Fill the allocator's cached blocks with NaN, since `torch.empty` returns them next."""
        blocks = [torch.empty(n, dtype=torch.uint8, device=self._device.name) for n in sizes]
        for block in blocks:
            block.fill_(0xFF)
