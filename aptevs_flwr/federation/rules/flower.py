"""A Flower strategy of either API as a rule."""

import math
from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import replace
from numbers import Real
from typing import Any

import numpy as np
from flwr.server import strategy as classic
from flwr.serverapp import strategy as message

from aptevs_flwr.federation import wire
from aptevs_flwr.federation.aggregation import weighted_mean
from aptevs_flwr.federation.flower_log import heard_warnings
from aptevs_flwr.federation.messages import Config, Instruction, Job, Update
from aptevs_flwr.federation.roles import Outcome
from aptevs_flwr.federation.rules import privacy, state
from aptevs_flwr.federation.rules.classic import ClassicApi
from aptevs_flwr.federation.rules.mean import PROXIMAL_KEYS, ROUND_KEYS, Rule
from aptevs_flwr.federation.rules.message import MessageApi
from aptevs_flwr.learning.models.layout import Role, Weights
from aptevs_flwr.settings import plugins
from aptevs_flwr.support.errors import InputError, RunError, blame
from aptevs_flwr.support.packing import pack, unpack
from aptevs_flwr.support.seeding import derived_seed, global_generators

_VERDICT = "verdict/"
_FOR_LOGS = (*ROUND_KEYS, "round")
_OTHER_MODELS = {
    classic.FedAvgAndroid: "Android's flat arrays",
    classic.FedXgbBagging: "trees",
    classic.FedXgbCyclic: "trees",
    classic.FedXgbNnAvg: "trees",
    message.FedXgbBagging: "trees",
    message.FedXgbCyclic: "trees",
}


def _instructs_in_its_own_way(strategy: Any) -> bool:
    method = getattr(strategy, "configure_fit", None) or strategy.configure_train
    return not method.__module__.startswith("flwr.")


