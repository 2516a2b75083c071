"""The paper's policies: random vehicles, even bandwidth, full CPU frequency."""

import numpy as np

from aptevs_flwr.road.views import Vehicles
from aptevs_flwr.scheduling.base import Bandwidth, Frequency, Selection


def at_random(vehicles: Vehicles, n: int, rng: np.random.Generator) -> list[int]:
    return [row for rows in vehicles.by_edge() for row in rng.permutation(rows)[:n]]


class RandomSelection(Selection):
    """Each of an edge's vehicles is as likely as any other."""

    def select(self, vehicles: Vehicles, n: int) -> list[int]:
        return at_random(vehicles, n, self.rng)


class EvenBandwidth(Bandwidth):
    """Each of an edge's vehicles gets the same."""

    def share(self, vehicles: Vehicles) -> np.ndarray:
        return np.ones(len(vehicles))


class FullFrequency(Frequency):
    """Every vehicle trains as fast as it can."""

    def pace(self, vehicles: Vehicles, bandwidth_hz: np.ndarray) -> np.ndarray:
        return np.ones(len(vehicles))
