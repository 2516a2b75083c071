"""aptevs run code_dirs=[examples] task=my_dataset.Tones stop.target=0.9"""

import torch
from torch.utils.data import Dataset


class Tones(Dataset):
    """Made-up data: ten pitches in noise. It is built once with `train` true, and once false."""

    def __init__(self, train: bool, noise: float = 1.0) -> None:
        generator = torch.Generator().manual_seed(int(train))
        count = 4000 if train else 1000
        self.labels = torch.arange(count) % 10
        angles = (self.labels[:, None] + 1) * torch.linspace(0, 2 * torch.pi, 64)
        self.signals = angles.sin() + noise * torch.randn(count, 64, generator=generator)

    def __len__(self) -> int:
        return len(self.labels)

    def __getitem__(self, index: int) -> tuple[torch.Tensor, int]:
        return self.signals[index], int(self.labels[index])
