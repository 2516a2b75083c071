"""The training cost (Eq. 8 and 17) and the stop rule (Eq. 24 and 25)."""

from dataclasses import dataclass
from itertools import pairwise
from typing import Any

from aptevs_flwr.settings.schema import Stop

Triple = tuple[float, float, float]

TABLE_6_BETA = (501, 0, 1.44)


def accuracy_deviation(accuracy: float, target: float, base: float) -> float:
    """The ADC of Eq. 8; `base` is Ξ."""
    return max(0.0, 1 - base ** (accuracy - target))


def charged_deviation(before: float, after: float, length: float) -> float:
    """A round's ADC, given that of its first and last model and its length in ordinary rounds.

    The extra length of a long round is charged at the model that the cloud held meanwhile.
    """
    return after * min(length, 1) + before * max(length - 1, 0)


def reference_beta(delay_s: float, energy_j: float) -> Triple:
    """β, such that each part of the reference round costs the same before α weighs it."""
    return (energy_j, energy_j / delay_s, 1.0)


@dataclass(frozen=True)
class Prices:
    """α and β, in the order ADC, delay, energy."""

    alpha: Triple
    beta: Triple

    def cost(self, adc: Any, delay_s: Any, energy_j: Any) -> Any:
        """Eq. 17, for numbers or arrays."""
        a = self.alpha
        b = self.beta
        return a[0] * b[0] * adc + a[1] * b[1] * delay_s + a[2] * b[2] * energy_j


def has_converged(losses: list[float], accuracy: float, stop: Stop) -> bool:
    """The target is met, and each of the last `patience` rounds cut the loss by less than δ."""
    recent = losses[-stop.patience - 1 :]
    # An app that reports no loss is judged by its target alone.
    settled = not any(before - after >= stop.loss_delta for before, after in pairwise(recent))
    return accuracy >= stop.target and len(recent) > stop.patience and settled
