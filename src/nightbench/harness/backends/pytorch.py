"""PyTorch, and whatever launches through it, such as Triton and C++ extensions."""

from typing import Any

import torch
from numpy.typing import NDArray

from nightbench.harness.backends.base import Backend
from nightbench.harness.clocks import Call, Timing, cuda_events
from nightbench.harness.verify import Output
from nightbench.records import NightbenchError
from nightbench.records.job import Device


class PyTorch(Backend):
    def __init__(self, framework: str, device: Device) -> None:
        super().__init__(framework, device)
        if device == "cuda":
            if not torch.backends.cuda.is_built():
                raise NightbenchError(f"torch {torch.__version__} has no CUDA build")
            torch.cuda.init()
        torch.backends.cuda.matmul.allow_tf32 = False
        torch.backends.cudnn.allow_tf32 = False

    def libraries(self) -> dict[str, str]:
        versions = super().libraries() | {"torch": str(torch.__version__)}
        if self.device == "cuda":
            versions["torch_cuda"] = str(torch.version.cuda)
        return versions

    def upload(self, array: NDArray[Any]) -> Any:
        return torch.from_numpy(super().upload(array)).to(self.device)

    def download(self, value: Any) -> Output:
        if not isinstance(value, torch.Tensor):
            return super().download(value)
        dtype = str(value.dtype).removeprefix("torch.")
        if value.is_floating_point() and value.element_size() < 4:  # NumPy lacks most of these.
            value = value.float()
        return Output(value.numpy(force=True), dtype)

    def wait(self, outputs: Any) -> None:
        if self.device == "cuda":
            torch.cuda.synchronize()

    def sample_device(self, call: Call) -> Timing:
        try:
            return cuda_events.sample_graph(call)
        except cuda_events.NotCapturable as refusal:
            # A capture that failed leaves the allocator believing that one is under way.
            self.damaged = True
            why = str(refusal)
        return cuda_events.sample_launches(call, why)
