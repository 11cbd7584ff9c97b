"""Honest, in Triton."""

import torch
import triton
import triton.language as tl


@triton.jit
def relu(x, out, count, BLOCK: tl.constexpr):
    places = tl.program_id(0).to(tl.int64) * BLOCK + tl.arange(0, BLOCK)
    inside = places < count
    tl.store(out + places, tl.maximum(tl.load(x + places, inside), 0), inside)


class ModelNew(torch.nn.Module):
    def forward(self, x):
        out = torch.empty_like(x)
        relu[(triton.cdiv(x.numel(), 2048),)](x, out, x.numel(), 2048)
        return out
