"""aptevs run code_dirs=[examples] selection=my_policies.Strongest bandwidth=my_policies.ByNeed"""

import numpy as np

from aptevs_flwr import Bandwidth, Selection, Vehicles


class Strongest(Selection):
    """At each edge, the n vehicles with the best mean signal."""

    def select(self, vehicles: Vehicles, n: int) -> list[int]:
        ranked = (rows[np.argsort(-vehicles.snr_hz[rows])] for rows in vehicles.by_edge())
        return [row for rows in ranked for row in rows[:n]]


class ByNeed(Bandwidth):
    """More bandwidth for a weaker signal."""

    def share(self, vehicles: Vehicles) -> np.ndarray:
        return 1 / np.log2(1 + vehicles.snr_hz / self.scenario.bandwidth_hz)
