"""JAX, eager or under `jit`."""

import tempfile
from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import jax
import numpy as np
from numpy.typing import NDArray

from nightbench.harness.cases.case import Function
from nightbench.harness.checking.verify import Output
from nightbench.harness.clocks import Call, Marked, Workload
from nightbench.harness.clocks.launches import Launch, Traced
from nightbench.harness.frameworks import jax_traces, xla_buffers
from nightbench.harness.frameworks.base import Backend, pad_sizes
from nightbench.harness.frameworks.gradients import JaxPasses, Passes
from nightbench.harness.values.dtypes import BFloat16
from nightbench.harness.values.trees import flatten, with_leaves
from nightbench.records import NightbenchError
from nightbench.records.job import DeviceName


class Jax(Backend):
    def __init__(self, framework: str, device: DeviceName) -> None:
        super().__init__(framework, device)
        self.compiles = framework == "jax-jit"
        try:
            # By name, because JAX would otherwise fall back to the CPU with only a warning.
            self._device = jax.devices(device)[0]
        except RuntimeError as error:
            raise NightbenchError(
                f"jax {jax.__version__} has no working {device.upper()} build: {error}"
            ) from None

    def libraries(self) -> dict[str, str]:
        return super().libraries() | {"jax": jax.__version__}

    def prepare(self, function: Function, arguments: Sequence[Any]) -> Function:
        if not self.compiles:
            return function
        leaves = flatten(arguments)

        # Only arrays are traced. The rest stay Python values, as an axis or a shape must.
        def of_arrays(*traced: Any) -> Any:
            tracers = iter(traced)
            given = [next(tracers) if isinstance(leaf, jax.Array) else leaf for leaf in leaves]
            return function(*with_leaves(arguments, given))

        return jax.jit(of_arrays)

    def bind(self, function: Function, arguments: Sequence[Any]) -> Call:
        if self.compiles:
            arguments = [leaf for leaf in flatten(arguments) if isinstance(leaf, jax.Array)]
        return super().bind(function, arguments)

    def passes(self, function: Function, arguments: Sequence[Any]) -> Passes:
        return JaxPasses(lambda *given: self.bind(function, given)(), arguments, self.compiles)

    def reference_passes(self, reference: Function, arguments: Sequence[Any]) -> Passes:
        return JaxPasses(reference, arguments)

    def moving(self, inputs: Sequence[Any]) -> AbstractContextManager[Call | None]:
        """Its arrays cannot move, so only the call's own buffers do."""
        pads: list[Any] = []

        def shift() -> None:
            pads.clear()
            pads.extend(self.upload(np.zeros(size, np.uint8)) for size in pad_sizes())

        return nullcontext(shift)

    def autotunes(self) -> bool:
        return self.device.is_gpu

    def operators(self, work: Workload, calls: int) -> list[Launch] | None:
        """Of one call, since the profiler is slow to start."""
        return jax_traces.operators(work.ready()) if jax_traces.are_readable() else None

    def operators_between_marks(self, run: Marked) -> list[Traced]:
        return jax_traces.operators_between_marks(run) if jax_traces.are_readable() else []

    def planned_buffers(self, call: Call) -> list[xla_buffers.Buffer]:
        if not (lowered := self._lowered(call)):
            return []
        with tempfile.TemporaryDirectory() as folder:
            compiled = lowered.compile(compiler_options={"xla_dump_to": folder})
            return xla_buffers.at_peak(compiled.as_text(), Path(folder))

    def memory_between_marks(self, run: Marked) -> list[tuple[int, int]]:
        return []  # XLA plans the memory of a whole computation, and of no line.

    def upload(self, array: NDArray[Any]) -> Any:
        if isinstance(array, BFloat16):
            array = np.asarray(array).astype(jax.numpy.bfloat16)
        return jax.device_put(array, self._device).block_until_ready()

    def download(self, value: Any) -> Output:
        output = super().download(value)
        here = not isinstance(value, jax.Array) or value.devices() == {self._device}
        output = replace(output, wrong_device=self.device.is_gpu and (not here or _on_host(value)))
        if "float" in output.dtype and output.values.itemsize < 4:  # NumPy lacks most of these.
            return replace(output, array=output.values.astype(np.float32))
        return output

    def control_function(self) -> Function:
        return jax.jit(lambda x: -x)

    def peak_memory(self, call: Call) -> int | None:
        """From XLA's memory analysis. None in eager mode: the allocator's peak cannot be reset."""
        plan = lowered.compile().memory_analysis() if (lowered := self._lowered(call)) else None
        return int(plan.temp_size_in_bytes + plan.output_size_in_bytes) if plan else None

    def _lowered(self, call: Call) -> Any:
        """None unless the whole call is one jitted function."""
        if not (self.compiles and isinstance(call, partial)):
            return None
        return call.func.lower(*call.args) if isinstance(call.func, jax.stages.Wrapped) else None


def _on_host(value: Any) -> bool:
    return isinstance(value, np.ndarray) and value.ndim > 0
