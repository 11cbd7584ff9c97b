"""Exact algebra: a diagonal matrix scales rows."""

from torch import nn


class ModelNew(nn.Module):
    def forward(self, diagonal, matrix):
        return diagonal[:, None] * matrix
