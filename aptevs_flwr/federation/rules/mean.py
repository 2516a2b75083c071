"""What every rule can do. This one takes the weighted mean."""

import math
from collections.abc import Iterable
from typing import Any

from aptevs_flwr.federation import wire
from aptevs_flwr.federation.aggregation import RunningMean
from aptevs_flwr.federation.messages import Config, Instruction, RecordNames, Update
from aptevs_flwr.federation.roles import FitProxy, Outcome
from aptevs_flwr.learning.models.layout import Weights
from aptevs_flwr.timeline.events import Merge

ROUND_KEYS = ("server-round", "server_round", "current_round")
PROXIMAL_KEYS = ("proximal_mu", "proximal-mu")


def outcome_of(client: int, update: Update) -> Outcome:
    """As Flower hands a client's reply to a strategy."""
    metrics = dict(update.metrics)
    if not math.isnan(update.loss):  # whatever the client called it
        metrics.setdefault("loss", update.loss)
    return FitProxy(client), wire.fit_result(update.arrays, int(update.samples), metrics)


class Rule:
    """Its clients are vehicles at an edge, and edges at the cloud unless those only forward."""

    record_names: RecordNames | None = None  # if it has a say in them
    may_tell_apart = False  # whether it may send its clients different models

    def __init__(self) -> None:
        self.notes: list[str] = []  # for the user; whoever holds the rule takes them from here
        self.metrics: Config = {}  # what it made of its last merge
        self.verdicts: dict[int, float] = {}  # on the clients of its last merge
        self._mean = RunningMean()  # of the merge under way

    def instruct(self, default: Instruction, clients: list[int]) -> dict[int, Instruction]:
        """What each client is sent for its fit. One that is left out does not train."""
        return dict.fromkeys(clients, default)

    def preview(self, default: Instruction, clients: list[int]) -> dict[int, Instruction]:
        """What `instruct` would return now. It leaves the rule as it is."""
        return dict.fromkeys(clients, default)

    def move_to(self, weights: Weights) -> None:
        """Its next merge begins from these weights, and not from the result of its last."""

    def verdicts_on(self, merge: Merge) -> dict[int, float]:
        """By their work's key, after it has carried out this merge of vehicles."""
        judged = (share for share in merge.shares if share.vehicle in self.verdicts)
        return {share.key: self.verdicts[share.vehicle] for share in judged}

    def add(self, results: Iterable[Outcome], planned: float) -> None:
        """Takes the first results of a merge, where they do not all fit in memory at once."""
        for _, result in results:
            self._mean.add(wire.weights_of(result.parameters), result.num_examples, planned)

    def merge(self, current: Instruction, results: Iterable[Outcome], planned: float) -> Weights:
        """`results` come in order of client, and all samples should add up to `planned`."""
        self.add(results, planned)
        merged = self._mean.result()
        self._mean = RunningMean()
        return merged or current.weights

    def instruct_evaluation(
        self, default: Instruction, clients: list[int]
    ) -> dict[int, Instruction]:
        """What each of an app's clients is sent to test."""
        return dict.fromkeys(clients, default)

    def merge_evaluation(self, results: dict[int, Update]) -> Config:
        """Whatever it makes of the clients' metrics, other than their weighted mean."""
        return {}

    def state_dict(self) -> dict[str, Any]:
        """What a checkpoint keeps, as plain data."""
        return {}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """Goes on from what `state_dict` returned."""
