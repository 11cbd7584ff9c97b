"""How precisely torch computes in fp32. It has two sets of switches, and refuses a mixture."""

from dataclasses import astuple, dataclass
from typing import Any, Self

import torch

# Also what an operation gets if it has no setting, and neither has its backend.
EXACT = "ieee"


def _switches() -> list[Any]:
    backends: Any = torch.backends
    gpu = backends.cuda.matmul, backends.cudnn.conv, backends.cudnn.rnn
    return [*gpu, backends.mkldnn.matmul, backends.mkldnn.conv, backends.mkldnn.rnn]


@dataclass(frozen=True)
class Fp32Precision:
    matmul: str = EXACT
    conv: str = EXACT
    rnn: str = EXACT
    cpu_matmul: str = EXACT
    cpu_conv: str = EXACT
    cpu_rnn: str = EXACT

    @classmethod
    def current(cls) -> Self:
        return cls(*(each.fp32_precision.replace("none", EXACT) for each in _switches()))

    def apply(self) -> None:
        backends: Any = torch.backends
        for whole in (backends, backends.cudnn, backends.mkldnn):
            whole.fp32_precision = "none"
        # The older switches first, since they overwrite the newer ones, and must agree with them.
        lowered = "medium" if self.cpu_matmul == "bf16" else "high"
        is_exact = self.matmul == self.cpu_matmul == EXACT
        torch.set_float32_matmul_precision("highest" if is_exact else lowered)
        backends.cudnn.allow_tf32 = self.conv == "tf32"
        for switch, value in zip(_switches(), astuple(self), strict=True):
            switch.fp32_precision = value.replace(EXACT, "none")


FULL = Fp32Precision()
TORCH_DEFAULT = Fp32Precision(conv="tf32", rnn="tf32")
TF32 = Fp32Precision(matmul="tf32", conv="tf32", rnn="tf32")
