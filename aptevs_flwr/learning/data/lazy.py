"""A user's Dataset that is read a batch at a time, so that memory follows the batch."""

import hashlib
from collections.abc import Mapping
from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch.utils.data import default_collate

from aptevs_flwr.learning.data import sources
from aptevs_flwr.learning.data.base import Data, Split, Trial, class_numbers
from aptevs_flwr.learning.data.batches import mapped
from aptevs_flwr.learning.objectives import Objective
from aptevs_flwr.settings import plugins
from aptevs_flwr.settings.base import Plugin
from aptevs_flwr.settings.learning import Task
from aptevs_flwr.support.errors import InputError, RunError, blame
from aptevs_flwr.support.seeding import global_generators

_SPOT_CHECKS = 16


def _stacked(items: list[Any]) -> Any:
    return default_collate([sources.pair_of(item, "task") for item in items])


def _without_doubles(tensor: torch.Tensor) -> torch.Tensor:
    return tensor.float() if tensor.dtype == torch.float64 else tensor


class LazyDataset(Data):
    """Holds only the labels, and asks the user's Dataset for each batch."""

    def __init__(self, task: Task, split: Split, objective: Objective) -> None:
        self.objective = objective
        self.collate = _stacked
        if task.collate:
            self.collate = plugins.locate("task.collate", Plugin(_target_=task.collate))
        try:
            with blame("task"), global_generators(0):
                self.items = sources.own_dataset(task, split)
                if not len(self.items):
                    raise InputError(f"task: its {split} set is empty")
                self._spots = np.unique(
                    np.linspace(0, len(self.items) - 1, _SPOT_CHECKS, dtype=int)
                )
                inputs, targets = self.batch(np.arange(min(len(self.items), 4)))
                labels = self._labels() if objective.labels else self._placeholders(targets)
        except RunError as error:
            hint = "" if task.collate else ". Items that cannot be stacked need a task.collate"
            raise InputError(f"{error}{hint}") from None
        self.shape = tuple(inputs.shape[1:]) if isinstance(inputs, torch.Tensor) else ()
        if task.collate:  # it may pad each batch to another length
            self.shape = self.shape if self._has_one_shape(inputs) else ()
        super().__init__(labels, None)

    def _has_one_shape(self, first: Any) -> bool:
        with global_generators(0):
            others = (self.batch(np.array([row]))[0] for row in self._spots)
            return bool(self.shape) and all(x.shape[1:] == first.shape[1:] for x in others)

    def _label_of(self, row: int) -> np.ndarray:
        return np.asarray(self.batch(np.array([row]))[1])[0]

    def _labels(self) -> np.ndarray:
        """From its `targets`, as torchvision's datasets have them, or else from one pass."""
        listed = np.asarray(getattr(self.items, "targets", ()))
        is_right = len(listed) == len(self.items) and all(
            np.array_equal(listed[row], self._label_of(row)) for row in self._spots
        )
        if not is_right:
            listed = np.array([self._label_of(row) for row in range(len(self.items))])
        return class_numbers(listed, "task")

    def _placeholders(self, targets: Any) -> np.ndarray:
        """They take no memory, and tell only how wide a target is."""
        width = targets[0].numel() if isinstance(targets, torch.Tensor) else 0
        return np.broadcast_to(np.float32(0), (len(self.items), width))

    def batch(self, rows: np.ndarray) -> tuple[Any, Any]:
        with blame("task"):
            collated = self.collate([self.items[row] for row in rows.tolist()])
        if isinstance(collated, Mapping | torch.Tensor) or len(collated) != 2:
            raise RunError("task.collate must return a pair: the inputs and the targets")
        inputs, targets = mapped(_without_doubles, tuple(collated))
        return inputs, targets

    @property
    def trial(self) -> Trial:
        def trial(module: Any, count: int) -> Any:
            inputs, targets = self.batch(np.arange(count) % len(self))
            if module.training:
                return self.objective.training_loss(module, inputs, targets)
            return module(inputs)

        return trial

    @cached_property
    def digest(self) -> str:
        """Of its length and a few items, since it may be too large to read through."""
        total = hashlib.sha256(str(len(self)).encode())
        with global_generators(0):
            for row in self._spots:
                batch = self.batch(np.array([row]))
                mapped(lambda part: total.update(part.numpy().tobytes()), batch)
        return total.hexdigest()
