"""Brings a fit's batches to the device."""

from collections.abc import Callable
from typing import Any

import torch

from aptevs_flwr.learning.data.base import Data
from aptevs_flwr.learning.data.batches import mapped
from aptevs_flwr.learning.data.datasets import Dataset
from aptevs_flwr.learning.data.shards import Minibatches, edited
from aptevs_flwr.support.errors import blame

Batches = Callable[[slice], tuple[Any, Any]]  # takes one of a work's `batches`


class Feed:
    """From one array. On a GPU the whole dataset stays on the card."""

    def __init__(self, data: Dataset, device: torch.device, resident: bool) -> None:
        self.data = data
        self.device = device
        self.labels = torch.tensor(data.labels, device=device)
        self.inputs = torch.from_numpy(data.inputs(slice(None))).to(device) if resident else None

    def shard(self, minibatches: Minibatches) -> tuple[torch.Tensor, torch.Tensor]:
        """All of a fit's inputs and targets, on the device."""
        if self.inputs is None or minibatches.edit:
            inputs, labels = edited(
                minibatches, self.data.inputs(minibatches.rows), self.data.labels[minibatches.rows]
            )
            return torch.from_numpy(inputs).to(self.device), torch.from_numpy(labels).to(
                self.device
            )
        rows = torch.tensor(minibatches.rows, device=self.device)
        return self.inputs[rows], self.labels[rows]

    def batches(self, minibatches: Minibatches) -> Batches:
        """A function from a step's slice to its inputs and targets."""
        inputs, labels = self.shard(minibatches)
        order = torch.tensor(minibatches.order, device=self.device)
        return lambda batch: (inputs[order[batch]], labels[order[batch]])


class LazyFeed:
    """From a Dataset that is read a batch at a time."""

    def __init__(self, data: Data, device: torch.device) -> None:
        self.data = data
        self.device = device

    def batches(self, minibatches: Minibatches) -> Batches:
        """A function from a step's slice to its inputs and targets."""

        def read(batch: slice) -> tuple[Any, Any]:
            pair = self.data.batch(minibatches.rows[minibatches.order[batch]])
            with blame("fit.edit_data"):
                pair = minibatches.edit(*pair) if minibatches.edit else pair
            return mapped(lambda tensor: tensor.to(self.device), tuple(pair))

        return read


def feed_of(data: Data, device: torch.device) -> Feed | LazyFeed:
    if isinstance(data, Dataset):
        return Feed(data, device, resident=device.type == "cuda")
    return LazyFeed(data, device)
