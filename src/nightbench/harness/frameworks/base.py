"""What a measurement needs from a framework. The base class is the NumPy backend."""

import itertools
import secrets
import tracemalloc
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from dataclasses import replace
from functools import cached_property, partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from nightbench.harness.cases.case import Function
from nightbench.harness.checking.verify import Output, leaves
from nightbench.harness.clocks import UNEVEN_BUDGET_S, Call, Marked, Timing, Workload, wall
from nightbench.harness.clocks.fixed import Schedule
from nightbench.harness.clocks.launches import Launch, Traced
from nightbench.harness.devices import device_named
from nightbench.harness.frameworks import jax_queue
from nightbench.harness.frameworks.gradients import Passes
from nightbench.harness.frameworks.xla_buffers import Buffer
from nightbench.harness.values.arrays import library_of
from nightbench.harness.values.dtypes import BFloat16
from nightbench.harness.values.trees import flatten, with_leaves
from nightbench.records.job import DeviceName
from nightbench.records.results import Cell

# The input of the control, the reference operation that is timed beside each case. It is so small
# that its time is all dispatch.
CONTROL_INPUT = np.linspace(0, 1, 1024, dtype=np.float32)
# Peak memory is rounded up to this, which hides Python's own small allocations.
MEMORY_RESOLUTION = 2**16
# What is allocated first shifts a call's own buffers. Allocators keep each range of sizes apart.
PAD_BYTES = (2**16, 2**20, 2**23, 2**25)


class Backend:
    compiles = False
    batch_calls = wall.CALLS
    uneven_budget_s = UNEVEN_BUDGET_S

    def __init__(self, framework: str, device: DeviceName) -> None:
        self.framework = framework
        self.device = device_named(device)

    def libraries(self) -> dict[str, str]:
        versions = {"numpy": np.__version__}
        with suppress(ImportError):
            import scipy

            versions["scipy"] = scipy.__version__
        return versions

    def prepare(self, function: Function, arguments: Sequence[Any]) -> Function:
        """The function as this backend runs it, for arguments like these."""
        return function

    def arguments(self, inputs: Sequence[Any], nested: bool = False) -> list[Any]:
        """With the NumPy arrays on the device, also those that are nested if `nested` is set."""
        given = flatten(inputs) if nested else inputs
        moved = [self.upload(v) if isinstance(v, np.ndarray) else v for v in given]
        return list(with_leaves(inputs, moved)) if nested else moved

    def bind(self, function: Function, arguments: Sequence[Any]) -> Call:
        return partial(function, *arguments)

    def require_gradients(self, arguments: Sequence[Any]) -> None:
        """Prepare the inputs of a case that has passes."""

    def passes(self, function: Function, arguments: Sequence[Any]) -> Passes:
        """The passes of a function that `prepare` has returned."""
        raise NotImplementedError("NumPy has no gradients")

    def reference_passes(self, reference: Function, arguments: Sequence[Any]) -> Passes:
        return self.passes(reference, arguments)

    def autotunes(self) -> bool:
        """Whether a first call may time kernels in order to choose among them, once and for all."""
        return False

    def one_thread(self) -> AbstractContextManager[object]:
        """Within this, the framework runs Python code only in the thread that calls it."""
        return nullcontext()

    def operators(self, work: Workload, calls: int) -> list[Launch] | None:
        """What the quickest of up to `calls` calls runs on a CPU, if the framework tells."""
        return None

    def operators_between_marks(self, run: Marked) -> list[Traced]:
        """What it runs on a CPU from each mark to the next, if the framework tells."""
        return []

    def fetch(self, output: Any) -> list[Output]:
        return [self.download(leaf) for leaf in leaves(output)]

    def upload(self, array: NDArray[Any]) -> Any:
        """Always a copy, so that a case cannot change what the reference is given."""
        if isinstance(array, BFloat16):
            raise NotImplementedError("NumPy has no bfloat16")
        return array.copy(order="K")

    def download(self, value: Any) -> Output:
        library = library_of(value)
        values = np.asarray(library.read(value) if library else value)
        return Output(values, library.dtype(value) if library else values.dtype.name)

    def wait(self, outputs: Any) -> None:
        """Return once all work is done, whichever framework began it, and `outputs` with it."""
        jax_queue.wait(outputs, self.device.is_gpu)
        self.synchronise()

    def synchronise(self) -> None:
        self.device.synchronise()

    def control_function(self) -> Function:
        return np.negative

    @cached_property
    def control(self) -> wall.Batch:
        call = partial(self.control_function(), self.upload(CONTROL_INPUT))
        self.wait(call())
        return wall.Batch(Workload.of(call), self.wait, self.batch_calls)

    @cached_property
    def wall_control(self) -> wall.Batch:
        return self.control

    def peak_memory(self, call: Call) -> int | None:
        """The peak bytes that one call allocates beyond its inputs, or None if unknown."""
        tracemalloc.start()
        try:
            call()
            return -(-tracemalloc.get_traced_memory()[1] // MEMORY_RESOLUTION) * MEMORY_RESOLUTION
        finally:
            tracemalloc.stop()

    def planned_buffers(self, call: Call) -> list[Buffer]:
        """What makes up the peak, if a compiler plans the memory of the whole call."""
        return []

    def memory_between_marks(self, run: Marked) -> list[tuple[int, int]]:
        """From each mark to the next: by how many bytes memory rose at most, and in the end."""
        readings: list[tuple[int, int]] = []

        def mark() -> None:
            readings.append(tracemalloc.get_traced_memory())
            tracemalloc.reset_peak()

        tracemalloc.start()
        try:
            run(mark)
        finally:
            tracemalloc.stop()
        return [(peak - old, new - old) for (old, _), (new, peak) in itertools.pairwise(readings)]

    def sample_wall(self, work: Workload, output_bytes: int, copy_outputs: bool = False) -> Timing:
        batch = wall.Batch.sized(work, self.wait, output_bytes, self.batch_calls)
        # Where a call is too quick to shorten the batch, dispatch hides what a layout changes.
        is_long = batch.calls < self.batch_calls
        with self._movable(work) if is_long else nullcontext(work) as batch.workload:
            control, budget_s = self.wall_control, self.device.wall_budget_s
            slow_s = self.device.slow_case_s
            return wall.sample(batch, control, budget_s, copy_outputs, self.uneven_budget_s, slow_s)

    def sample_fixed(self, work: Workload, cell: Cell, schedule: Schedule) -> Timing:
        if cell.clock == "device":
            return self.device.sample_fixed_busy_time(
                work, self.wait, cell.cache == "cold", schedule
            )
        batch = wall.Batch(work, self.wait, schedule.calls)
        return wall.sample_fixed(batch, self.wall_control, schedule)

    def sample_device(self, work: Workload, cold: bool) -> Timing:
        with self._movable(work) as movable:
            return self.device.sample_busy_time(
                movable, self.control.workload, self.wait, cold, self.uneven_budget_s
            )

    def varies_layouts(self) -> bool:
        return self.device.is_gpu and not self.device.memory_is_short()

    def moving(self, inputs: Sequence[Any]) -> AbstractContextManager[Call | None]:
        """Gives a function that changes where a call's buffers lie, if the framework has one."""
        return nullcontext()

    @contextmanager
    def _movable(self, work: Workload) -> Iterator[Workload]:
        with self.moving(work.inputs) if self.varies_layouts() else nullcontext() as move:
            yield replace(work, move=move)


def pad_sizes() -> list[int]:
    """In bytes. No seed decides them, or all processes of a commit would share their layouts."""
    return [1 + secrets.randbelow(most) for most in PAD_BYTES]
