"""The reward (Eq. 26 to 28), and the four that section 6.3 sets against it."""

from typing import Literal

from aptevs_flwr.scheduling.base import Feedback, Scenario
from aptevs_flwr.settings.base import Count, Fraction, Section


def short_term_adc(accuracy: float, peak: float, base: float) -> float:
    """Below a half when accuracy is above its recent peak, and above it otherwise (Eq. 27)."""
    if accuracy > peak:
        return 0.5 * base ** (peak - accuracy)
    return 1 - 0.5 * base ** (accuracy - peak)


def _reference_cost(scenario: Scenario) -> float:
    """Of a round with everything scheduled, far from the target."""
    road = scenario.road
    return scenario.prices.cost(1.0, road.reference_delay_s, road.reference_energy_j)


class Reward(Section):
    """The keys under `scheduler.reward`."""

    kind: Literal["short_term", "accuracy", "exponential", "adc", "acar"]
    window: Count
    peak_includes_current: bool
    offset: float
    acar_level_weight: Fraction
    acar_penalty: float

    def raw(self, earlier: list[float], feedback: Feedback, scenario: Scenario) -> float:
        """`earlier` holds the accuracies before this round's, oldest first."""
        accuracy = feedback.after.accuracy
        base = scenario.adc_base
        gain = accuracy - earlier[-1]
        if self.kind == "acar" and gain < 0:
            return accuracy + self.acar_penalty * _reference_cost(scenario)
        peak = max(earlier[-self.window :] + [accuracy] * self.peak_includes_current)
        penalty = {
            "short_term": short_term_adc(accuracy, peak, base),
            "accuracy": -accuracy,
            "exponential": -(base**accuracy),
            "adc": feedback.adc,
            "acar": -(self.acar_level_weight * accuracy + (1 - self.acar_level_weight) * gain),
        }[self.kind]
        return -scenario.prices.cost(penalty, feedback.delay_s, feedback.energy_j)

    def normalised(self, earlier: list[float], feedback: Feedback, scenario: Scenario) -> float:
        """The offset keeps rewards positive, or untried actions, mostly dear, would look best."""
        return self.offset + self.raw(earlier, feedback, scenario) / _reference_cost(scenario)
