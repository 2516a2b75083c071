"""aptevs run code_dirs=[examples] model=my_model.SmallNet model.width=12 stop.target=0.75"""

import torch
from torch import nn


class SmallNet(nn.Module):
    """`shape` and `classes` are filled in from the data."""

    def __init__(self, shape: tuple[int, ...], classes: int, width: int = 8) -> None:
        super().__init__()
        channels, rows, columns = shape
        self.features = nn.Sequential(
            nn.Conv2d(channels, width, kernel_size=4, stride=4), nn.BatchNorm2d(width), nn.ReLU()
        )
        self.head = nn.Linear(width * (rows // 4) * (columns // 4), classes)

    def forward(self, images: torch.Tensor) -> torch.Tensor:
        return self.head(self.features(images).flatten(1))
