"""Calls a strategy of Flower's older API, which works with `FitIns` and `FitRes`."""

from typing import Any

from flwr.common import Code, EvaluateRes, Parameters, Status, ndarrays_to_parameters
from flwr.server import SimpleClientManager
from flwr.server.strategy import Strategy

from aptevs_flwr.federation import wire
from aptevs_flwr.federation.messages import Config, Instruction, Update
from aptevs_flwr.federation.roles import FitProxy, Outcome
from aptevs_flwr.learning.models.layout import Weights


class _Chosen(SimpleClientManager):
    """The road has already chosen, so every sample is all of them, and nobody is waited for."""

    def __init__(self, clients: list[int]) -> None:
        super().__init__()
        for client in clients:
            self.register(FitProxy(client))

    def wait_for(self, *args: Any, **kwargs: Any) -> bool:
        return True

    def sample(self, *args: Any, **kwargs: Any) -> list[Any]:
        return list(self.clients.values())


class ClassicApi:
    """Its four methods match those of `MessageApi`."""

    record_names = None

    def __init__(self, strategy: Strategy) -> None:
        self.strategy = strategy

    def id_of(self, client: int) -> int:
        """The number by which the strategy knows this client."""
        return client

    def configure(
        self, evaluating: bool, number: int, default: Instruction, clients: list[int]
    ) -> dict[int, Instruction]:
        """What the strategy tells each client, to train or to evaluate in the round with this
        number.
        """
        configure = self.strategy.configure_evaluate if evaluating else self.strategy.configure_fit
        pairs = configure(number, ndarrays_to_parameters(default.weights), _Chosen(clients))
        models = {id(ins.parameters): ins.parameters for _, ins in pairs}
        weights = {key: wire.weights_of(parameters) for key, parameters in models.items()}
        return {
            int(proxy.cid): Instruction(
                weights=weights[id(ins.parameters)], config=default.config | ins.config
            )
            for proxy, ins in pairs
        }

    def aggregate(self, number: int, results: list[Outcome]) -> tuple[Weights | None, Config]:
        """The strategy's merged arrays, if it returns any, and its metrics."""
        parameters, metrics = self.strategy.aggregate_fit(number, results, [])
        # By its bytes, which a strategy may have edited in one of the results.
        plain = parameters and Parameters(parameters.tensors, parameters.tensor_type)
        return wire.weights_of(plain) if plain else None, dict(metrics or {})

    def aggregate_evaluation(self, number: int, results: dict[int, Update]) -> Config:
        """What the strategy makes of the clients' tests."""
        done = Status(Code.OK, "")
        replies: Any = [
            (FitProxy(client), EvaluateRes(done, each.loss, int(each.samples), each.metrics))
            for client, each in results.items()
        ]
        loss, metrics = self.strategy.aggregate_evaluate(number, replies, [])
        return dict(metrics or {}) | ({} if loss is None else {"loss": loss})
