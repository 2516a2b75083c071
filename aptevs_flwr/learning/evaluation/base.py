"""Evaluations: whose models are tested after a round, and how the results become one number."""

import math
from typing import Protocol

import numpy as np

Metrics = dict[str, float]


class Tests(Protocol):
    """Tests are run only when they are asked for."""

    round: int
    metric: str  # the one that stop.target is for
    lower_is_better: bool

    def of_cloud(self) -> Metrics:
        """The cloud's model on the test set."""

    def of_vehicles(self) -> dict[int, Metrics]:
        """Each connected vehicle's own model on its own held-out data."""


class Evaluation:
    """Chooses which tests are run after each round. Name yours as `evaluation=module.Class`."""

    def measure(self, tests: Tests) -> Metrics:
        """Returns named numbers, among them `tests.metric`, which steers the run.

        It may call `tests.of_cloud()` and `tests.of_vehicles()`.
        """
        raise NotImplementedError("an Evaluation needs a measure(examination) method")


class Central(Evaluation):
    """The cloud's model on the test set."""

    def measure(self, tests: Tests) -> Metrics:
        return tests.of_cloud()


class ByVehicle(Evaluation):
    """Each vehicle counts once, however much data it has."""

    def measure(self, tests: Tests) -> Metrics:
        # Until the first vehicle connects, the cloud's is the only model that there is.
        reports = list(tests.of_vehicles().values()) or [tests.of_cloud()]
        common = [key for key in reports[0] if all(key in report for report in reports)]
        means = {key: float(np.mean([report[key] for report in reports])) for key in common}
        values = [report[tests.metric] for report in reports]
        worst = sorted(values, reverse=tests.lower_is_better)[: math.ceil(len(values) / 10)]
        return means | {"worst_tenth": float(np.mean(worst))}
