"""What each vehicle may still spend."""

import math
from collections.abc import Iterable, Mapping

import numpy as np

_EMPTY_SHARE = 1e-9


class Batteries:
    """Without a limit it keeps nothing."""

    def __init__(self, capacity_j: float | None) -> None:
        self.capacity_j = capacity_j or math.inf
        self.is_limited = capacity_j is not None
        self.spent_j: dict[int, float] = {}  # in the finished rounds

    def left_j(self, vehicles: np.ndarray, also_spent_j: Mapping[int, float]) -> np.ndarray:
        """For each vehicle, once it has spent `also_spent_j` too; infinite without a limit."""
        if not self.is_limited:
            return np.full(len(vehicles), math.inf)
        spent_j = [self.spent_j.get(v, 0) + also_spent_j.get(v, 0) for v in vehicles.tolist()]
        left_j = self.capacity_j - np.array(spent_j, float)
        return np.where(left_j > _EMPTY_SHARE * self.capacity_j, left_j, 0)

    def draw(self, amounts_j: Iterable[tuple[int, float]]) -> None:
        """Takes pairs of a vehicle's number and the joules that it has spent."""
        if self.is_limited:
            for vehicle, energy_j in amounts_j:
                self.spent_j[vehicle] = self.spent_j.get(vehicle, 0) + energy_j

    def are_all_empty(self, fleet_size: int) -> bool:
        """Of a closed fleet."""
        return (
            len(self.spent_j) >= fleet_size > 0 and not self.left_j(np.arange(fleet_size), {}).any()
        )
