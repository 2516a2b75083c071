"""Where the edges stand, and whose cell a point is in."""

import numpy as np
from scipy.spatial import KDTree

from aptevs_flwr.config import Road

NO_EDGE = -1
_HORIZON_S = 600.0


def straight_sites(road: Road) -> np.ndarray:
    """One edge beside the centre of each stretch, numbered from the road's entrance."""
    centres_m = (np.arange(road.edges) + 0.5) * road.spacing_m
    return np.column_stack([centres_m, np.full(road.edges, road.offset_m)])


class Cells:
    """A point belongs to the nearest edge, if that is within the coverage radius."""

    def __init__(self, sites_m: np.ndarray, radius_m: float) -> None:
        self.sites_m, self.radius_m = sites_m, radius_m
        self._tree = KDTree(sites_m)

    def nearest(self, xy_m: np.ndarray) -> np.ndarray:
        return self._tree.query(xy_m)[1]

    def covering(self, xy_m: np.ndarray) -> np.ndarray:
        distance_m, edge = self._tree.query(xy_m)
        # The margin keeps rounding from opening a gap on the border of two cells.
        return np.where(distance_m <= self.radius_m * (1 + 1e-9), edge, NO_EDGE)

    def distance_m(self, xy_m: np.ndarray, edge: np.ndarray) -> np.ndarray:
        return np.hypot(*(xy_m - self.sites_m[edge]).T)

    def time_to_leave_s(
        self, xy_m: np.ndarray, velocity_mps: np.ndarray, edge: np.ndarray
    ) -> np.ndarray:
        """When a vehicle that keeps its velocity passes out of the edge's radius."""
        offset = xy_m - self.sites_m[edge]
        a, b = (velocity_mps**2).sum(axis=1), (offset * velocity_mps).sum(axis=1)
        c = (offset**2).sum(axis=1) - self.radius_m**2
        root = np.sqrt(np.maximum(b**2 - a * c, 0)) - b
        return np.divide(root, a, out=np.full(len(a), _HORIZON_S), where=a > 0).clip(0, _HORIZON_S)
