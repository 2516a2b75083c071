import math

import torch
from torch import nn


class Backbone(nn.Module):
    """A fixed layer in a narrow type, under a head that trains."""

    def __init__(self, shape, classes, kind, held):
        super().__init__()
        draws = torch.randn(math.prod(shape), 32, generator=torch.Generator().manual_seed(0))
        base = (9 * draws).to(getattr(torch, kind))
        if held == "buffer":
            self.register_buffer("base", base)
        else:
            self.base = nn.Parameter(base, requires_grad=False)
        self.head = nn.Linear(32, classes)

    def forward(self, x):
        return self.head(x.flatten(1) @ self.base.float() / 72)


def one_output(shape):
    return nn.Sequential(nn.Flatten(), nn.Linear(math.prod(shape), 8), nn.ReLU(), nn.Linear(8, 1))
