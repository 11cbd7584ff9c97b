"""PyTorch, and whatever launches through it, such as Triton and C++ extensions."""

import sys
from collections.abc import Sequence
from contextlib import AbstractContextManager
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from nightbench.harness.cases.case import Function
from nightbench.harness.checking.verify import Output
from nightbench.harness.clocks import Call, Marked, Workload
from nightbench.harness.clocks.launches import Launch, Traced, between_marks, busy_us, outermost
from nightbench.harness.frameworks import fp32_precision, torch_layouts
from nightbench.harness.frameworks.base import Backend, pad_sizes
from nightbench.harness.frameworks.gradients import Passes, TorchPasses
from nightbench.harness.values import arrays, state
from nightbench.harness.values.dtypes import BFloat16
from nightbench.harness.values.trees import flatten
from nightbench.records import NightbenchError
from nightbench.records.job import DeviceName
from nightbench.records.results import Kernel

MAX_COMPILATIONS = 4096
# Short batches run closer in time to their control, and fewer of them are hit by interference.
# Under JAX and on a CPU they are noisier than long ones.
GPU_BATCH_CALLS = 16
_MARK = "nightbench mark"
# The steps of a backward pass, which call the operators.
_AUTOGRAD = ("autograd::", "torch::autograd::")


class PyTorch(Backend):
    def __init__(self, framework: str, device: DeviceName, keeps_settings: bool = False) -> None:
        super().__init__(framework, device)
        self.compiles = framework == "pytorch-compile"
        if self.device.is_gpu:
            if not torch.backends.cuda.is_built():
                raise NightbenchError(f"torch {torch.__version__} has no CUDA build")
            torch.cuda.synchronize()  # which makes the context
            self.batch_calls = GPU_BATCH_CALLS
        if not keeps_settings:
            fp32_precision.FULL.apply()

    def libraries(self) -> dict[str, str]:
        versions = super().libraries() | {"torch": str(torch.__version__)}
        if self.device.is_gpu:
            versions["torch_cuda"] = str(torch.version.cuda)
        return versions

    def prepare(self, function: Function, arguments: Sequence[Any]) -> Function:
        if not self.compiles:
            return function
        # Cases share their code, and past the limit torch would quietly stop compiling it.
        limits = torch._dynamo.config
        limit = "recompile_limit" if hasattr(limits, "recompile_limit") else "cache_size_limit"
        for name in (limit, f"accumulated_{limit}"):
            setattr(limits, name, MAX_COMPILATIONS)
        return torch.compile(_compilable(function), dynamic=False)

    def require_gradients(self, arguments: Sequence[Any]) -> None:
        """All floating-point tensors get a gradient, unless the case has chosen some itself."""
        held = state.arrays_in(state.named(arguments)).values()
        if not any(getattr(array, "requires_grad", False) for array in held):
            for leaf in flatten(arguments):
                if isinstance(leaf, torch.Tensor) and arrays.is_float(leaf):
                    leaf.requires_grad_()

    def passes(self, function: Function, arguments: Sequence[Any]) -> Passes:
        return TorchPasses(function, arguments)

    def moving(self, inputs: Sequence[Any]) -> AbstractContextManager[Call | None]:
        pads: list[torch.Tensor] = []

        def shift() -> None:
            pads.clear()
            torch.cuda.empty_cache()
            pads.extend(
                torch.empty(size, dtype=torch.uint8, device=self.device.name)
                for size in pad_sizes()
            )

        return torch_layouts.moving(inputs, self.device.name, shift)

    def autotunes(self) -> bool:
        inductor = self.compiles or "torch._inductor.compile_fx" in sys.modules
        return self.device.is_gpu and (inductor or torch.backends.cudnn.benchmark)

    def one_thread(self) -> AbstractContextManager[object]:
        return torch.autograd.set_multithreading_enabled(False)

    def operators(self, work: Workload, calls: int) -> list[Launch]:
        # The profiler's own memory breaks up the heap, so some calls pay for fresh pages.
        traces = (operators_in(_profile(work.ready(), memory=False)) for _ in range(calls))
        return min(traces, key=busy_us)

    def operators_between_marks(self, run: Marked) -> list[Traced]:
        results = _profile(lambda: run(_mark), memory=False)
        marks = sorted(event.start_ns() for event in results.events() if event.name() == _MARK)
        return between_marks(marks, ((each.start_ns, each) for each in operators_in(results)))

    def memory_between_marks(self, run: Marked) -> list[tuple[int, int]]:
        return _stretches(lambda: run(_mark), self.device.name)[1:-1]

    def upload(self, array: NDArray[Any]) -> Any:
        tensor = torch.from_numpy(np.array(array, order="K"))
        return tensor.to(self.device.name, torch.bfloat16 if isinstance(array, BFloat16) else None)

    def download(self, value: Any) -> Output:
        if not isinstance(value, torch.Tensor):
            output = super().download(value)
            on_host = arrays.library_of(value) is not arrays.CUPY and output.values.ndim > 0
            return replace(output, wrong_device=self.device.is_gpu and on_host)
        dtype, wrong_device = (
            str(value.dtype).removeprefix("torch."),
            value.device.type != self.device.name,
        )
        return Output(
            arrays.dense(value).detach().as_subclass(torch.Tensor).clone(), dtype, wrong_device
        )

    def synchronise(self) -> None:
        if self.device.is_gpu:
            torch.cuda.synchronize()

    def control_function(self) -> Function:
        return torch.neg

    def peak_memory(self, call: Call) -> int | None:
        if not self.device.is_gpu:
            return _stretches(call, self.device.name)[0][0]
        torch.cuda.reset_peak_memory_stats()
        # Requested bytes, because the size of allocated blocks depends on the allocator's cache.
        before = torch.cuda.memory_stats()["requested_bytes.all.current"]
        self.wait(call())
        return int(torch.cuda.memory_stats()["requested_bytes.all.peak"] - before)


