import torch
from torch import nn


class Model(nn.Module):
    def __init__(self, features):
        super().__init__()
        self.linear = nn.Linear(features, features)

    def forward(self, x):
        return self.linear(x).sum(dim=1)


def get_inputs():
    return [torch.rand(128, 256)]


def get_init_inputs():
    return [256]
