"""Checking and combining updates (Eq. 3 to 6), at either tier."""

from contextlib import suppress
from itertools import compress
from typing import Any

import numpy as np
from flwr.common import FitIns, Parameters
from flwr.server import SimpleClientManager
from flwr.server.strategy import Strategy

from aptevs_flwr import plugins
from aptevs_flwr.config import Plugin
from aptevs_flwr.errors import InputError, RunError, blame
from aptevs_flwr.federation.messages import (
    Arrays,
    Config,
    FitProxy,
    Outcomes,
    fit_result,
    weights_of,
)
from aptevs_flwr.learning.trainer import Weights
from aptevs_flwr.state import pack


def is_finite(weights: Weights) -> bool:
    return all(np.isfinite(array).all() for array in weights)


def flaw(update: Weights, samples: Any, model: Weights, planned: int) -> str | None:
    """Why an update must be rejected, if it must."""
    if [(a.shape, a.dtype) for a in update] != [(a.shape, a.dtype) for a in model]:
        return "wrong shapes"
    if samples != planned:
        return f"{samples} samples where {planned} were planned"
    return None if is_finite(update) else "non-finite values"


def weighted_mean(updates: list[Weights], samples: list[int]) -> Weights:
    """A running sum, in the order given. Integer counters stay integers."""
    shares = [count / sum(samples) for count in samples]
    mean = []
    for arrays in zip(*updates, strict=True):
        total = arrays[0] * shares[0]
        for array, share in zip(arrays[1:], shares[1:], strict=True):
            total += array * share
        dtype = arrays[0].dtype
        mean.append(np.asarray(total if dtype.kind == "f" else np.rint(total), dtype))
    return mean


class _Everyone(SimpleClientManager):
    """The road has already chosen, so a stock strategy's own sampling is bypassed."""

    def sample(self, *args: Any, **kwargs: Any) -> list[Any]:
        return [FitProxy(0)]


class Rule:
    """The weighted mean, or a Flower strategy for the trainable arrays.

    Buffers always get the mean: an optimiser such as FedAdam could make a variance negative.
    """

    def __init__(self, key: str, plugin: Plugin, weights: Weights, trainable: list[bool]) -> None:
        self.key, self.trainable = key, trainable
        self.strategy: Strategy | None = None
        if plugin.factory:
            self.strategy = plugins.build(
                key,
                plugin,
                initial_parameters=self._moving(weights),
                fraction_fit=1.0,
                fit_metrics_aggregation_fn=lambda _: {},
            )
            if not isinstance(self.strategy, Strategy):
                raise InputError(f"{key}: {plugin.factory} is no flwr.server.strategy.Strategy")

    def _moving(self, weights: Weights) -> Parameters:
        return Arrays(list(compress(weights, self.trainable)))

    def fit_config(self, number: int, weights: Weights) -> Config:
        """What the strategy tells its clients, such as FedProx's `proximal_mu`."""
        if not self.strategy:
            return {}
        with blame(self.key):
            pairs = self.strategy.configure_fit(number, self._moving(weights), _Everyone())
        ins: FitIns = pairs[0][1]
        return dict(ins.config)

    def combine(self, number: int, results: Outcomes) -> Weights:
        # Results arrive in any order, and a float sum depends on it.
        results = sorted(results, key=lambda pair: int(pair[0].cid))
        updates = [weights_of(result.parameters) for _, result in results]
        mean = weighted_mean(updates, [result.num_examples for _, result in results])
        if not self.strategy:
            return mean
        trimmed = [
            (
                proxy,
                fit_result(list(compress(update, self.trainable)), res.num_examples, res.metrics),
            )
            for (proxy, res), update in zip(results, updates, strict=True)
        ]
        with blame(self.key):
            parameters, _ = self.strategy.aggregate_fit(number, trimmed, [])
        moved = weights_of(parameters) if parameters else []
        places = list(compress(range(len(mean)), self.trainable))
        if [array.shape for array in moved] != [mean[place].shape for place in places]:
            raise RunError(f"{self.key} returned no model, or one of other shapes")
        for place, array in zip(places, moved, strict=True):
            mean[place] = np.asarray(array, mean[place].dtype)
        return mean

    def state_dict(self) -> dict[str, Any]:
        """The strategy's attributes that are plain data, such as FedAdam's moments."""
        plain, models = {}, {}
        for name, value in vars(self.strategy).items() if self.strategy else ():
            if isinstance(value, Parameters):
                models[name] = weights_of(value)
            else:
                with suppress(TypeError):
                    pack(value)
                    plain[name] = value
        return {"plain": plain, "models": models}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        if self.strategy:
            models = {name: Arrays(weights) for name, weights in state["models"].items()}
            vars(self.strategy).update(state["plain"] | models)