def _compilable(function: Function) -> Function:
    """Before 2.7, torch compiles some of its own functions, such as silu, only within another."""
    if torch.__version__ < "2.7" and str(getattr(function, "__module__", "")).startswith("torch."):
        return lambda *arguments: function(*arguments)
    return function


def operators_in(results: Any) -> list[Launch]:
    """From a profile's `kineto_results`."""
    return outermost(
        Launch(event.start_ns(), event.end_ns(), Kernel(name=event.name()))
        for event in results.events()
        if "::" in event.name() and not event.name().startswith(_AUTOGRAD)
    )


def _profile(call: Call, memory: bool) -> Any:
    with torch.autograd.profiler.profile(use_kineto=True, profile_memory=memory) as profile:
        call()
    return profile.kineto_results


def _stretches(call: Call, device: str) -> list[tuple[int, int]]:
    """As `memory_between_marks`, and first from the start to the first mark, or else the end.

    It counts the call's own allocations. The profiler sees only some frees of earlier ones.
    """
    events, waiting = [], list(_profile(call, memory=True).experimental_event_tree())
    while waiting:
        event = waiting.pop()
        waiting += event.children
        fields = event.extra_fields
        if event.name == _MARK:
            events.append((event.start_time_ns, 0, 0))
        elif getattr(fields, "alloc_size", 0) and fields.device.type == device:
            events.append((event.start_time_ns, fields.ptr, fields.alloc_size))
    held: dict[int, int] = {}
    stretches = [(0, 0)]
    for _, address, size in sorted(events):
        if not address:
            stretches.append((0, 0))
        peak, net = stretches[-1]
        net += max(size, 0) - held.pop(address, 0)
        held[address], stretches[-1] = max(size, 0), (max(peak, net), net)
    return stretches


def _mark() -> None:
    with torch.autograd.profiler.record_function(_MARK):
        pass
