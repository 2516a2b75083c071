"""SGD on an edge's vehicles as one vectorised model, which is what keeps a GPU busy."""

import threading
from collections import defaultdict
from functools import partial

import numpy as np
import torch
from torch import nn
from torch.func import functional_call, vmap

from aptevs_flwr.learning.data.datasets import Dataset
from aptevs_flwr.learning.data.shards import Minibatches
from aptevs_flwr.learning.engines.base import Sgd, Trained, Trainer
from aptevs_flwr.learning.engines.determinism import fix_arithmetic
from aptevs_flwr.learning.engines.feeds import Feed
from aptevs_flwr.learning.models import tensors
from aptevs_flwr.learning.models.layout import Role, Weights
from aptevs_flwr.support.interrupts import check_interrupt


def _scores(
    module: nn.Module, state: dict[str, torch.Tensor], inputs: torch.Tensor
) -> torch.Tensor:
    return vmap(partial(functional_call, module))(state, inputs)


def can_batch(module: nn.Module, shape: tuple[int, ...], device: torch.device, bf16: bool) -> bool:
    """False for dropout, tied weights, control flow that depends on data, and mixed types."""
    module = tensors.copy_of(module, shares_frozen=device.type == "cpu").to(device).train()
    entries = tensors.layout_of(module).entries
    if any(e.tied_to or (e.narrow_type and e.role is not Role.FROZEN) for e in entries):
        return False
    if any(vars(parameter) for parameter in module.parameters()):  # stacked tensors lack these
        return False
    state = {
        name: torch.stack([tensor.detach()] * 2).requires_grad_(tensor.requires_grad)
        for name, tensor in tensors.fitted(module).items()
    }
    try:
        with torch.autocast(device.type, torch.bfloat16, enabled=bf16):
            scores = _scores(module, state, torch.zeros(2, 2, *shape, device=device))
        scores.float().sum().backward()
    except (RuntimeError, ValueError):
        return False
    return True


class BatchedTrainer(Trainer):
    """Trains fits with equal numbers of rows and steps together, through `torch.func.vmap`."""

    def __init__(self, module: nn.Module, data: Dataset, device: torch.device, bf16: bool) -> None:
        fix_arithmetic()
        self.module = module.to(device).train()
        self.feed = Feed(data, device, resident=True)
        self.device = device
        self.bf16 = bf16
        self._lock = threading.Lock()  # functional_call swaps the module's tensors in place

    def fit(self, start: Weights, fits: list[Minibatches], sgd: Sgd, threads: int) -> list[Trained]:
        cohorts = defaultdict(list)  # only equal shards with equal steps can go together
        for index, minibatches in enumerate(fits):
            cohorts[len(minibatches.rows), len(minibatches.batches)].append(index)
        trained: dict[int, Trained] = {}
        with self._lock:
            for indices in cohorts.values():
                results = self._fit_cohort(start, sgd, [fits[index] for index in indices])
                trained.update(zip(indices, results, strict=True))
        return [trained[index] for index in range(len(fits))]

    def _named(self, weights: Weights) -> dict[str, torch.Tensor]:
        pairs = zip(tensors.fitted(self.module), weights, strict=True)
        return {name: torch.tensor(array, device=self.device) for name, array in pairs}

    def _fit_cohort(self, start: Weights, sgd: Sgd, fits: list[Minibatches]) -> list[Trained]:
        check_interrupt()
        count = len(fits)
        device = self.device
        inputs, labels = map(torch.stack, zip(*map(self.feed.shard, fits), strict=True))
        order = torch.tensor(np.stack([minibatches.order for minibatches in fits]), device=device)
        vehicles = torch.arange(count, device=device)[:, None]
        anchors = self._named(sgd.anchor or start)
        state = {name: torch.stack([tensor] * count) for name, tensor in self._named(start).items()}
        moving = [name for name, t in tensors.fitted(self.module).items() if t.requires_grad]
        parameters = [state[name].requires_grad_() for name in moving]
        totals = torch.zeros(count, device=device)
        for batch in fits[0].batches:
            rows = order[:, batch]
            with torch.autocast(device.type, torch.bfloat16, enabled=self.bf16):
                scores = _scores(self.module, state, inputs[vehicles, rows])
            losses = nn.functional.cross_entropy(
                scores.float().transpose(1, 2), labels[vehicles, rows], reduction="none"
            )
            gradients = torch.autograd.grad(
                losses.mean(1).sum(), parameters, materialize_grads=True
            )
            with torch.no_grad():
                totals += losses.sum(1)
                for name, parameter, gradient in zip(moving, parameters, gradients, strict=True):
                    if sgd.proximal_mu:
                        parameter.lerp_(anchors[name], sgd.lr * sgd.proximal_mu)
                    parameter.sub_(gradient, alpha=sgd.lr)
        arrays = [tensor.detach().cpu().numpy() for tensor in state.values()]
        return [
            Trained([np.asarray(array[i]) for array in arrays], total / order.shape[1])
            for i, total in enumerate(totals.tolist())
        ]
