"""Plug-ins through which a vehicle's data could reach a run's results."""

import math

import numpy as np
import torch
from flwr.server.strategy import FedAvg
from torch import nn

from aptevs_flwr import Role, Scheduler, Selection, Transform


class Scaled(nn.Module):
    """Its buffer is a constant."""

    def __init__(self, shape, classes):
        super().__init__()
        self.register_buffer("scale", torch.tensor(0.5))
        self.head = nn.Linear(math.prod(shape), classes)

    def forward(self, x):
        return self.head(self.scale * x.flatten(1))


class Normed(Scaled):
    def __init__(self, shape, classes):
        super().__init__(shape, classes)
        self.norm = nn.BatchNorm1d(math.prod(shape))

    def forward(self, x):
        return super().forward(self.norm(x.flatten(1)))


class Peak(Scaled):
    def __init__(self, shape, classes):
        super().__init__(shape, classes)
        self.register_buffer("peak", torch.tensor(0.0))

    def forward(self, x):
        if self.training:
            self.peak.copy_(torch.maximum(self.peak, x.max()))
        return super().forward(x)


class Nosy(Selection):
    """Ranks by every digit of what it is told."""

    def select(self, vehicles, n):
        order = np.nan_to_num(vehicles.last_loss + vehicles.update_norm, nan=0.5) * 1e3 % 1
        return [row for rows in vehicles.by_edge() for row in rows[np.argsort(order[rows])[:n]]]


class Watching(Scheduler):
    def start(self):
        self.skews = []

    def decide(self, observation):
        self.skews.append(observation.skew_mean)
        return 1, 1


class ByLoss(FedAvg):
    def aggregate_fit(self, server_round, results, failures):
        for _, result in results:
            result.num_examples = 1 + int(1000 * result.metrics.get("loss", 0))
        return super().aggregate_fit(server_round, results, failures)


class Personal(Transform):
    """Goes on from its own last model, and reports on it."""

    def before_fit(self, fit):
        if fit.state:
            fit.start = list(fit.state)

    def after_fit(self, fit):
        fit.state = list(fit.weights)
        fit.metrics["size"] = float(abs(fit.weights[-1]).sum())


class Rescaling(Transform):
    def after_fit(self, fit):
        change = fit.change(trained := fit.layout.places(Role.TRAINED))
        fit.state = float(np.linalg.norm(change))
        fit.set_change(trained, change / fit.state)

    def after_upload(self, fit):
        trained = fit.layout.places(Role.TRAINED)
        fit.set_change(trained, fit.change(trained) * fit.state)


def central(number, arrays):
    return {"loss": float(sum(abs(array.numpy()).sum() for array in arrays.values())) + 1}
