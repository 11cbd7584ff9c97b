"""How precisely torch computes in fp32.

Every version has one switch for matrix products and one for cuDNN. From 2.9 each operation has its
own too, and torch refuses to read the older switches while the two sets disagree.
"""

from dataclasses import astuple, dataclass
from typing import Any, Self

import torch

# Also what an operation gets if it has no setting, and neither has its backend.
EXACT = "ieee"
BY_OPERATION = hasattr(torch.backends.cudnn, "conv")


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
        if BY_OPERATION:
            return cls(*(each.fp32_precision.replace("none", EXACT) for each in _switches()))
        matmul = "tf32" if torch.backends.cuda.matmul.allow_tf32 else EXACT
        cudnn = "tf32" if torch.backends.cudnn.allow_tf32 else EXACT
        on_cpu = "bf16" if torch.get_float32_matmul_precision() == "medium" else EXACT
        return cls(matmul=matmul, conv=cudnn, rnn=cudnn, cpu_matmul=on_cpu)

    def apply(self) -> None:
        backends: Any = torch.backends
        if BY_OPERATION:
            for whole in (backends, backends.cudnn, backends.mkldnn):
                whole.fp32_precision = "none"
        # The older switches first, since they overwrite the newer ones, and must agree with them.
        lowered = "medium" if self.cpu_matmul == "bf16" else "high"
        is_exact = self.matmul == self.cpu_matmul == EXACT
        torch.set_float32_matmul_precision("highest" if is_exact else lowered)
        backends.cudnn.allow_tf32 = self.conv == "tf32"
        if BY_OPERATION:
            for switch, value in zip(_switches(), astuple(self), strict=True):
                switch.fp32_precision = value.replace(EXACT, "none")


FULL = Fp32Precision()
TORCH_DEFAULT = Fp32Precision(conv="tf32", rnn="tf32")
TF32 = Fp32Precision(matmul="tf32", conv="tf32", rnn="tf32")
