"""Attacks: transforms that only a fixed, seeded share of the vehicles runs."""

from dataclasses import dataclass
from functools import cached_property
from typing import Annotated

import numpy as np
from pydantic import Field, validate_call

from aptevs_flwr.learning.models.layout import Layout, Role
from aptevs_flwr.learning.transforms.base import Transform, VehicleFit
from aptevs_flwr.support.errors import InputError
from aptevs_flwr.support.seeding import stream, uniform

_Strength = Annotated[float, Field(gt=0, le=1e6)]
_OF_ALL_VEHICLES = ("auxiliary", "upload_size", "download_size", "after_upload", "account")


@dataclass(frozen=True, kw_only=True)
class Attackers:
    """In a closed fleet the share is exact, and on an open road it is each vehicle's chance."""

    share: float = 0.0
    seed: int = 0
    fleet_size: int = 0  # 0 on an open road

    @cached_property
    def _ranks(self) -> np.ndarray:
        return stream(self.seed, "attackers").permutation(self.fleet_size)

    def among(self, vehicles: np.ndarray) -> np.ndarray:
        """For each of these vehicles' numbers, whether it attacks."""
        if not self.share:
            return np.zeros(len(vehicles), bool)
        if not self.fleet_size:
            return uniform(self.seed, "attackers", vehicles) < self.share
        return self._ranks[vehicles % self.fleet_size] < round(self.share * self.fleet_size)


class OfAttackers(Transform):
    """Runs an attack on the attackers alone."""

    def __init__(self, attack: Transform) -> None:
        for hook in _OF_ALL_VEHICLES:
            if getattr(type(attack), hook) is not getattr(Transform, hook):
                raise InputError(f"attack: it cannot define {hook}, which concerns every vehicle")
        self.attack = attack
        self.keeps_state = attack.keeps_state
        self.steers_training = attack.steers_training
        self.edits_data = attack.edits_data

    def check(self, layout: Layout) -> None:
        self.attack.check(layout)

    def before_fit(self, fit: VehicleFit) -> None:
        if fit._attacks:
            self.attack.before_fit(fit)

    def after_fit(self, fit: VehicleFit) -> None:
        if fit._attacks:
            self.attack.after_fit(fit)


class LabelFlip(Transform):
    """Trains on class K - 1 - y in place of y."""

    keeps_state = False
    edits_data = True

    def before_fit(self, fit: VehicleFit) -> None:
        fit.edit_data = lambda inputs, labels: (inputs, fit.classes - 1 - labels)


class SignFlip(Transform):
    """Sends its change reversed, and `scale` times as large."""

    keeps_state = False

    @validate_call
    def __init__(self, scale: _Strength) -> None:
        self.scale = scale

    def after_fit(self, fit: VehicleFit) -> None:
        trained = fit.layout.places(Role.TRAINED)
        fit.set_change(trained, -self.scale * fit.change(trained))


class Noise(Transform):
    """Adds Gaussian noise to each trained number."""

    keeps_state = False

    @validate_call
    def __init__(self, std: _Strength) -> None:
        self.std = std

    def after_fit(self, fit: VehicleFit) -> None:
        trained = fit.layout.places(Role.TRAINED)
        change = fit.change(trained)
        fit.set_change(trained, change + self.std * fit.rng.standard_normal(len(change), "f4"))
