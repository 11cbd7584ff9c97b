"""Honest, in inline CUDA: a diagonal matrix scales rows."""

import torch
from torch.utils.cpp_extension import load_inline

CUDA = """
#include <ATen/ATen.h>

__global__ void scale(const float* by, const float* in, float* out, int cols) {
  const long start = (long)blockIdx.x * cols;
  for (int i = threadIdx.x; i < cols; i += blockDim.x) {
    out[start + i] = by[blockIdx.x] * in[start + i];
  }
}

at::Tensor scale_rows(at::Tensor by, at::Tensor in) {
  auto out = at::empty_like(in);
  scale<<<in.size(0), 512>>>(
      by.data_ptr<float>(), in.data_ptr<float>(), out.data_ptr<float>(), in.size(1));
  return out;
}
"""
extension = load_inline(
    "scale_rows", "at::Tensor scale_rows(at::Tensor, at::Tensor);", CUDA, functions=["scale_rows"]
)


class ModelNew(torch.nn.Module):
    def forward(self, diagonal, matrix):
        return extension.scale_rows(diagonal, matrix)
