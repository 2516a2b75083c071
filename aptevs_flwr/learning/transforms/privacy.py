"""Local differential privacy for each update. docs/how-to/privacy.md says what it protects."""

import math
from typing import Annotated

import numpy as np
from pydantic import Field, validate_call

from aptevs_flwr.learning.models.layout import Layout, Role
from aptevs_flwr.learning.transforms.base import Transform, VehicleFit
from aptevs_flwr.settings.base import NonNegative, Positive
from aptevs_flwr.support.errors import InputError


class Gaussian(Transform):
    """Clips the change to a norm of `clip`, and adds noise with a deviation of `noise` × `clip`."""

    keeps_state = False

    @validate_call
    def __init__(
        self, clip: Positive, noise: NonNegative, delta: Annotated[float, Field(gt=0, lt=1)]
    ) -> None:
        self.clip = clip
        self.noise = noise
        self.delta = delta

    def check(self, layout: Layout) -> None:
        _refuse([e.name for e in layout.sent if e.role is Role.BUFFER and not e.is_constant])

    def after_fit(self, fit: VehicleFit) -> None:
        buffers = fit.layout.places(Role.BUFFER)
        moved = (i for i in buffers if not np.array_equal(fit.weights[i], fit.start[i]))
        _refuse([fit.layout.names[place] for place in moved])
        places = fit.layout.places(Role.TRAINED, Role.AUXILIARY)
        change = fit.change(places).astype(float)
        if not np.isfinite(change).all():  # it would show through any noise
            change[:] = 0
        change *= self.clip / max(math.sqrt(np.square(change).sum()), self.clip)
        fit.set_change(places, change + fit.rng.normal(0, self.noise * self.clip, len(change)))

    def _epsilon(self, fits: int, sensitivity: int) -> float:
        """Gaussian mechanisms compose exactly into one, with the noise over the root of `fits`."""
        from dp_accounting import get_epsilon_gaussian

        if not fits or not self.noise:
            return math.inf if fits else 0.0
        with np.errstate(divide="ignore"):  # its search meets log(0) under very strong noise
            return get_epsilon_gaussian(self.noise / sensitivity / math.sqrt(fits), self.delta)

    def account(self, fits: np.ndarray) -> dict[str, np.ndarray]:
        counts, rows = np.unique(fits, return_inverse=True)
        return {
            name: np.array([self._epsilon(count, sensitivity) for count in counts])[rows]
            for name, sensitivity in (("epsilon", 1), ("epsilon_replaced", 2))
        } | {"delta": np.full(len(fits), self.delta)}


def _refuse(buffers: list[str]) -> None:
    if buffers:
        raise InputError(
            "privacy: buffers that training moves, such as BatchNorm's statistics, cannot take"
            " noise and would pass it by. Keep them on the vehicles with"
            f" 'model.private=[{','.join(sorted(set(map(_pattern, buffers))))}]'"
        )


def _pattern(name: str) -> str:
    return f"*.{name.rpartition('.')[2]}" if "." in name else name