class FlowerRule(Rule):
    """The strategy sees the trained arrays and, if the job says so, the buffers.

    The other arrays get the mean. Its round number counts its merges, since Flower's own
    strategies take round 1 to be their first.
    """

    def __init__(self, key: str, job: Job, weights: Weights, seed: int) -> None:
        super().__init__()
        self.key = key
        self.job = job
        self.seed = seed
        self.merges = 0
        self.is_configured = False  # since its last merge
        roles = (Role.TRAINED, Role.BUFFER) if key in job.shown_buffers else (Role.TRAINED,)
        self.places = job.layout.places(*roles)
        self._added: list[Outcome] = []
        plugin = getattr(job.settings, key)
        needed = {"initial_parameters": wire.LazyParameters(self._shown(weights))}
        with self._running("build"):
            self.strategy = plugins.build(
                key, plugin, needed, fraction_fit=1.0, fit_metrics_aggregation_fn=lambda _: {}
            )
        self.api: ClassicApi | MessageApi
        if isinstance(self.strategy, message.Strategy):
            self.api = MessageApi(self.strategy, self._shown(job.layout.names))
        elif isinstance(self.strategy, classic.Strategy):
            self.api = ClassicApi(self.strategy)
        else:
            raise InputError(f"{key}: {plugin.factory} is no Flower Strategy")
        self.record_names = self.api.record_names
        self.may_tell_apart = any(map(_instructs_in_its_own_way, state.layers_of(self.strategy)))
        for kind, model in _OTHER_MODELS.items():
            if isinstance(state.layers_of(self.strategy)[-1], kind):
                raise InputError(f"{key}: {kind.__name__} merges {model}, which are not supported")

    @contextmanager
    def _running(self, step: str) -> Iterator[None]:
        seed = derived_seed(self.seed, step, self.merges)
        with blame(self.key), global_generators(seed), heard_warnings(self.key, self.notes):
            yield

    def _shown(self, each: list[Any]) -> list[Any]:
        return [each[place] for place in self.places]

    def _with_shown(self, weights: Weights, shown: Weights, step: str) -> Weights:
        """`weights`, with the strategy's arrays in their places."""
        if [array.shape for array in shown] != [array.shape for array in self._shown(weights)]:
            raise RunError(f"{self.key} {step} arrays of another number or shape than the model's")
        filled = list(weights)
        for place, array in zip(self.places, shown, strict=True):
            dtype = weights[place].dtype
            is_rounded = dtype.kind in "iub" and array.dtype.kind == "f"
            filled[place] = np.asarray(np.rint(array) if is_rounded else array, dtype)
        return filled

    def _configured(
        self, evaluating: bool, number: int, default: Instruction, clients: list[int]
    ) -> dict[int, Instruction]:
        shown = replace(default, weights=self._shown(default.weights))
        with self._running("evaluate" if evaluating else "configure"):
            instructions = self.api.configure(evaluating, number, shown, clients)
        models = {id(each.weights): each.weights for each in instructions.values()}
        for key, arrays in models.items():
            models[key] = self._with_shown(default.weights, arrays, "sends")
            if all(map(np.array_equal, models[key], default.weights)):
                models[key] = default.weights
        # A vehicle's round is the cloud's, whichever rule stands between.
        rounds = {key: default.config[key] for key in ROUND_KEYS if key in default.config}
        return {
            client: Instruction(weights=models[id(each.weights)], config=each.config | rounds)
            for client in clients
            if (each := instructions.get(client))
        }

    def instruct(self, default: Instruction, clients: list[int]) -> dict[int, Instruction]:
        instructions = self._configured(False, self.merges + 1, default, clients)
        self.is_configured = True
        if len(instructions) < len(clients):
            self.notes.append(
                f"{self.key} leaves out clients that the road has chosen. They are charged, and"
                " count as rejected; choose with `scheduler` and `selection` instead"
            )
        obeyed = self.job.obeyed_keys
        if obeyed is not None:
            asked = {key for each in instructions.values() for key in each.config}
            if ignored := sorted(asked - {*obeyed, *_FOR_LOGS, *PROXIMAL_KEYS}):
                raise InputError(
                    f"{self.key} asks vehicles for {', '.join(ignored)}, and they obey only"
                    f" {' and '.join(obeyed)}"
                )
        return instructions

    def preview(self, default: Instruction, clients: list[int]) -> dict[int, Instruction]:
        if not self.may_tell_apart:
            return super().preview(default, clients)
        spare = FlowerRule(self.key, self.job, default.weights, self.seed)
        spare.load_state_dict(unpack(pack(self.state_dict())))
        return spare.instruct(default, clients)

    def move_to(self, weights: Weights) -> None:
        """Flower's optimisers step from a copy of the model that they keep."""
        shown = self._shown(weights)
        self.is_configured = False
        for layer in state.layers_of(self.strategy):
            if getattr(layer, "current_weights", None) is not None:
                layer.current_weights = shown
            if isinstance(layer, message.FedAvgM):
                layer.current_arrays = None  # it then takes the next model that it is shown
            if getattr(layer, "initial_parameters", None) is not None:
                layer.initial_parameters = wire.LazyParameters(shown)

    def _verdicts_among(self, clients: list[int]) -> dict[int, float]:
        named = {f"{_VERDICT}{self.api.id_of(client)}": client for client in clients}
        given = {key: value for key, value in self.metrics.items() if key.startswith(_VERDICT)}
        for key, value in given.items():
            if key not in named or not (isinstance(value, Real) and math.isfinite(value)):
                raise RunError(
                    f"{self.key} reported {key}={value!r:.40}; a verdict is a finite number, on a"
                    " client of this merge"
                )
        return {named[key]: float(value) for key, value in given.items()}

    def add(self, results: Iterable[Outcome], planned: float) -> None:
        self._added += results  # a strategy takes them all at once

    def merge(self, current: Instruction, results: Iterable[Outcome], planned: float) -> Weights:
        results = [*self._added, *results]
        self._added = []
        self.verdicts = {}
        if not results:
            return current.weights
        clients = list(dict.fromkeys(int(proxy.cid) for proxy, _ in results))
        if not self.is_configured:  # Flower shows a strategy the model before each merge
            self._configured(False, self.merges + 1, current, clients)
        updates = [wire.weights_of(result.parameters) for _, result in results]
        mean = weighted_mean(updates, [result.num_examples for _, result in results])
        privacy.check_clipped(self.key, self.strategy, updates, current.weights)
        shown = [
            (proxy, wire.fit_result(self._shown(arrays), result.num_examples, result.metrics))
            for (proxy, result), arrays in zip(results, updates, strict=True)
        ]
        is_private = privacy.is_private(self.strategy)
        noise: AbstractContextManager[None] = nullcontext()
        if is_private and not self.job.settings.privacy.noise_only:
            shown = privacy.one_vote_each(shown)
            noise = privacy.noise_for(self.strategy, len(shown))
        with self._running("aggregate"), noise:
            arrays, self.metrics = self.api.aggregate(self.merges + 1, shown)
        self.verdicts = self._verdicts_among(clients)
        self.merges += 1
        self.is_configured = False
        if arrays is None:
            self.notes.append(f"{self.key} returned no model from a merge, so the last one stays")
            return current.weights
        merged = self._with_shown(mean, arrays, "returned")
        for place, entry in enumerate(self.job.layout.sent):
            # Flower's strategies truncate integers, or round them to a float's precision.
            if np.dtype(entry.dtype).kind in "iub" and (
                not is_private or np.array_equal(mean[place], current.weights[place])
            ):
                merged[place] = mean[place]
        return merged

    def instruct_evaluation(
        self, default: Instruction, clients: list[int]
    ) -> dict[int, Instruction]:
        """The run needs a measure even where the strategy would skip it."""
        instructions = self._configured(True, max(self.merges, 1), default, clients)
        return instructions or super().instruct_evaluation(default, clients)

    def merge_evaluation(self, results: dict[int, Update]) -> Config:
        with self._running("judge"):
            return self.api.aggregate_evaluation(max(self.merges, 1), results)

    @contextmanager
    def _storing(self) -> Iterator[None]:
        try:
            yield
        except TypeError as error:
            raise InputError(
                f"{self.key}: its state cannot go into a checkpoint, since {error}; define"
                " state_dict() and load_state_dict()"
            ) from None

    def state_dict(self) -> dict[str, Any]:
        with self._storing():
            return {
                "merges": self.merges,
                "is_configured": self.is_configured,
                "strategy": state.capture(self.strategy),
                "written": getattr(self.api, "written", None),
            }

    def load_state_dict(self, stored: dict[str, Any]) -> None:
        self.merges = stored["merges"]
        self.is_configured = stored["is_configured"]
        with blame(self.key), self._storing():
            state.restore(self.strategy, stored["strategy"])
        if isinstance(self.api, MessageApi) and stored["written"]:
            self.api.written = stored["written"]
