"""Path loss and line of sight: 3GPP TR 38.901's urban cells, and TR 37.885's highway."""

from dataclasses import dataclass

import numpy as np

VEHICLE_HEIGHT_M = 1.5
_LIGHT_MPS = 3e8


@dataclass(frozen=True, kw_only=True)
class Environment:
    """Pairs are (in sight, out of sight). Distances are along the ground."""

    edge_height_m: float
    shadowing_db: tuple[float, float]
    decorrelation_m: tuple[float, float]

    def losses_db(self, distance_m: np.ndarray, carrier_ghz: float) -> tuple[np.ndarray, ...]:
        """The path loss in sight, and out of sight."""
        raise NotImplementedError

    def los_probability(self, distance_m: np.ndarray) -> np.ndarray:
        """The chance of a line of sight."""
        raise NotImplementedError


@dataclass(frozen=True, kw_only=True)
class Urban(Environment):
    """TR 38.901, Tables 7.4.1-1 and 7.5-6."""

    los: tuple[float, float, float]  # intercept, slope before the breakpoint, breakpoint term
    nlos: tuple[float, float, float]  # intercept, distance slope, frequency slope
    los_range_m: float

    def losses_db(self, distance_m: np.ndarray, carrier_ghz: float) -> tuple[np.ndarray, ...]:
        """Held at their 10 m value below 10 m."""
        distance_m = np.maximum(distance_m, 10.0)
        rise_m = self.edge_height_m - VEHICLE_HEIGHT_M
        log_d = np.log10(np.hypot(distance_m, rise_m))
        log_f = np.log10(carrier_ghz)
        # Note 1 of the table, with an environment height of 1 m.
        heights = (self.edge_height_m - 1) * (VEHICLE_HEIGHT_M - 1)
        breakpoint_m = 4 * heights * carrier_ghz * 1e9 / _LIGHT_MPS
        intercept, slope, term = self.los
        far = 40 * log_d - term * np.log10(breakpoint_m**2 + rise_m**2)
        los_db = intercept + 20 * log_f + np.where(distance_m <= breakpoint_m, slope * log_d, far)
        intercept, slope, frequency_slope = self.nlos
        return los_db, np.maximum(los_db, intercept + slope * log_d + frequency_slope * log_f)

    def los_probability(self, distance_m: np.ndarray) -> np.ndarray:
        """Table 7.4.2-1, for a terminal below 13 m."""
        near = 18 / np.maximum(distance_m, 18)
        return near + np.exp(-distance_m / self.los_range_m) * (1 - near)


class Highway(Environment):
    """TR 37.885, clause 6.2. What blocks the view is another vehicle, lower than the edge."""

    def losses_db(self, distance_m: np.ndarray, carrier_ghz: float) -> tuple[np.ndarray, ...]:
        log_d = np.log10(np.hypot(distance_m, self.edge_height_m - VEHICLE_HEIGHT_M))
        los_db = 32.4 + 20 * log_d + 20 * np.log10(carrier_ghz)
        return los_db, los_db + 5 + np.maximum(15 * log_d - 41, 0)

    def los_probability(self, distance_m: np.ndarray) -> np.ndarray:
        near = 2.1013e-6 * distance_m**2 - 0.002 * distance_m + 1.0193
        return np.where(distance_m <= 475, near, 0.54 - 0.001 * (distance_m - 475)).clip(0, 1)


ENVIRONMENTS: dict[str, Environment] = {
    "umi": Urban(
        edge_height_m=10,
        los=(32.4, 21, 9.5),
        nlos=(22.4, 35.3, 21.3),
        los_range_m=36,
        shadowing_db=(4, 7.82),
        decorrelation_m=(10, 13),
    ),
    "uma": Urban(
        edge_height_m=25,
        los=(28, 22, 9),
        nlos=(13.54, 39.08, 20),
        los_range_m=63,
        shadowing_db=(4, 6),
        decorrelation_m=(37, 50),
    ),
    # A blocker's own deviation of 4 dB comes on top of the shadowing's 3.
    "highway": Highway(edge_height_m=5, shadowing_db=(3, 5), decorrelation_m=(25, 25)),
}
