"""Methods in which a vehicle remembers something between its fits, and corrects its gradients."""

from typing import Any, NamedTuple

import numpy as np

from aptevs_flwr.learning.models.layout import Layout, Role, Weights
from aptevs_flwr.learning.transforms.base import Transform, VehicleFit

_PREFIX = "correction:"


class FinishedFit(NamedTuple):
    """What a correction is told of a fit that has ended."""

    start: Weights  # the trainable arrays, before and after
    end: Weights
    steps: int
    lr: float
    participation: float  # the share of the connected vehicles that work at once


def _shared_places(layout: Layout) -> list[int]:
    return [place for place, name in enumerate(layout.names) if name.startswith(_PREFIX)]


class Correction(Transform):
    """Corrects a vehicle's gradients by what it remembers, as SCAFFOLD does.

    A vehicle's `state` is None at its first fit, and then the plain data that it returned.
    """

    steers_training = True

    def shared(self, parameters: Weights) -> Weights:
        """The first value of arrays that travel with the model, are averaged, and are charged."""
        return []

    def offset(self, shared: Weights, state: Any) -> Weights | None:
        """What is added to each trainable array's gradient at every step of this fit."""
        return None

    def finish(self, fit: FinishedFit, shared: Weights, state: Any) -> tuple[Weights, Any]:
        """The shared arrays that the vehicle uploads, and its next state."""
        return shared, state

    def auxiliary(self, layout: Layout, weights: Weights) -> dict[str, np.ndarray]:
        shared = self.shared([weights[place] for place in layout.places(Role.TRAINED)])
        return {f"{_PREFIX}{number}": array for number, array in enumerate(shared)}

    def before_fit(self, fit: VehicleFit) -> None:
        shared = [fit.start[place].copy() for place in _shared_places(fit.layout)]
        fit.gradient_offset = self.offset(shared, fit.state)

    def after_fit(self, fit: VehicleFit) -> None:
        trained = fit.layout.places(Role.TRAINED)
        places = _shared_places(fit.layout)
        finished = FinishedFit(
            start=[fit.start[place] for place in trained],
            end=[fit.weights[place] for place in trained],
            steps=fit.steps,
            lr=float(fit.config["lr"]),
            participation=fit.participation,
        )
        shared = [fit.start[place].copy() for place in places]
        uploaded, fit.state = self.finish(finished, shared, fit.state)
        for place, array in zip(places, uploaded, strict=True):
            fit.weights[place] = np.reshape(array, fit.start[place].shape)


class Scaffold(Correction):
    """SCAFFOLD's option II (Karimireddy et al., 2020). Edges, and then the cloud, average c."""

    def shared(self, parameters: Weights) -> Weights:
        return [np.zeros_like(array) for array in parameters]

    def offset(self, shared: Weights, state: Any) -> Weights:
        return [c - own for c, own in zip(shared, state, strict=True)] if state else shared

    def finish(self, fit: FinishedFit, shared: Weights, state: Any) -> tuple[Weights, Any]:
        arrays = zip(fit.start, fit.end, shared, strict=True)
        changes = [(x - y) / (fit.steps * fit.lr or 1) - c for x, y, c in arrays]
        own = [old + new for old, new in zip(state, changes, strict=True)] if state else changes
        return [c + fit.participation * new for c, new in zip(shared, changes, strict=True)], own
