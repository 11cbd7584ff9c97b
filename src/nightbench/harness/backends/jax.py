"""JAX, eager or under `jit`."""

from collections.abc import Sequence
from typing import Any

import jax
import numpy as np
from numpy.typing import NDArray

from nightbench.harness.backends.base import Backend
from nightbench.harness.case import Function
from nightbench.harness.clocks import Call, Timing, cupti
from nightbench.harness.verify import Output
from nightbench.records import NightbenchError
from nightbench.records.job import Device


class Jax(Backend):
    def __init__(self, framework: str, device: Device) -> None:
        super().__init__(framework, device)
        try:
            # By name, because JAX would otherwise fall back to the CPU with only a warning.
            self._device = jax.devices(device)[0]
        except RuntimeError as error:
            raise NightbenchError(
                f"jax {jax.__version__} has no working {device.upper()} build: {error}"
            ) from None

    def libraries(self) -> dict[str, str]:
        return super().libraries() | {"jax": jax.__version__}

    def bind(self, function: Function, inputs: Sequence[Any]) -> Call:
        if self.framework != "jax-jit":
            return super().bind(function, inputs)
        arrays = {i: value for i, value in enumerate(inputs) if isinstance(value, np.ndarray)}

        # Only arrays are traced. The rest stay Python values, as an axis or a shape must.
        def of_arrays(*traced: Any) -> Any:
            by_position = dict(zip(arrays, traced, strict=True))
            return function(*(by_position.get(i, value) for i, value in enumerate(inputs)))

        return super().bind(jax.jit(of_arrays), list(arrays.values()))

    def upload(self, array: NDArray[Any]) -> Any:
        return jax.device_put(array, self._device).block_until_ready()

    def download(self, value: Any) -> Output:
        output = super().download(value)
        if "float" in output.dtype and output.values.itemsize < 4:  # NumPy lacks most of these.
            return Output(output.values.astype(np.float32), output.dtype)
        return output

    def wait(self, outputs: Any) -> None:
        jax.block_until_ready(outputs)

    def sample_device(self, call: Call) -> Timing:
        return cupti.sample(call)
