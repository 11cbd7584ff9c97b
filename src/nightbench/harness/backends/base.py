"""What a measurement needs from a framework. As it stands, this is the NumPy backend."""

from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from nightbench.harness.case import Function
from nightbench.harness.clocks import Call, Timing
from nightbench.harness.verify import Output, leaves
from nightbench.records.job import Device


class Backend:
    def __init__(self, framework: str, device: Device) -> None:
        self.framework = framework
        self.device = device
        # Set when this process should not be trusted with another cell.
        self.damaged = False

    def libraries(self) -> dict[str, str]:
        versions = {"numpy": np.__version__}
        with suppress(ImportError):
            import scipy

            versions["scipy"] = scipy.__version__
        return versions

    def bind(self, function: Function, inputs: Sequence[Any]) -> Call:
        """The call to time, with the arrays among its inputs already on the device."""
        return partial(
            function, *(self.upload(v) if isinstance(v, np.ndarray) else v for v in inputs)
        )

    def fetch(self, output: Any) -> list[Output]:
        return [self.download(leaf) for leaf in leaves(output)]

    def upload(self, array: NDArray[Any]) -> Any:
        """Always a copy, so that a case cannot change what the reference is given."""
        return array.copy(order="K")

    def download(self, value: Any) -> Output:
        array = np.asarray(value)
        return Output(array, array.dtype.name)

    def wait(self, outputs: Any) -> None:
        """Return once `outputs` have been computed."""

    def sample_device(self, call: Call) -> Timing:
        raise NotImplementedError(f"{self.framework} has no device clock")
