"""Two small networks for which others have published federated results."""

import math
from collections.abc import Sequence

from torch import nn


def dropout_mlp(shape: Sequence[int], classes: int) -> nn.Module:
    """One hidden layer of 200, as in Shaoxiong Ji's implementation of FedAvg."""
    return nn.Sequential(
        nn.Flatten(),
        nn.Linear(math.prod(shape), 200),
        nn.Dropout(0.5),
        nn.ReLU(),
        nn.Linear(200, classes),
    )


def lenet(shape: Sequence[int], classes: int) -> nn.Module:
    """The CNN of NIID-Bench (Li et al., 2022). Pooling before ReLU gives the same function."""
    channels, *sides = shape
    features = 16 * math.prod(((side - 4) // 2 - 4) // 2 for side in sides)
    return nn.Sequential(
        nn.Conv2d(channels, 6, 5),
        nn.MaxPool2d(2),
        nn.ReLU(),
        nn.Conv2d(6, 16, 5),
        nn.MaxPool2d(2),
        nn.ReLU(),
        nn.Flatten(),
        nn.Linear(features, 120),
        nn.ReLU(),
        nn.Linear(120, 84),
        nn.ReLU(),
        nn.Linear(84, classes),
    )
