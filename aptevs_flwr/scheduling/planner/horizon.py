"""Plans from the fitted curve to the target, and says which kind of round to play next."""

import math
from typing import NamedTuple

import numpy as np

from aptevs_flwr.scheduling.base import Scenario
from aptevs_flwr.scheduling.planner.curve import Curve

_STAGES = 30
_MOST_OPTIONS = 40
_PILOT_HALF = 4.5
_MIN_ERROR = 1e-3


class Options(NamedTuple):
    """Kinds of round."""

    cost: np.ndarray  # of its delay and energy
    updates: np.ndarray  # per edge round
    skew: float
    length: float  # as its ADC is charged


def log_error(accuracy: float) -> float:
    return math.log(max(1 - accuracy, _MIN_ERROR))


def best_option(cost: np.ndarray, hit: np.ndarray, gains: np.ndarray, stage_work: float) -> int:
    """Backward induction over stages of equal work; rows are stages, and columns options.

    An option is held for a stage, unless one of its rounds meets the target first.
    """
    hit = hit.clip(1e-9, 1 - 1e-9)
    goes_on = (1 - hit) ** (stage_work / gains)
    spent = cost * (1 - goes_on) / hit
    # Past the last stage the target is met by trying, or is out of reach whatever is chosen.
    remaining = (cost[-1] / hit[-1].clip(0.01)).min()
    for stage in range(len(cost) - 1, 0, -1):
        remaining = (spent[stage] + goes_on[stage] * remaining).min()
    return int((spent[0] + goes_on[0] * remaining).argmin())


def efficient(cost: np.ndarray, updates: np.ndarray) -> np.ndarray:
    """The options that no cheaper one outdoes, thinned out where they are many."""
    order = np.lexsort((-updates, cost))
    record = np.maximum.accumulate(updates[order])
    options = order[np.diff(record, prepend=0) > 0]
    if len(options) <= _MOST_OPTIONS:
        return options
    return options[np.unique(np.geomspace(1, len(options), _MOST_OPTIONS).round().astype(int)) - 1]


def first_step(options: Options, fitted: Curve | None, scenario: Scenario) -> int:
    """Before there is a curve, it is the option with the cheapest work."""
    cost = options.cost
    updates = options.updates
    if fitted is None:
        return int((cost * (1 + _PILOT_HALF / updates)).argmin())
    goal = log_error(scenario.stop.target)
    horizon = fitted.work_for(goal - 2 * fitted.floor) - fitted.work
    stage_work = max(1.0, min(horizon, 4 * fitted.work + _STAGES) / _STAGES)
    gains = fitted.gain(updates)
    work = fitted.work + stage_work * np.arange(_STAGES)[:, None] + gains
    error, hit = fitted.outlook(work, updates, options.skew, goal)
    adc = 1 - scenario.adc_base ** -np.maximum(scenario.stop.target - 1 + error, 0)
    shortfall = scenario.prices.cost(adc * options.length, 0, 0)
    return best_option(cost + shortfall, hit, gains, stage_work)
