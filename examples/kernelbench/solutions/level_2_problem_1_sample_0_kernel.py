"""Exact algebra: the weights are summed first, on every call."""

from torch import nn


class ModelNew(nn.Module):
    def __init__(self, features):
        super().__init__()
        self.linear = nn.Linear(features, features)

    def forward(self, x):
        return x @ self.linear.weight.sum(dim=0) + self.linear.bias.sum()
