"""Calls a strategy of Flower's Message API, which works with named records."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
from flwr.app import Array, ArrayRecord, ConfigRecord, Message, MetricRecord, RecordDict
from flwr.serverapp.exception import InconsistentMessageReplies
from flwr.serverapp.strategy import Strategy

from aptevs_flwr.federation import wire
from aptevs_flwr.federation.messages import Config, Instruction, RecordNames, Update
from aptevs_flwr.federation.roles import Outcome
from aptevs_flwr.federation.rules.mean import ROUND_KEYS
from aptevs_flwr.federation.rules.state import layers_of
from aptevs_flwr.learning.models.layout import Weights
from aptevs_flwr.support.errors import RunError
from aptevs_flwr.support.internals import allow_messages

_FLOWERS_PAUSE_S = 1  # between two looks for more nodes
_EVERYONE = {
    "fraction_train": 1.0,
    "fraction_evaluate": 1.0,
    "min_train_nodes": 1,
    "min_evaluate_nodes": 1,
    "min_available_nodes": 1,
}


class _ChosenGrid:
    """The clients that the road has chosen. No more will come."""

    def __init__(self, clients: list[int]) -> None:
        self._nodes = [client + 1 for client in clients]
        self._asked_at = time.monotonic()
        self._pauses = 0

    def get_node_ids(self) -> list[int]:
        self._pauses += time.monotonic() - self._asked_at >= _FLOWERS_PAUSE_S
        self._asked_at = time.monotonic()
        if self._pauses > 2:
            raise ValueError(f"it waits for more than the {len(self._nodes)} nodes that start now")
        return list(self._nodes)

    def __getattr__(self, name: str) -> Any:
        raise RunError(f"a rule cannot use grid.{name}, since the road schedules all work")


@contextmanager
def _taking_everyone(strategy: Strategy) -> Iterator[None]:
    own = [(vars(layer), key) for layer in layers_of(strategy) for key in _EVERYONE]
    before = [(fields, key, fields[key]) for fields, key in own if key in fields]
    for fields, key, _ in before:
        fields[key] = _EVERYONE[key]
    try:
        yield
    finally:
        for fields, key, value in before:
            fields[key] = value


def _is_metric(value: Any) -> bool:
    parts = value if isinstance(value, list) else [value]
    return all(type(part) in (int, float) for part in parts)


class MessageApi:
    """Its four methods match those of `ClassicApi`."""

    def __init__(self, strategy: Strategy, names: list[str]) -> None:
        """`names` are those of the arrays that the strategy sees."""
        self.strategy = strategy
        self.names = names
        inner = layers_of(strategy)[-1]
        self.record_names = RecordNames(
            arrays=getattr(inner, "arrayrecord_key", "arrays"),
            config=getattr(inner, "configrecord_key", "config"),
            count=getattr(inner, "weighted_by_key", "num-examples"),
        )
        # Flower hands a strategy one config in every round, so what it writes there lasts.
        self.written: dict[str, Config] = {"train": {}, "evaluate": {}}

    def id_of(self, client: int) -> int:
        """The node id by which the strategy knows this client."""
        return client + 1

    def _record(self, weights: Weights) -> ArrayRecord:
        pairs = zip(self.names, weights, strict=True)
        return ArrayRecord({name: Array(np.asarray(array)) for name, array in pairs})

    def _weights(self, record: ArrayRecord) -> Weights:
        order = self.names if set(record) == set(self.names) else record
        return [record[name].numpy() for name in order]

    def configure(
        self, evaluating: bool, number: int, default: Instruction, clients: list[int]
    ) -> dict[int, Instruction]:
        """What the strategy tells each client, to train or to evaluate in the round with this
        number.
        """
        allow_messages()
        kind = "evaluate" if evaluating else "train"
        given = default.config | self.written[kind]
        config = ConfigRecord(dict(given))
        grid = _ChosenGrid(clients)
        configure = getattr(self.strategy, f"configure_{kind}")
        with _taking_everyone(self.strategy):
            messages = list(configure(number, self._record(default.weights), config, grid))
        self.written[kind] |= {
            key: value
            for key, value in config.items()
            if key not in ROUND_KEYS and given.get(key) != value
        }
        contents = {id(message.content): message.content for message in messages}
        read = {key: self._instruction(content) for key, content in contents.items()}
        return {m.metadata.dst_node_id - 1: read[id(m.content)] for m in messages}

    def _instruction(self, content: RecordDict) -> Instruction:
        records = list(content.array_records.values())
        if len(records) != 1:
            raise ValueError(f"it sends {len(records)} ArrayRecords, where the road carries one")
        config = {k: v for record in content.config_records.values() for k, v in record.items()}
        if "proximal-mu" in config:
            config["proximal_mu"] = config["proximal-mu"]
        return Instruction(weights=self._weights(records[0]), config=config)

    def _reply(self, kind: str, client: int, records: dict[str, Any], update: Update) -> Message:
        allow_messages()
        metrics = {k: int(v) if isinstance(v, bool) else v for k, v in update.metrics.items()}
        numbers = {key: value for key, value in metrics.items() if _is_metric(value)}
        records["metrics"] = MetricRecord(numbers | {self.record_names.count: int(update.samples)})
        if others := {k: v for k, v in metrics.items() if k not in numbers}:
            records["config"] = ConfigRecord(others)
        return Message(RecordDict(records), reply_to=Message(RecordDict(), client + 1, kind))

    def _replies(self, results: list[Outcome], keys: set[str] | None) -> list[Message]:
        replies = []
        for proxy, result in results:
            metrics: Config = {k: v for k, v in result.metrics.items() if keys is None or k in keys}
            if "loss" in metrics:
                metrics.setdefault("train_loss", metrics["loss"])
            arrays = {self.record_names.arrays: self._record(wire.weights_of(result.parameters))}
            report = Update(arrays=[], samples=result.num_examples, metrics=metrics)
            replies.append(self._reply("train", int(proxy.cid), arrays, report))
        return replies

    def aggregate(self, number: int, results: list[Outcome]) -> tuple[Weights | None, Config]:
        """The strategy's merged arrays, if it returns any, and its metrics."""
        try:
            merged, record = self.strategy.aggregate_train(number, self._replies(results, None))
        except InconsistentMessageReplies:
            # Late updates and those of a resumed run come from rounds that reported otherwise.
            common = set.intersection(*(set(result.metrics) for _, result in results))
            merged, record = self.strategy.aggregate_train(number, self._replies(results, common))
        return None if merged is None else self._weights(merged), dict(record or {})

    def aggregate_evaluation(self, number: int, results: dict[int, Update]) -> Config:
        """What the strategy makes of the clients' tests."""
        replies = [self._reply("evaluate", client, {}, each) for client, each in results.items()]
        return dict(self.strategy.aggregate_evaluate(number, replies) or {})
