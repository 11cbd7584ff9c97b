import torch
from torch import nn


class Model(nn.Module):
    def forward(self, diagonal, matrix):
        return torch.diag(diagonal) @ matrix


def get_inputs():
    return [torch.rand(256), torch.rand(256, 256)]


def get_init_inputs():
    return []
