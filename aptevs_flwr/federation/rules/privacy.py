"""Flower's privacy wrappers, whose stated bound must hold on the road too."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from flwr.server import strategy as classic
from flwr.serverapp import strategy as message

from aptevs_flwr.federation import wire
from aptevs_flwr.federation.aggregation import change_norm, weighted_mean
from aptevs_flwr.federation.roles import Outcome
from aptevs_flwr.federation.rules.state import layers_of
from aptevs_flwr.learning.models.layout import Weights
from aptevs_flwr.support.errors import RunError

_CLIENT_SIDE = (
    classic.DifferentialPrivacyClientSideFixedClipping,
    classic.DifferentialPrivacyClientSideAdaptiveClipping,
    classic.DPFedAvgFixed,
    message.DifferentialPrivacyClientSideFixedClipping,
    message.DifferentialPrivacyClientSideAdaptiveClipping,
)
_SERVER_SIDE = (
    classic.DifferentialPrivacyServerSideFixedClipping,
    classic.DifferentialPrivacyServerSideAdaptiveClipping,
    message.DifferentialPrivacyServerSideFixedClipping,
    message.DifferentialPrivacyServerSideAdaptiveClipping,
)
_ROUNDING = 1.001
_ROUNDING_OF_WEIGHTS = 1e-6


class Unclipped(RunError):
    """An update exceeds the bound that a wrapper's noise is set for."""


def is_wrapper(strategy: Any) -> bool:
    return isinstance(strategy, _CLIENT_SIDE + _SERVER_SIDE)


def is_private(strategy: Any) -> bool:
    return any(map(is_wrapper, layers_of(strategy)))


def trusted_bound(strategy: Any) -> float | None:
    """The norm to which the strategy trusts its clients to clip their updates, if it does."""
    for layer in layers_of(strategy):
        if isinstance(layer, _CLIENT_SIDE):
            return vars(layer).get("clipping_norm") or vars(layer)["clip_norm"]
    return None


def check_clipped(key: str, strategy: Any, updates: list[Weights], model: Weights) -> None:
    bound = trusted_bound(strategy)
    if bound is None:
        return
    floats = [array.dtype.kind == "f" for array in model]
    slack = _ROUNDING_OF_WEIGHTS * change_norm(model, [0 * array for array in model], floats)
    for arrays in updates:
        norm = change_norm(arrays, model, floats)
        if norm > bound * _ROUNDING + slack:
            raise Unclipped(
                f"{key} sets its noise for updates of norm {bound:.4g} at most, and got one of"
                f" {norm:.4g}. The app needs Flower's clipping mod, and nothing may change an"
                " update after it; or use a server-side wrapper"
            )


def one_vote_each(results: list[Outcome]) -> list[Outcome]:
    """A wrapper sets its noise for clients that weigh the same, whatever their samples."""
    by_client: dict[str, list[Outcome]] = {}
    for proxy, result in results:
        by_client.setdefault(proxy.cid, []).append((proxy, result))
    votes = []
    for own in by_client.values():
        models = [wire.weights_of(result.parameters) for _, result in own]
        model = weighted_mean(models, [1] * len(own)) if own[1:] else models[0]
        proxy, latest = own[-1]
        votes.append((proxy, wire.fit_result(model, 1, latest.metrics)))
    return votes


@contextmanager
def noise_for(strategy: Any, clients: int) -> Iterator[None]:
    """Where fewer clients arrive than a wrapper expects, each weighs more and needs more noise."""
    stated = [(each, each.num_sampled_clients) for each in filter(is_wrapper, layers_of(strategy))]
    for wrapper, count in stated:
        wrapper.num_sampled_clients = min(count, clients)
    try:
        yield
    finally:
        for wrapper, count in stated:
            wrapper.num_sampled_clients = count
