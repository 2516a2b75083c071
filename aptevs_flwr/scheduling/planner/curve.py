"""How the error falls, estimated online from the rounds so far.

    log(1 - accuracy) = level - slope·log(work) + drift·x + noise,   x = skew / K

K updates in an edge round add K / (K + half) to the work, which lasts. Few updates also tilt the
model toward their labels, but only until the next round: that is the drift, and most of the noise.
"""

from itertools import product
from typing import NamedTuple

import numpy as np
from scipy.special import gammainc

_IID_SKEW = 0.01  # even IID shards differ
_NOISE_PER_DRIFT = 0.05
_SLOPE = 0.2
_SLOPE_SPREAD = 0.1
_EARLY_SPREAD = 0.04  # a round with e times less work fits the power law less well, by this much
_FITTED_ROUNDS = 80

# Hypotheses about (half, drift, the noise that no K removes), and the log of their prior odds.
_HALF, _DRIFT, _FLOOR = np.array(
    list(product([0.5, 1.5, 4.5], [0.6, 1.25, 2.5, 5, 10, 20], [0.012, 0.04]))
).T[:, :, None]
_PRIOR = -0.5 * (np.log(_HALF / 1.5) ** 2 + np.log(_DRIFT / 7) ** 2 + (_FLOOR > 0.02) * 4)[:, 0]


def _gain(updates: np.ndarray, half: np.ndarray | float) -> np.ndarray:
    return updates / (updates + half)


def _tilt(updates: np.ndarray, skew: np.ndarray | float) -> np.ndarray:
    return (skew + _IID_SKEW) / np.maximum(updates, 1)


class Curve(NamedTuple):
    """The error as a power of the work done so far."""

    level: float
    slope: float
    half: float
    drift: float
    floor: float
    work: float  # so far, in rounds with very many updates

    def gain(self, updates: np.ndarray) -> np.ndarray:
        """The work that a merge of so many updates is worth."""
        return _gain(updates, self.half)

    def outlook(
        self, work: np.ndarray, updates: np.ndarray, skew: np.ndarray | float, goal: float
    ) -> tuple[np.ndarray, np.ndarray]:
        """The error once the work comes to `work`, and its chance to be at most e^goal."""
        drift = self.drift * _tilt(updates, skew)
        variance = self.floor**2 + _NOISE_PER_DRIFT * drift
        # A lucky round is one with no tilt, and none is much better: the noise is one-sided.
        best = self.level - self.slope * np.log(work) - 3 * self.floor
        excess = drift + 3 * self.floor
        chance = gammainc(excess**2 / variance, np.maximum(goal - best, 0) * excess / variance)
        return np.exp(best + excess + variance / 2), chance

    def work_for(self, log_error: float) -> float:
        """The work at which the curve reaches the error with this logarithm."""
        return float(np.exp(min((self.level - log_error) / self.slope, 50)))


def fit(history: np.ndarray) -> Curve:
    """The posterior mean, given rows of updates, skew and log error. Each row has updates."""
    work = _gain(history[:, 0], _HALF).cumsum(axis=1)[:, -_FITTED_ROUNDS:]
    updates, skew, log_error = history[-_FITTED_ROUNDS:].T
    drift = _DRIFT * _tilt(updates, skew)
    age = np.log(work[:, -1:] / work)
    weight = 1 / (_FLOOR**2 + _NOISE_PER_DRIFT * drift + (_EARLY_SPREAD * age) ** 2)

    # Weighted least squares for each hypothesis, with a normal prior on the slope.
    y = log_error - drift
    total = weight.sum(axis=1, keepdims=True)
    mean_age, mean_y = ((weight * v).sum(axis=1, keepdims=True) / total for v in (age, y))
    age = age - mean_age
    y = y - mean_y
    precision = (weight * age**2).sum(axis=1) + _SLOPE_SPREAD**-2
    slope = ((weight * age * y).sum(axis=1) + _SLOPE / _SLOPE_SPREAD**2) / precision
    misfit = (weight * (y - slope[:, None] * age) ** 2).sum(axis=1)
    misfit += ((slope - _SLOPE) / _SLOPE_SPREAD) ** 2
    evidence = np.log(weight).sum(axis=1) - misfit - np.log(total[:, 0] * precision)
    odds = np.exp(_PRIOR + (evidence - evidence.max()) / 2)

    now = mean_y[:, 0] - slope * mean_age[:, 0]
    hypotheses = [now, slope, _HALF[:, 0], _DRIFT[:, 0], _FLOOR[:, 0], work[:, -1]]
    now, slope, half, drift, floor, done = np.average(hypotheses, axis=1, weights=odds).tolist()
    slope = max(slope, 0.01)
    return Curve(now + slope * np.log(done), slope, half, drift, floor, done)
